//! Reads the quota overlay from the object store.

use std::io;
use std::time::Duration;

use stado_core::quota::Overlay;
use stado_core::registry::Registry;

use super::{Backend, Key, MAX_EDIT_BYTES, Objects, dispatch};

/// Each tick reads the overlay, and a bucket that hangs must not block the reaper.
const OVERLAY_TIMEOUT: Duration = Duration::from_secs(5);

/// Why the quota overlay cannot be used. Each string is its location.
#[derive(Debug, thiserror::Error)]
pub enum OverlayError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("{0} does not answer")]
    Timeout(String),
    #[error("fix the quota overlay {0}: it is larger than 1 MiB")]
    TooLarge(String),
    #[error("fix the quota overlay {0}: it is not {1} text; save it as UTF-8")]
    Encoding(String, &'static str),
    #[error(
        "fix the quota overlay {0}: it is empty; restore it, or delete it to start with no quota"
    )]
    Empty(String),
    #[error("fix the quota overlay {0}: {1}")]
    Invalid(String, stado_core::Invalid),
}

impl Objects {
    /// Reads the quota overlay. A missing one declares nothing.
    pub async fn overlay(&self, registry: &Registry) -> Result<Overlay, OverlayError> {
        let key = Key::overlay();
        let read =
            async { dispatch!(self, it => it.read_existing(&key, MAX_EDIT_BYTES + 1).await) };
        let bytes = tokio::time::timeout(OVERLAY_TIMEOUT, read).await;
        match bytes.map_err(|_| OverlayError::Timeout(self.location(&key)))?? {
            Some(bytes) => self.parse_overlay(&bytes, registry),
            None => Ok(Overlay::default()),
        }
    }

    /// Parses the bytes that [`edit`](Self::edit) passes, which are empty for a missing overlay.
    pub fn parse_stored_overlay(
        &self,
        bytes: &[u8],
        registry: &Registry,
    ) -> Result<Overlay, OverlayError> {
        if bytes.is_empty() { Ok(Overlay::default()) } else { self.parse_overlay(bytes, registry) }
    }

    fn parse_overlay(&self, bytes: &[u8], registry: &Registry) -> Result<Overlay, OverlayError> {
        let location = self.location(&Key::overlay());
        let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        if bytes.len() > MAX_EDIT_BYTES {
            Err(OverlayError::TooLarge(location))
        } else if is_malformed {
            Err(OverlayError::Encoding(location, encoding.name()))
        } else if text.trim_ascii().is_empty() {
            // Read as "no limits", it would remove the limits that lower a vendor's own.
            Err(OverlayError::Empty(location))
        } else {
            Overlay::parse(text.as_bytes(), registry)
                .map_err(|e| OverlayError::Invalid(location, e))
        }
    }
}
