//! The words for an attempt that broke because the agent could not do something with its files.

use std::io::{self, ErrorKind};

use stado_content::ArchiveError;

pub fn with_file(doing: &str, error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => format!("disk full: cannot {doing}"),
        _ => format!("cannot {doing}: {error}"),
    }
}

pub fn with_archive(doing: &str, error: &ArchiveError) -> String {
    let kind = error.write_failure().unwrap_or(ErrorKind::Other);
    with_file(doing, &io::Error::new(kind, error.to_string()))
}
