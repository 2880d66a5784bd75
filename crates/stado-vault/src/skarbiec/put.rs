//! Stores an item by running Skarbiec's program on the vault host, since its API is read-only.

use secrecy::ExposeSecret;
use secrecy::zeroize::Zeroizing;
use serde_json::{Value, json};
use stado_core::text;
use stado_model::SecretField;

use super::http::quote;
use super::{ListedItem, ROLE_TAG, Skarbiec, SkarbiecError, find_by_role, item_kind};
use crate::{Item, Result, Role, Summary, VaultError};

/// The result of a shell command on the vault host.
pub struct CommandOutput {
    pub succeeded: bool,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

pub struct Written {
    /// The item, with the kind that it was stored as.
    pub summary: Summary,
    pub id: String,
    pub replaced: bool,
}

impl Skarbiec {
    /// `run` runs a shell command on the vault host. Secret values go only to its standard input.
    /// An item that has the role keeps its id, and so its grants.
    pub async fn put(
        &self,
        role: &Role,
        item: &Item,
        run: impl AsyncFn(&str, &[u8]) -> std::io::Result<CommandOutput>,
    ) -> Result<Written> {
        let program = async |arguments: &str, input: &[u8]| {
            let line = format!("{} {arguments}", self.settings.command);
            let output = run(&line, input).await.map_err(VaultError::unavailable)?;
            let given = (!input.is_empty()).then_some(item);
            if output.succeeded { Ok(output.stdout) } else { Err(failed(&line, &output, given)) }
        };
        let find = async || {
            let no_list =
                |_| VaultError::unusable(SkarbiecError::NoList(self.settings.command.clone()));
            let items = serde_json::from_slice(&program("list", b"").await?).map_err(no_list)?;
            let or_id = role.vendor().and_then(|vendor| vendor.credential_item);
            find_by_role(items, role.name(), or_id)
        };

        let kind = item_kind(&item.kind, item.fields.keys().map(String::as_str));
        let before = find().await?;
        let (id, tags) = match &before {
            Some(ListedItem { id, .. }) if SecretField::is_name(id) && !id.starts_with('-') => {
                (id.clone(), String::new())
            }
            Some(ListedItem { id, .. }) => {
                return Err(VaultError::refused(SkarbiecError::UnsafeId(id.clone())));
            }
            None => (new_id()?, format!(" --tags {ROLE_TAG}{}", role.name())),
        };
        let fields = item.fields.iter().map(|(name, value)| (name, value.expose_secret()));
        let fields: Value = fields.collect();
        let payload =
            json!({"schema": "skarbiec.item.v2", "kind": kind, "fields": fields, "context": {}});
        let payload = Zeroizing::new(payload.to_string());
        program(&format!("set-json {id} --type {kind}{tags}"), payload.as_bytes()).await?;

        let is_new =
            |after: &ListedItem| before.as_ref().is_none_or(|it| it.revision != after.revision);
        match find().await? {
            Some(after)
                if after.id == id && after.state.as_deref() == Some("active") && is_new(&after) =>
            {
                let summary = Summary { kind: kind.to_owned(), ..item.summary() };
                Ok(Written { summary, id, replaced: before.is_some() })
            }
            _ => Err(VaultError::unusable(SkarbiecError::NotActive(id))),
        }
    }
}

/// The program may echo its input, so each value is redacted, in its JSON form too.
fn failed(line: &str, output: &CommandOutput, given: Option<&Item>) -> VaultError {
    let message = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
    let mut message = String::from_utf8_lossy(message).into_owned();
    for value in given.iter().flat_map(|item| item.fields.values()).map(|it| it.expose_secret()) {
        message = text::redact(&message, Value::from(value).to_string().trim_matches('"'));
        message = value.lines().fold(message, |message, line| text::redact(&message, line.trim()));
    }
    let line = line.to_owned();
    VaultError::unusable(SkarbiecError::CommandFailed { line, output: quote(&message) })
}

fn new_id() -> Result<String> {
    let mut bytes = [0; 16];
    crate::encryption::fill_random(&mut bytes)?;
    Ok(hex::encode(bytes))
}
