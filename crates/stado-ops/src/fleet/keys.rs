//! Generates, installs, rotates and removes our SSH key for a registered host.

use stado_core::gpu_cloud::SshAddress;
use stado_model::SecretField;
use stado_protocol::{
    ApiError, InitialLogin, KeyAction, KeyReport, KeySummary, check_host_name, random_bytes,
};
use stado_tunnel::{Connection, Key, Login, PublicKey};
use stado_vault::{HOST_FIELDS, Role, Store, Vault, host_role};

use crate::fleet::login::{HostKeys, TrustedHost, ssh_error, with_note};
use crate::{Operator, Result};

const PRIVATE_KEY: &str = HOST_FIELDS[0];
const HOST_KEY: &str = HOST_FIELDS[1];

impl Operator {
    pub async fn run_key_action(&self, name: &str, action: KeyAction) -> Result<KeyReport> {
        let mut created = false;
        let mut checked_address = None;
        match action {
            KeyAction::Generate => created = self.ensure_key(name).await?,
            KeyAction::GenerateAndPin { host } => {
                created = self.ensure_key(name).await?;
                self.pin(&TrustedHost::new(name, host)?).await?;
            }
            KeyAction::Install { host, login } => {
                let login = match login {
                    InitialLogin::Password(password) => Ok(Login::Password(password)),
                    InitialLogin::PrivateKey(key) => key.parse().map(Login::Key),
                };
                let login = login.map_err(ApiError::refused)?;
                self.install_key(&TrustedHost::new(name, host)?, &login).await?;
            }
            KeyAction::CheckAndPin { host } => {
                let trusted = TrustedHost::new(name, host)?;
                trusted.open(self.key_for(name, &trusted.address).await?).await?;
                self.pin(&trusted).await?;
            }
            KeyAction::Check { address } => {
                let address = self.address_of(name, address).await?;
                self.log_in(name, &address).await?;
                checked_address = Some(address);
            }
            KeyAction::Rotate { address } => self.rotate_key(name, address).await?,
        }
        Ok(KeyReport { key: self.key_summary(name).await?, created, address: checked_address })
    }

    async fn key_summary(&self, name: &str) -> Result<KeySummary> {
        let HostKeys { ours, pinned } = self.host_keys(name).await?;
        Ok(KeySummary {
            name: name.to_owned(),
            public_key: ours.as_ref().map(|key| authorized_keys_line(name, key)),
            fingerprint: ours.as_ref().map(Key::fingerprint),
            host_fingerprint: pinned.as_ref().map(PublicKey::fingerprint),
        })
    }

    pub async fn key_summaries(&self) -> Result<Vec<KeySummary>> {
        let names = self.credential_store().hosts_with_keys().await?;
        let mut summaries = Vec::new();
        for name in names.iter().filter(|name| check_host_name(name).is_ok()) {
            summaries.push(self.key_summary(name).await?);
        }
        Ok(summaries)
    }

    /// Generates a key unless there is one, and returns whether it did.
    async fn ensure_key(&self, name: &str) -> Result<bool> {
        if self.host_keys(name).await?.ours.is_some() {
            return Ok(false);
        }
        self.store_key(name, &new_key()?, false)
    }

    /// Adds our key to `authorized_keys`, using a `login` that the account already accepts. Safe to
    /// repeat.
    async fn install_key(&self, trusted: &TrustedHost, login: &Login) -> Result<()> {
        let TrustedHost { name, address, .. } = trusted;
        let key = self.key_for(name, address).await?;
        let advice = match login {
            Login::Password(_) => {
                "check the user and the password, or use --identity-stdin if it takes no passwords"
            }
            _ => "check the user and the key",
        };
        let connection = trusted.log_in_or_advise(login, advice).await?;
        let public = key.public();
        let line = authorized_keys_line(name, &key);
        let script =
            format!(r#"grep -v '^[[:space:]]*#' "$keys" | grep -qF '{public}' || append '{line}'"#);
        edit_authorized_keys(name, &connection, &script).await?;
        verify_login(trusted, &key).await.map(|_| ())
    }

    /// Whichever step fails, the key in the store is one that the host accepts.
    async fn rotate_key(&self, name: &str, address: Option<SshAddress>) -> Result<()> {
        self.writable_vault(name)?;
        let address = self.address_of(name, address).await?;
        let old_key = self.key_for(name, &address).await?;
        let new_key = new_key()?;
        let old = old_key.public();
        let new = new_key.public();
        let trusted = self.pinned(name, &address).await?;
        let by_old_key = trusted.open(old_key.clone()).await?;

        let replace = async {
            // A copy of the old line keeps its options, such as `from=`.
            let script = format!(r#"append "$(sed -n 's|{old}|{new}|p' "$keys")""#);
            edit_authorized_keys(name, &by_old_key, &script).await?;
            let verified = verify_login(&trusted, &new_key).await;
            if verified.is_err() {
                // If this fails too, the leftover line is for a key that nobody has.
                let _ = edit_authorized_keys(name, &by_old_key, &removal_script(&new, &old)).await;
            }
            let by_new_key = verified?;
            self.store_key(name, &new_key, true)?;
            Ok(by_new_key)
        };
        let by_new_key =
            replace.await.map_err(|error| with_note(error, "the old key stays valid"))?;

        let removed = edit_authorized_keys(name, &by_new_key, &removal_script(&old, &new)).await;
        let manual_step = format!("the new key is in use; remove the line with `{old}` by hand");
        removed.map_err(|error| with_note(error, &manual_step))?;
        match trusted.try_login(&Login::Key(old_key)).await {
            Ok(_) => Err(ApiError::refused(format!(
                "{name} lists the old key in another file too; {manual_step}"
            ))),
            Err(_) => Ok(()),
        }
    }

    /// Deletes both our key and the pinned host key.
    pub async fn remove_keys(&self, name: &str) -> Result<()> {
        if self.registered_host(name).await?.is_some() {
            let problem = format!("{name} is registered; run `stado fleet rm {name}` first");
            return Err(ApiError::refused(problem));
        }
        let role = host_role(name);
        if let Store::Skarbiec(_) = self.credential_store() {
            return self.remove_credential(&role).await.map(|_| ());
        }
        let variables = HOST_FIELDS.map(|field| SecretField::variable(&role, field)).join(" and ");
        let vault = self.vault(name, &format!("unset {variables}"), "")?;
        vault.remove(&Role::stored(&role, &self.registry)).map_err(ApiError::from)
    }

    pub(crate) fn writable_vault(&self, name: &str) -> Result<Vault> {
        let variable = SecretField::variable(&host_role(name), PRIVATE_KEY);
        let manual_step = format!("set {variable} to an Ed25519 private key that {name} accepts");
        self.vault(name, &manual_step, "its public host key")
    }

    /// From now on no other host key is accepted under this name.
    async fn pin(&self, TrustedHost { name, host_key: key, .. }: &TrustedHost) -> Result<()> {
        if self.host_keys(name).await?.pinned.as_ref() == Some(key) {
            return Ok(());
        }
        let role = host_role(name);
        let manual_step = format!("set {} to '{key}'", SecretField::variable(&role, HOST_KEY));
        let vault = self.vault(name, &manual_step, &format!("'{key}'"))?;
        vault.put_ssh_key(&role, HOST_KEY, &key.to_string(), true)?;
        Ok(())
    }

    fn store_key(&self, name: &str, key: &Key, replace: bool) -> Result<bool> {
        let vault = self.writable_vault(name)?;
        let secret = key.expose().map_err(ApiError::internal)?;
        Ok(vault.put_ssh_key(&host_role(name), PRIVATE_KEY, &secret, replace)?)
    }

    /// The vault, if keys can be written to it. With the env store the error gives `manual_step`.
    /// Skarbiec needs its own host for a write and its owner for a grant, so that is also left to a
    /// person.
    fn vault(&self, name: &str, manual_step: &str, host_key: &str) -> Result<Vault> {
        let role = host_role(name);
        match self.credential_store() {
            Store::Builtin(vault) => Ok(vault),
            Store::Skarbiec(server) => Err(ApiError::refused(format!(
                "Stado makes and changes no host's keys in Skarbiec; store an Ed25519 private key \
                 that {name} accepts as {PRIVATE_KEY}, and {host_key} as {HOST_KEY}, with `stado \
                 credentials item put --host <vault host> --role {role} --type bundle`, and {}",
                server.grant_needed(&role, &HOST_FIELDS)
            ))),
            Store::Env => Err(ApiError::refused(format!(
                "credentials.store is env, which Stado only reads; {manual_step} in the environment \
                 that Stado starts in and run `stado coordinator stop`, or set credentials.store \
                 to builtin"
            ))),
        }
    }
}

pub(crate) fn new_key() -> Result<Key> {
    Ok(Key::from_seed(&random_bytes()?))
}

fn authorized_keys_line(name: &str, key: &Key) -> String {
    format!("{} stado-{name}", key.public())
}

/// Logs in with a key whose line was just written.
async fn verify_login(trusted: &TrustedHost, key: &Key) -> Result<Connection> {
    let advice = "its SSH server does not take the key from ~/.ssh/authorized_keys: check \
                  AuthorizedKeysFile and PubkeyAuthentication, and that only the account can write \
                  to its home and ~/.ssh";
    trusted.log_in_or_advise(&Login::Key(key.clone()), advice).await
}

/// A script that removes the lines of one key, but only if the other key remains.
fn removal_script(removed_key: &str, kept_key: &str) -> String {
    format!(
        r#"draft=$keys.$$; trap 'rm -f "$draft"' EXIT
           cp -p "$keys" "$draft"; sed '\|{removed_key}|d' "$keys" >"$draft"
           grep -qF '{kept_key}' "$draft"; mv "$draft" "$keys""#
    )
}

/// Runs `script` with the file's path in `$keys`, and an `append` function that also handles a last
/// line without a newline.
async fn edit_authorized_keys(name: &str, connection: &Connection, script: &str) -> Result<()> {
    const PRELUDE: &str = r#"set -eu; umask 077; export LC_ALL=C
        mkdir -p "$HOME/.ssh"; keys=$(readlink -f "$HOME/.ssh/authorized_keys")
        [ -e "$keys" ] || : >"$keys"
        append() { [ -z "$(tail -c 1 "$keys")" ] || echo >>"$keys"; printf '%s\n' "$1" >>"$keys"; }"#;
    let finished = connection.run_script(&format!("{PRELUDE}\n{script}\n")).await;
    let finished = finished.map_err(|error| ssh_error(name, &error))?;
    let problem = format!("{name}: cannot change ~/.ssh/authorized_keys: {}", finished.output);
    if finished.succeeded { Ok(()) } else { Err(ApiError::refused(problem)) }
}
