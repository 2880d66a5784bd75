//! Reads a file that a person wrote, in UTF-8 or UTF-16 and with any line endings.

use std::error::Error;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use stado_spec::PipelineError;

const MAX_BYTES: u64 = 256 << 20;

pub(crate) type Cause = Box<dyn Error + Send + Sync>;

pub struct TextFile {
    /// What to call the file in a message.
    pub name: String,
    /// The content without a byte-order mark, and with `\n` for every line ending.
    pub text: String,
}

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read {name}: {cause}")]
    Read { name: String, cause: io::Error },
    #[error("{0} is larger than 256 MB; split it")]
    TooLarge(String),
    #[error("{0} contains no command; write one on each line")]
    NoCommands(String),
    #[error("{0} has no command; add command = \"python3 train.py\", or give one after --")]
    NoCommand(String),
    #[error("{name}: {cause}")]
    Pipeline { name: String, cause: PipelineError },
    #[error("{0} has [jobs] tables, each with its own command; leave out the command or --batch")]
    CommandForPipeline(String),
    #[error(transparent)]
    Line(#[from] LineError),
}

#[derive(Debug, thiserror::Error)]
#[error("{name}, line {line}: {cause}")]
pub struct LineError {
    name: String,
    line: usize,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum EncodingError {
    #[error("this is not UTF-8 text; save the file as UTF-8")]
    Invalid,
    #[error("this contains a NUL character, so it is not UTF-8 text; save the file as UTF-8")]
    Nul,
}

impl TextFile {
    /// `-` is standard input.
    pub fn read(path: &Path) -> Result<Self, FileError> {
        let (name, source): (_, io::Result<Box<dyn Read>>) = if path == Path::new("-") {
            ("standard input".to_owned(), Ok(Box::new(io::stdin())))
        } else {
            (path.display().to_string(), File::open(path).map(|file| Box::new(file) as _))
        };
        let mut bytes = Vec::new();
        match source.and_then(|source| source.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
            Err(cause) => Err(FileError::Read { name, cause }),
            Ok(length) if length as u64 > MAX_BYTES => Err(FileError::TooLarge(name)),
            Ok(_) => Ok(Self::decode(name, &bytes)?),
        }
    }

    /// A byte-order mark selects UTF-16.
    pub fn decode(name: String, bytes: &[u8]) -> Result<Self, LineError> {
        let (text, _, is_invalid) = encoding_rs::UTF_8.decode(bytes);
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let file = Self { name, text };
        if is_invalid {
            let offset = file.text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
            return Err(file.error_at(offset, EncodingError::Invalid));
        }
        match file.text.find('\0') {
            Some(offset) => Err(file.error_at(offset, EncodingError::Nul)),
            None => Ok(file),
        }
    }

    /// An error that names the file, and the line of the byte at `offset`.
    pub(crate) fn error_at(&self, offset: usize, cause: impl Into<Cause>) -> LineError {
        let line = 1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        LineError { name: self.name.clone(), line, cause: cause.into() }
    }
}
