//! SHA-256 hashing of content.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use aws_lc_rs::digest;
use stado_model::Bundle;

/// The hash of what has been read so far.
#[derive(Clone)]
pub struct Digest {
    hash: digest::Context,
    pub bytes: u64,
}

impl Default for Digest {
    fn default() -> Self {
        Self { hash: digest::Context::new(&digest::SHA256), bytes: 0 }
    }
}

impl Digest {
    pub fn from_file(path: &Path) -> io::Result<Self> {
        Self::from_reader(File::open(path)?, |_| Ok(()))
    }

    /// `on_read` gets the length of each read, and can abort by returning an error.
    pub(super) fn from_reader(
        mut source: impl Read,
        on_read: impl Fn(u64) -> io::Result<()>,
    ) -> io::Result<Self> {
        let mut digest = Self::default();
        let mut buffer = vec![0; 256 << 10];
        while let length @ 1.. = source.read(&mut buffer)? {
            digest.update(&buffer[..length]);
            on_read(length as u64)?;
        }
        Ok(digest)
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.hash.update(bytes);
        self.bytes += bytes.len() as u64;
    }

    pub fn finish(self) -> Bundle {
        Bundle { sha256: hex::encode(self.hash.finish()), bytes: self.bytes }
    }
}
