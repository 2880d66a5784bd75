//! SHA-256 hashing of content.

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
    pub fn update(&mut self, bytes: &[u8]) {
        self.hash.update(bytes);
        self.bytes += bytes.len() as u64;
    }

    pub fn finish(self) -> Bundle {
        Bundle { sha256: hex::encode(self.hash.finish()), bytes: self.bytes }
    }
}
