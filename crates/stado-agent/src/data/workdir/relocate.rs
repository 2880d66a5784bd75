//! Replaces one folder's path with another's in the files, symlinks and variables that name it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use aho_corasick::{AhoCorasick, MatchKind};

pub struct Relocation {
    old: AhoCorasick,
    new: Vec<Vec<u8>>,
}

impl Relocation {
    /// Each pair is an old path and its new one.
    pub fn new(paths: &[(&Path, &Path)]) -> io::Result<Self> {
        let bytes = |path: &Path| path.as_os_str().as_bytes().to_vec();
        let old = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(paths.iter().map(|(old, _)| bytes(old)))
            .map_err(io::Error::other)?;
        Ok(Self { old, new: paths.iter().map(|(_, new)| bytes(new)).collect() })
    }

    pub fn apply_to_text(&self, text: &OsStr) -> OsString {
        OsString::from_vec(self.old.replace_all_bytes(text.as_bytes(), &self.new))
    }

    /// The paths must have the same length, or offsets in a program would shift. Other binary
    /// files may contain checksums, and are left as they are.
    pub fn apply_to_file(&self, name: &Path, content: Vec<u8>) -> Vec<u8> {
        let is_program =
            content.starts_with(b"\x7fELF") || name.extension() == Some("pyc".as_ref());
        if self.old.is_match(&content) && (is_program || !content.contains(&0)) {
            self.old.replace_all_bytes(&content, &self.new)
        } else {
            content
        }
    }
}
