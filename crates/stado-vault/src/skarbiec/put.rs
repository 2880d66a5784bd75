//! Storing an item, which no HTTP call does: Skarbiec's own program is run on the vault host.

use secrecy::ExposeSecret;
use secrecy::zeroize::Zeroizing;
use serde_json::{Value, json};
use stado_core::text;
use stado_model::SecretField;

use super::http::quote;
use super::{Listed, ROLE_TAG, Skarbiec, holder, kind_for};
use crate::{Item, Role, Summary, VaultError};

/// How a shell line on the vault host ended.
pub struct Printed {
    pub succeeded: bool,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

pub struct Written {
    /// With the kind that it was stored as.
    pub summary: Summary,
    pub id: String,
    pub replaced: bool,
}

impl Skarbiec {
    /// `run` runs a shell line on the vault host with that standard input, which is the only place
    /// where a value goes. An item that holds the role keeps its id, and so its grants.
    pub async fn put(
        &self,
        role: &Role,
        item: &Item,
        run: impl AsyncFn(&str, &[u8]) -> Result<Printed, String>,
    ) -> Result<Written, VaultError> {
        let program = async |arguments: &str, input: &[u8]| {
            let line = format!("{} {arguments}", self.settings.command);
            let printed = run(&line, input).await.map_err(VaultError::Unavailable)?;
            let given = (!input.is_empty()).then_some(item);
            if printed.succeeded { Ok(printed.stdout) } else { Err(failed(&line, &printed, given)) }
        };
        let find = async || {
            let items = serde_json::from_slice(&program("list", b"").await?).map_err(|_| {
                let problem = format!("`{} list` printed no list of items", self.settings.command);
                VaultError::Unusable(problem).adding("check secrets.skarbiec.command")
            })?;
            holder(items, role.name(), role.vendor().and_then(|vendor| vendor.credential_item))
        };

        let kind = kind_for(&item.kind, item.fields.keys().map(String::as_str));
        let before = find().await?;
        let (id, tags) = match &before {
            Some(Listed { id, .. }) if SecretField::is_name(id) && !id.starts_with('-') => {
                (id.clone(), String::new())
            }
            Some(Listed { id, .. }) => {
                let problem = format!("the item {id:?} has an id that is not safe to pass on");
                return Err(VaultError::Refused(problem).adding("change it with Skarbiec itself"));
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
            |after: &Listed| before.as_ref().is_none_or(|it| it.revision != after.revision);
        match find().await? {
            Some(after)
                if after.id == id && after.state.as_deref() == Some("active") && is_new(&after) =>
            {
                let summary = Summary { kind: kind.to_owned(), ..item.summary() };
                Ok(Written { summary, id, replaced: before.is_some() })
            }
            _ => Err(VaultError::Unusable(format!(
                "Skarbiec accepted the item {id}, but does not list it as active with a new \
                 revision; look at it on the vault host"
            ))),
        }
    }
}

/// The program may repeat its input, where a value is written as JSON.
fn failed(line: &str, printed: &Printed, given: Option<&Item>) -> VaultError {
    let words = if printed.stderr.is_empty() { &printed.stdout } else { &printed.stderr };
    let mut words = String::from_utf8_lossy(words).into_owned();
    for value in given.iter().flat_map(|item| item.fields.values()).map(|it| it.expose_secret()) {
        words = text::redact(&words, Value::from(value).to_string().trim_matches('"'));
        words = value.lines().fold(words, |words, line| text::redact(&words, line.trim()));
    }
    VaultError::Unusable(format!("`{line}` failed on the vault host: {}", quote(&words)))
        .adding("secrets.skarbiec.command says how it is run")
}

fn new_id() -> Result<String, VaultError> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|_| VaultError::no_randomness())?;
    Ok(hex::encode(bytes))
}
