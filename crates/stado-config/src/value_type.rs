//! The types of settings' values: the forms that each accepts, and its one canonical form.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use stado_core::descriptor::SettingKind;
use stado_core::names::{Mark, Prefix};
use stado_core::registry::Registry;
use stado_core::settings::{Endpoint, IdentityEndpoint};
use stado_core::text::suggestion;
use stado_core::{Money, Size, format_duration, parse_duration};
use stado_model::{Location, RemoteUrl, SpecError};
use url::Url;

use crate::text::{exact_size, parse_count, scalar};
use crate::{Environment, Problem, offers, urls};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ValueType {
    Providers,
    Offers,
    Switch,
    Choice(&'static [&'static str]),
    Time,
    PositiveTime,
    FilePath,
    StorageUrl,
    DatabaseUrl,
    WebhookUrl,
    Address,
    PublicUrl,
    /// A URL's scheme, host and port.
    Origin,
    OriginOrOff,
    NamePrefix,
    NameSuffix,
    Text,
    Count,
    Dollars,
    PositiveSize,
    List,
    /// A list that the environment adds to, and does not replace.
    AdditiveList,
    /// Buckets and Hugging Face repositories, or folders in them.
    ReadableUrls,
    /// Buckets, or folders in them.
    WritableUrls,
    UrlLifetime,
}

impl From<SettingKind> for ValueType {
    fn from(kind: SettingKind) -> Self {
        match kind {
            SettingKind::Count => Self::Count,
            SettingKind::Dollars => Self::Dollars,
            SettingKind::Choice(choices) => Self::Choice(choices),
            SettingKind::List => Self::List,
            SettingKind::Duration => Self::Time,
            _ => Self::Text,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CredentialStore {
    Builtin,
    Env,
    Skarbiec,
}

pub(crate) struct ValueParser<'a> {
    pub registry: &'a Registry,
    pub environment: &'a Environment,
    /// The folder that relative paths start from. An empty path means the working folder.
    pub base: &'a Path,
}

impl ValueParser<'_> {
    /// Validates `value` and returns its canonical form. Every type can be given as a string.
    pub fn parse(&self, value_type: ValueType, value: &Value) -> Result<Value, Problem> {
        use ValueType::*;
        let text = scalar(value);
        Ok(match value_type {
            Providers => self.providers(value)?.into(),
            Offers => offers::parse(value)?.iter().map(offers::to_json).collect(),
            Switch => switch(text?)?.into(),
            Choice(choices) => choice(text?, choices)?.into(),
            Time => duration(&text?)?.into(),
            PositiveTime => match duration(&text?)?.as_str() {
                "0s" => return Err(Problem::Zero { minimum: "1ms" }),
                duration => duration.into(),
            },
            FilePath => self.path(&text?)?.into(),
            StorageUrl => match text?.as_str() {
                url if url.contains("://") && !url.starts_with("file:") => {
                    urls::bucket(url)?.into()
                }
                path => self.path(path)?.into(),
            },
            DatabaseUrl => urls::database(&text?)?.as_str().into(),
            WebhookUrl => urls::webhook(&text?)?.as_str().into(),
            Address => address(text?)?.to_string().into(),
            PublicUrl => {
                let address = urls::public_address(&text?)?;
                format!("https://{}", address.strip_suffix(":443").unwrap_or(&address)).into()
            }
            Origin => text?.parse::<Endpoint>()?.to_string().into(),
            OriginOrOff => match text?.parse()? {
                IdentityEndpoint::At(url) => url.origin().ascii_serialization().into(),
                _ => "off".into(),
            },
            NamePrefix => text?.parse::<Prefix>()?.to_string().into(),
            NameSuffix => text?.parse::<Mark>()?.to_string().into(),
            Text if value.is_f64() => return Err(Problem::UnquotedDecimal),
            Text => text?.into(),
            Count => parse_count(&text?)?.into(),
            Dollars => text?.parse::<Money>()?.as_dollars().into(),
            PositiveSize => match text?.parse()? {
                Size::ZERO => return Err(Problem::Zero { minimum: "1MB" }),
                size => exact_size(size).into(),
            },
            List | AdditiveList => words(value, r#"a list of words, such as ["a", "b"]"#)?.into(),
            ReadableUrls | WritableUrls => remote_urls(value, value_type == ReadableUrls)?.into(),
            UrlLifetime => url_lifetime(&text?)?.into(),
        })
    }

    fn providers(&self, value: &Value) -> Result<Vec<&'static str>, Problem> {
        let mut ids = Vec::new();
        for name in words(value, r#"a list of names, such as ["local"]"#)? {
            let id = self.registry.canonical(name)?;
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        Ok(ids)
    }

    fn path(&self, text: &str) -> Result<String, Problem> {
        let path = if text.contains("://") {
            let url = Url::parse(text).ok().filter(|url| url.scheme() == "file");
            url.and_then(|url| url.to_file_path().ok()).ok_or(Problem::UrlAsPath)?
        } else {
            self.environment.absolute(text, self.base)?
        };
        path.into_os_string().into_string().map_err(|_| Problem::PathEncoding)
    }
}

/// Splits a string, or a list of strings, into words.
fn words<'a>(value: &'a Value, expected: &'static str) -> Result<Vec<&'a str>, Problem> {
    let mut words = Vec::new();
    for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
        let text = item.as_str().ok_or(Problem::Expected(expected))?;
        // Brackets and quotes separate too: a shell may have removed some from a JSON list.
        let parts = text.split(|c: char| c.is_whitespace() || ",[]\"'".contains(c));
        words.extend(parts.filter(|part| !part.is_empty()));
    }
    Ok(words)
}

/// The items of a JSON list are not split into words, since a folder's name may contain a space.
fn remote_urls(value: &Value, allows_repositories: bool) -> Result<Vec<String>, Problem> {
    let expected = match allows_repositories {
        true => {
            r#"a list of buckets and repositories, such as ["s3://bucket/folder", "hf://org/model"]"#
        }
        false => r#"a list of buckets, such as ["s3://bucket/folder"]"#,
    };
    let list = match value {
        Value::String(text) => serde_json::from_str::<Vec<String>>(text),
        other => serde_json::from_value(other.clone()),
    };
    let texts = match list {
        Ok(texts) => texts,
        Err(_) => words(value, expected)?.into_iter().map(str::to_owned).collect(),
    };
    let canonical = |text: &String| match text.parse::<RemoteUrl>() {
        Ok(url) => match url.location() {
            Location::Bucket(_) => Ok(url.to_string()),
            Location::HuggingFace(_) if allows_repositories => Ok(url.to_string()),
            _ => Err(Problem::Expected(expected)),
        },
        Err(SpecError::InvalidUrl { problem, .. }) => Err(problem.into()),
        Err(_) => Err(Problem::Expected(expected)),
    };
    texts.iter().map(canonical).collect()
}

/// Signatures count in seconds, and S3 and Google accept at most a week.
fn url_lifetime(text: &str) -> Result<String, Problem> {
    if !(Duration::from_secs(1)..=Duration::from_hours(7 * 24)).contains(&parse_duration(text)?) {
        return Err(Problem::Expected("a duration from 1s to 7d"));
    }
    duration(text)
}

fn switch(text: String) -> Result<bool, Problem> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(Problem::NotSwitch(text)),
    }
}

fn choice(value: String, choices: &'static [&'static str]) -> Result<&'static str, Problem> {
    choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(&value)).ok_or_else(|| {
        Problem::NotChoice { hint: suggestion(&value, choices.iter().copied()), value, choices }
    })
}

/// The result is exact to the millisecond, whereas `format_duration` keeps only two units.
fn duration(text: &str) -> Result<String, Problem> {
    let exact = parse_duration(text)?;
    let duration = Duration::new(exact.as_secs(), exact.subsec_millis() * 1_000_000);
    Ok(match format_duration(duration) {
        short if parse_duration(&short) == Ok(duration) => short,
        _ if duration.subsec_millis() == 0 => format!("{}s", duration.as_secs()),
        _ => format!("{}ms", duration.as_millis()),
    })
}

fn address(text: String) -> Result<SocketAddr, Problem> {
    let address = text.to_lowercase().replace("localhost:", "127.0.0.1:");
    address.parse().map_err(|_| Problem::NotAddress(text))
}
