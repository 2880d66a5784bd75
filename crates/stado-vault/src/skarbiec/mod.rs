//! A Skarbiec server as the store. Items are read over its HTTP API, with a grant, and written by
//! its own program on the vault host.

mod http;
mod put;

use std::error::Error;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use serde_json::{Value, json};
use stado_config::{Cause, SkarbiecSettings};

pub use self::put::{CommandOutput, Written};
use crate::item::Fields;
use crate::{Result, Summary, VaultError};

pub(crate) const ROLE_TAG: &str = "stado:role:";

#[derive(Debug, thiserror::Error)]
enum SkarbiecError {
    #[error("no HTTPS client could be built: {}", root_cause(.0))]
    NoClient(reqwest::Error),
    #[error("it does not answer ({}); {advice}", root_cause(cause))]
    NoResponse { cause: reqwest::Error, advice: &'static str },
    #[error("HTTP {status}{quotes}")]
    Status { status: u16, quotes: String },
    #[error("{0}; a redirect is not followed, so set secrets.skarbiec.url to where it leads")]
    Redirect(Box<Self>),
    #[error("its answer is not Skarbiec's; check secrets.skarbiec.url")]
    UnexpectedResponse,
    #[error(
        "{cause}; the grant of the consumer {consumer} is unknown or has expired; have the vault's \
         owner issue one, and save its token in {token_file}"
    )]
    UnknownGrant { cause: VaultError, consumer: String, token_file: PathBuf },
    #[error(
        "Skarbiec does not let the consumer {consumer} read {} of the role {role} (HTTP 403); add {} \
         to its grant",
        fields.join(" and "),
        Vec::from_iter(fields.iter().map(|field| format!("read:{id}#{field}"))).join(",")
    )]
    NotGranted { consumer: String, role: String, id: String, fields: Vec<String> },
    #[error("{} live Skarbiec items are tagged {ROLE_TAG}{role} ({}); leave the tag on one", ids.len(), ids.join(", "))]
    SeveralItems { role: String, ids: Vec<String> },
    #[error("other users can access the Skarbiec token; run `chmod 600 {0}`")]
    TokenExposed(PathBuf),
    #[error("it does not contain one token")]
    NotOneToken,
    #[error(
        "{cause}; save the token of the Skarbiec consumer {consumer} there, alone and owner-only, \
         or set secrets.skarbiec.token_file"
    )]
    NoToken { cause: Cause, consumer: String },
    #[error("`{0} list` printed no list of items; check secrets.skarbiec.command")]
    NoList(String),
    #[error("the item {0:?} has an id that is not safe to pass on; change it with Skarbiec itself")]
    UnsafeId(String),
    #[error(
        "`{line}` failed on the vault host: {output}; secrets.skarbiec.command says how it is run"
    )]
    CommandFailed { line: String, output: String },
    #[error(
        "Skarbiec accepted the item {0}, but does not list it as active with a new revision; look \
         at it on the vault host"
    )]
    NotActive(String),
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[derive(Debug, Clone)]
pub struct Skarbiec {
    settings: SkarbiecSettings,
    client: Arc<OnceLock<Result<reqwest::Client>>>,
}

impl PartialEq for Skarbiec {
    fn eq(&self, other: &Self) -> bool {
        self.settings == other.settings
    }
}

/// What a list shows of an item.
#[derive(Deserialize)]
pub(crate) struct ListedItem {
    pub id: String,
    kind: Option<String>,
    state: Option<String>,
    #[serde(default)]
    revision: Value,
    tags: Option<Vec<String>>,
    deleted: Option<bool>,
}

impl ListedItem {
    pub fn roles(&self) -> impl Iterator<Item = &str> {
        self.tags.iter().flatten().filter_map(|tag| tag.strip_prefix(ROLE_TAG))
    }

    fn is_live(&self) -> bool {
        self.deleted != Some(true)
    }
}

impl Skarbiec {
    pub(crate) fn new(settings: SkarbiecSettings) -> Self {
        Self { settings, client: Arc::default() }
    }

    /// The items that the grant covers, by role or else by id. Skarbiec lists no field names.
    pub async fn list(&self) -> Result<Vec<Summary>> {
        let mut summaries = Vec::new();
        for item in self.items().await?.iter().filter(|item| item.is_live()) {
            let id = item.roles().next().is_none().then_some(item.id.as_str());
            summaries.extend(item.roles().chain(id).map(|role| Summary {
                role: role.to_owned(),
                kind: item.kind.clone().unwrap_or_default(),
                fields: Vec::new(),
            }));
        }
        summaries.sort_by(|a, b| a.role.cmp(&b.role));
        Ok(summaries)
    }

    /// What the vault's owner must do before Stado can read these fields.
    pub fn grant_needed(&self, role: &str, fields: &[impl AsRef<str>]) -> String {
        let each = fields.iter().map(|field| format!("read:role:{role}#{}", field.as_ref()));
        let capabilities = each.collect::<Vec<_>>().join(",");
        format!("add {capabilities} to the grant of the consumer {}", self.settings.consumer)
    }

    /// Whether this host was given no grant at all, as opposed to one that cannot be used or has
    /// been lost. The client is built only once a token has been read.
    pub(crate) fn never_had_grant(&self) -> bool {
        self.client.get().is_none() && matches!(self.settings.token_file.try_exists(), Ok(false))
    }

    /// Finds the item of `role`. One that the grant does not cover is not found.
    pub(crate) async fn find(&self, role: &str, or_id: Option<&str>) -> Result<Option<ListedItem>> {
        find_by_role(self.items().await?, role, or_id)
    }

    /// Reads fields, or none if the item was deleted since it was listed. An `optional` field that
    /// the grant does not cover is omitted, unless that leaves none.
    pub(crate) async fn read(
        &self,
        item: &ListedItem,
        role: &str,
        required: &[&str],
        optional: &[&str],
    ) -> Result<Fields> {
        // A grant names the item by id or by role, and the list does not say which, so try both.
        let mut item_names = vec![item.id.clone()];
        item_names.extend(item.roles().find(|it| *it == role).map(|_| format!("role:{role}")));
        let mut fields = Fields::new();
        let mut ungranted = Vec::new();
        for &field in required.iter().chain(optional) {
            let mut answer = self.read_field(&item_names[0], role, field).await?;
            if matches!(answer, FieldResult::NotGranted) && item_names.len() > 1 {
                item_names.swap(0, 1);
                answer = self.read_field(&item_names[0], role, field).await?;
            }
            match answer {
                FieldResult::Value(value) => {
                    fields.insert(field.to_owned(), value.into());
                }
                FieldResult::Gone => return Ok(Fields::new()),
                FieldResult::NotGranted => ungranted.push(field),
            }
        }
        ungranted.retain(|field| required.contains(field) || required.len() + fields.len() == 0);
        if ungranted.is_empty() {
            return Ok(fields);
        }
        Err(VaultError::unusable(SkarbiecError::NotGranted {
            consumer: self.settings.consumer.clone(),
            role: role.to_owned(),
            id: item.id.clone(),
            fields: ungranted.into_iter().map(str::to_owned).collect(),
        }))
    }

    async fn items(&self) -> Result<Vec<ListedItem>> {
        const ACTION: &str = "list items";
        let answer = self.post(ACTION, "list", &json!({})).await?;
        match answer.status {
            200 => Vec::deserialize(answer.body).map_err(|_| self.unexpected_response(ACTION)),
            403 => Err(VaultError::unusable(SkarbiecError::UnknownGrant {
                cause: self.failure(ACTION, &answer),
                consumer: self.settings.consumer.clone(),
                token_file: self.settings.token_file.clone(),
            })),
            _ => Err(self.failure(ACTION, &answer)),
        }
    }

    async fn read_field(&self, id: &str, role: &str, field: &str) -> Result<FieldResult> {
        let action = format!("read {role}#{field}");
        let answer = self.post(&action, "read", &json!({"id": id, "field": field})).await?;
        match (answer.status, answer.body.get("value")) {
            (200, Some(Value::String(text))) => Ok(FieldResult::Value(text.clone())),
            (200, Some(Value::Null)) => Ok(FieldResult::Value(String::new())),
            (200, Some(other)) => Ok(FieldResult::Value(other.to_string())),
            (200, None) => Err(self.unexpected_response(&action)),
            (403, _) => Ok(FieldResult::NotGranted),
            (410, _) => Ok(FieldResult::Gone),
            (404, _) if answer.body["error"] == "item not found" => Ok(FieldResult::Gone),
            _ => Err(self.failure(&action, &answer)),
        }
    }
}

enum FieldResult {
    Value(String),
    NotGranted,
    Gone,
}

/// The one live item with the role or, failing that, the one with the id.
fn find_by_role(
    mut items: Vec<ListedItem>,
    role: &str,
    or_id: Option<&str>,
) -> Result<Option<ListedItem>> {
    items.retain(ListedItem::is_live);
    let mut tagged: Vec<_> = items.extract_if(.., |it| it.roles().any(|it| it == role)).collect();
    if tagged.len() > 1 {
        let ids = tagged.iter().map(|item| item.id.escape_debug().to_string()).collect();
        let role = role.to_owned();
        return Err(VaultError::unusable(SkarbiecError::SeveralItems { role, ids }));
    }
    Ok(tagged.pop().or_else(|| items.into_iter().find(|item| Some(&*item.id) == or_id)))
}

/// A kind fixes its items' field names, so an item that does not fit `wanted` is a bundle.
pub(crate) fn item_kind<'a, 'b>(
    wanted: &'a str,
    fields: impl Iterator<Item = &'b str> + Clone,
) -> &'a str {
    let (required, allowed): (&[&str], &[&str]) = match wanted {
        "api-key" => (&["api_key"], &["api_user", "username", "client_ip"]),
        "access-key" => (&["access_key_id", "secret_access_key"], &["session_token"]),
        "token" => (&["token"], &[]),
        "key-pair" => {
            (&["private_key"], &["public_key", "passphrase", "key_id", "issuer_id", "team_id"])
        }
        "oauth-client" => (&["client_id", "client_secret"], &[]),
        "service-account" => (&["credential_json"], &[]),
        "stado-secret" => return wanted,
        _ => return "bundle",
    };
    let fits = required.iter().all(|name| fields.clone().any(|field| field == *name))
        && fields.clone().all(|field| required.contains(&field) || allowed.contains(&field));
    if fits { wanted } else { "bundle" }
}
