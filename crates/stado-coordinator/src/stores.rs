//! The database and the object store that a profile names.

use aws_lc_rs::hmac;
use stado_config::{Home, Profile};
use stado_protocol::ApiError;
use stado_store::{Key, Objects, Store, StoreError};
use stado_vault::SealingKey;

use crate::Result;

pub(crate) fn objects(home: &Home, profile: &Profile) -> Objects {
    let credentials = stado_vault::Store::selected(profile, home);
    Objects::new(&profile.storage, home.spool(), move |at| credentials.clone().bucket_key(at))
}

/// An outage is told apart, since clients wait for it to pass.
pub(crate) fn failure(error: StoreError) -> ApiError {
    match error {
        StoreError::LeftOut => ApiError::misconfigured(error),
        _ => ApiError { retryable: error.is_outage(), ..ApiError::broken(error) },
    }
}

/// Machines that only the home's own database knows of would be forgotten under another.
pub(crate) async fn refuse_to_leave_machines_behind(home: &Home) -> Result<()> {
    let Ok(earlier) = Store::open_to_read(&home.database()).await else { return Ok(()) };
    let machines = earlier.open_machines().await.unwrap_or_default();
    let Some(held) = machines.iter().find(|record| record.is_held()) else { return Ok(()) };
    Err(ApiError::misconfigured(format!(
        "{} still holds {}, which the database at database.url knows nothing of; unset \
         database.url, run `stado queue drain`, and set it again",
        home.database().display(),
        held.name
    )))
}

/// Coordinators that share a database keep this key in the object store, so that each can open
/// what another sealed and a copy of the database still gives nothing away.
pub(crate) async fn shared_sealing_key(
    objects: &Objects,
    namespace: &str,
) -> Result<Vec<u8>, String> {
    let fresh = SealingKey::fresh().map_err(|error| error.to_string())?;
    let keep_or_make = |stored: &[u8]| match stored {
        [] => (Some(fresh.clone()), fresh.clone()),
        _ => (None, stored.to_vec()),
    };
    objects.edit(&Key::sealing_key(namespace), keep_or_make).await.map_err(|it| it.to_string())
}

/// The secret of the token with which a standby sends its owner on to the coordinator that acts. It
/// follows from that key, so that a copy of the database does not give it away either.
pub(crate) fn owners_secret(sealing_key: &[u8]) -> String {
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, sealing_key), b"owner"))
}
