//! The SSH key that some vendors want before they launch. Stado's own logins do not use it.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use stado_config::durable::{self, Lock};
use stado_core::guide::SshKey;
use stado_core::text;
use stado_protocol::ApiError;
use stado_tunnel::{Key, PublicKey};

use super::{Question, Setup};
use crate::Result;
use crate::fleet::keys::new_key;

/// Paths under `HOME`, in the order in which they are proposed.
const DEFAULT_KEY_FILES: [&str; 3] =
    [".ssh/id_ed25519.pub", ".ssh/id_ecdsa.pub", ".ssh/id_rsa.pub"];
/// The file of a generated key, under `STADO_HOME`.
const GENERATED_KEY_FILE: &str = "id_ed25519";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum KeySource {
    /// The public key in this file.
    File(PathBuf),
    /// A key that Stado generates once, and keeps in its home.
    Generated,
}

pub(super) struct PendingKey {
    public: String,
    /// The private key, if it was just generated.
    unsaved: Option<Key>,
    /// If the vendor must know the key: the setting that will refer to it, and its name there.
    registration: Option<(String, String)>,
}

impl Setup<'_> {
    /// The user's own public key, or else one that Stado generates.
    pub fn default_key(&self) -> KeySource {
        let home = self.source.environment.get("HOME").ok().flatten();
        let files = home.map(|home| DEFAULT_KEY_FILES.map(|it| Path::new(home).join(it)));
        let usable = files.into_iter().flatten().find(|file| read_public(file).is_ok());
        usable.map_or(KeySource::Generated, KeySource::File)
    }

    /// Answers a question for an SSH key. Nothing is written or registered until setup completes.
    pub fn use_key(&mut self, question: &Question, source: &KeySource) -> Result<()> {
        let (public, unsaved) = match source {
            KeySource::File(file) => (read_public(file)?, None),
            KeySource::Generated => self.load_or_generate_key()?,
        };
        // The name is derived from the key, so it cannot collide with another key's.
        let name: String = text::sha256_hex(public.as_bytes()).chars().take(8).collect();
        let registration = (question.setting.ssh_key == Some(SshKey::Registered))
            .then(|| (question.path.clone(), format!("stado-{name}")));
        let value = registration.as_ref().map_or(&public, |(_, name)| name);
        self.put(&question.path, &value.as_str().into())?;
        self.key = Some(PendingKey { public, unsaved, registration });
        Ok(())
    }

    /// Saves a generated key, registers the chosen key at the vendor, and returns notes for the
    /// user.
    pub(super) async fn install_key(&mut self) -> Result<Vec<String>> {
        let Some(PendingKey { public, unsaved, registration }) = self.key.take() else {
            return Ok(Vec::new());
        };
        let mut notes = Vec::new();
        if let Some(key) = unsaved {
            self.operator.home.create().map_err(ApiError::misconfigured)?;
            let file = self.generated_key_path();
            let secret = key.expose().map_err(ApiError::internal)?;
            let saved = Lock::acquire(&file).and_then(|lock| lock.replace(secret.as_bytes()));
            saved.map_err(|error| ApiError::internal(format!("{}: {error}", file.display())))?;
            notes.push(format!("The new SSH key is in {}.", file.display()));
        }
        if let (Some((path, name)), Some(guide)) = (registration, self.guide()?) {
            let value = guide.register_ssh_key(&name, &public).await?;
            notes.push(format!("{} has the SSH key as {value}.", self.vendor.title));
            self.put(&path, &value.into())?;
        }
        Ok(notes)
    }

    fn generated_key_path(&self) -> PathBuf {
        self.operator.home.root().join(GENERATED_KEY_FILE)
    }

    fn load_or_generate_key(&self) -> Result<(String, Option<Key>)> {
        let file = self.generated_key_path();
        let Some(bytes) = durable::read(&file).map_err(|error| unusable(&file, error))? else {
            return new_key().map(|key| (key.public(), Some(key)));
        };
        let key = String::from_utf8_lossy(&bytes).parse::<Key>();
        Ok((key.map_err(|error| unusable(&file, format!("{error}; move it away")))?.public(), None))
    }
}

fn unusable(file: &Path, problem: impl Display) -> ApiError {
    ApiError::refused(format!("{}: {problem}", file.display()))
}

/// Reads a public key, without its comment. The error quotes nothing from the file, which may be
/// the private key.
fn read_public(file: &Path) -> Result<String> {
    let bytes =
        fs::read(file).map_err(|error| unusable(file, format!("cannot read it: {error}")))?;
    // The comment may be in any encoding, so malformed text is accepted.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let first_line = text.trim().lines().next().unwrap_or_default();
    let fix = "it is not an OpenSSH public key; name the file that ends in .pub";
    Ok(first_line.parse::<PublicKey>().map_err(|_| unusable(file, fix))?.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_public_key_is_read_whatever_the_encoding_of_its_comment() {
        let public = Key::from_seed(&[2; 32]).public();
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, [public.as_bytes(), b" ren\xe9@laptop\n"].concat()).unwrap();
        assert_eq!(read_public(file.path()).unwrap(), public);
    }
}
