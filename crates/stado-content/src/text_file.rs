//! A file that a person wrote, as text.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const LARGEST: u64 = 256 << 20;

pub struct TextFile {
    /// What to call it in a message.
    pub name: String,
    /// Without a byte-order mark, and with `\n` for every line ending.
    pub text: String,
}

impl TextFile {
    /// `-` is standard input. The error names the file.
    pub fn read(path: &Path) -> Result<Self, String> {
        let (name, source): (_, io::Result<Box<dyn Read>>) = if path == Path::new("-") {
            ("standard input".to_owned(), Ok(Box::new(io::stdin())))
        } else {
            (path.display().to_string(), File::open(path).map(|file| Box::new(file) as _))
        };
        let mut bytes = Vec::new();
        let read = source.and_then(|source| source.take(LARGEST + 1).read_to_end(&mut bytes));
        if read.map_err(|error| format!("cannot read {name}: {error}"))? as u64 > LARGEST {
            return Err(format!("{name} is larger than 256 MB; split it"));
        }
        if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, 1..=255, 0, ..] | [1..=255, 0, _, 0, ..] =
            *bytes
        {
            return Err(format!("{name} is saved as UTF-16; save it as UTF-8"));
        }
        let text = str::from_utf8(&bytes).map_err(|error| {
            let line = line_at(&bytes, error.valid_up_to());
            format!("{name}, line {line}: this is not UTF-8 text; save the file as UTF-8")
        })?;
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Ok(Self { name, text })
    }

    /// The file's name and the line that holds the byte at `offset`.
    pub fn place(&self, offset: usize) -> String {
        format!("{}, line {}", self.name, line_at(self.text.as_bytes(), offset))
    }
}

fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|byte| **byte == b'\n').count()
}
