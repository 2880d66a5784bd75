//! The sealing key of coordinators that share a database. It is kept in the object store, so each
//! can decrypt what another encrypted, and a copy of the database alone reveals nothing.

use std::io;

use aws_lc_rs::hmac;
use stado_store::{Key, Objects};
use stado_vault::EncryptionKey;

pub(crate) async fn read_or_create(objects: &Objects, namespace: &str) -> io::Result<Vec<u8>> {
    let new_key = EncryptionKey::fresh().map_err(io::Error::other)?;
    let keep_or_create = |stored: &[u8]| match stored {
        [] => (Some(new_key.clone()), new_key.clone()),
        _ => (None, stored.to_vec()),
    };
    objects.edit(&Key::sealing_key(namespace), keep_or_create).await
}

/// The secret of the token with which a standby redirects its owner to the leader.
pub(crate) fn owner_token_secret(sealing_key: &[u8]) -> String {
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, sealing_key), b"owner"))
}
