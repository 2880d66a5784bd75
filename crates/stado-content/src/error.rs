//! The errors of listing, sending and unpacking files.

use std::io;
use std::path::{Path, PathBuf};

use stado_core::Size;

pub(crate) type Result<T, E = ContentError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum ContentError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("cannot unpack into {}: {cause}", dir.display())]
    Unpack { dir: PathBuf, cause: io::Error },
    #[error("{0}; name what the job does not need in .stadoignore")]
    List(Box<Self>),
    #[error(
        "the link {link:?} leads to {target:?}, and hidden files of your home are never sent \
         through a link, since they may contain keys; name the link in .stadoignore, or send what the \
         job needs with --input NAME=PATH"
    )]
    LinkToHidden { link: PathBuf, target: PathBuf },
    #[error("{error}. The link {link:?} counts for all that it leads to, in {target:?}")]
    LinkTooLarge { error: Box<Self>, link: PathBuf, target: PathBuf },
    #[error(
        "cannot list the input: {}: {cause}; its links must lead somewhere, and not in a circle",
        link.display()
    )]
    ListInput { link: PathBuf, cause: io::Error },
    #[error("it has over 10 million files or over 3 TB; split it into several")]
    TooManyFiles,
    #[error("the list of its files is damaged: {0}")]
    BadManifest(io::Error),
    #[error("a part of it is missing from the store, or damaged there")]
    MissingChunk,
    #[error("the transfer was cancelled")]
    Cancelled,
    #[error("{} changed while it was being read; submit again once nothing writes to it", .0.display())]
    Changed(PathBuf),
    #[error("{} is not UTF-8 text, so its rules cannot be read; save it as UTF-8", .0.display())]
    RulesNotText(PathBuf),
    #[error(
        "the working folder {} contains more than {limit}. Its largest files are {}. Name what the \
         job does not need in .stadoignore, send data with --input, choose another folder with \
         --workdir, send none with --no-workdir, or allow more with --max-workdir",
        dir.display(),
        with_sizes(largest)
    )]
    TooLarge { dir: PathBuf, limit: Size, largest: Vec<(PathBuf, Size)> },
    #[error(
        "the outputs contain {0:?}, which is not a plain file or folder inside their own folder"
    )]
    UnsafeEntry(PathBuf),
    #[error(
        "the outputs unpack to more than {0}, with each file counted as at least 64 KB; if that is \
         expected, fetch them with `stado results --max-size`"
    )]
    UnpacksTooLarge(Size),
    #[error(
        "{} is a link or a file where the outputs have a folder; move it, or choose another folder",
        .0.display()
    )]
    InTheWay(PathBuf),
}

impl ContentError {
    /// The kind of I/O error, if this is a failure to write.
    pub fn write_failure(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Write { cause, .. } | Self::Unpack { cause, .. } => Some(cause.kind()),
            _ => None,
        }
    }
}

/// Keeps the kind of a failure to write, since callers look for a full disk.
impl From<ContentError> for io::Error {
    fn from(error: ContentError) -> Self {
        Self::new(error.write_failure().unwrap_or(io::ErrorKind::InvalidData), error)
    }
}

fn with_sizes(files: &[(PathBuf, Size)]) -> String {
    let files = files.iter().map(|(path, size)| format!("{} ({size})", path.display()));
    files.collect::<Vec<_>>().join(", ")
}

pub(crate) fn listing(error: ContentError) -> ContentError {
    ContentError::List(Box::new(error))
}

pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> ContentError {
    move |cause| ContentError::Read { path: path.to_owned(), cause }
}

pub(crate) fn writing(path: &Path) -> impl Fn(io::Error) -> ContentError {
    move |cause| ContentError::Write { path: path.to_owned(), cause }
}

pub(crate) fn unpacking(dir: &Path) -> impl Fn(io::Error) -> ContentError {
    move |cause| ContentError::Unpack { dir: dir.to_owned(), cause }
}
