//! What a setting's value may be, and its one canonical spelling.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use stado_core::descriptor::SettingKind;
use stado_core::names::{Mark, Prefix};
use stado_core::registry::Registry;
use stado_core::settings::{Endpoint, IdentityEndpoint};
use stado_core::{Invalid, Money, Size, format_duration, parse_duration, text};
use url::{Host, Url};

use crate::storage::bucket_url;
use crate::{Environment, SecretUrl, offers};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Providers,
    Offers,
    Switch,
    Choice(&'static [&'static str]),
    Duration,
    PositiveDuration,
    Path,
    StorageUrl,
    DatabaseUrl,
    WebhookUrl,
    Address,
    PublicUrl,
    Endpoint,
    IdentityEndpoint,
    Prefix,
    Mark,
    Text,
    Count,
    Dollars,
    Size,
    List,
    /// A list that the environment adds to, and does not replace.
    Additions,
}

impl From<SettingKind> for Kind {
    fn from(kind: SettingKind) -> Self {
        match kind {
            SettingKind::Count => Self::Count,
            SettingKind::Dollars => Self::Dollars,
            SettingKind::Choice(choices) => Self::Choice(choices),
            SettingKind::List => Self::List,
            SettingKind::Duration => Self::Duration,
            _ => Self::Text,
        }
    }
}

/// What reading a value depends on.
pub(crate) struct Reader<'a> {
    pub registry: &'a Registry,
    pub environment: &'a Environment,
    /// Where relative paths start; empty for the working folder.
    pub base: &'a Path,
}

impl Reader<'_> {
    /// The canonical form of `value`. Every kind can be read from a string.
    pub fn read(&self, kind: Kind, value: &Value) -> Result<Value, String> {
        let text = || scalar(value);
        let invalid = |error: Invalid| error.to_string();
        Ok(match kind {
            Kind::Providers => self.providers(value)?.into(),
            Kind::Offers => offers::canonical(value)?,
            Kind::Switch => switch(&text()?)?.into(),
            Kind::Choice(choices) => choice(&text()?, choices)?.into(),
            Kind::Duration => duration(&text()?)?.into(),
            Kind::PositiveDuration => match duration(&text()?)? {
                zero if zero == "0s" => return Err("it cannot be zero; write 1ms or more".into()),
                duration => duration.into(),
            },
            Kind::Path => self.path(&text()?)?.into(),
            Kind::StorageUrl => match text()? {
                url if url.contains("://") && !url.starts_with("file:") => bucket_url(&url)?.into(),
                path => self.path(&path)?.into(),
            },
            Kind::DatabaseUrl => SecretUrl::of_database(&text()?)?.expose().into(),
            Kind::WebhookUrl => SecretUrl::of_webhook(&text()?)?.expose().into(),
            Kind::Address => address(&text()?)?.to_string().into(),
            Kind::PublicUrl => {
                let address = public_address(&text()?)?;
                format!("https://{}", address.strip_suffix(":443").unwrap_or(&address)).into()
            }
            Kind::Endpoint => text()?.parse::<Endpoint>().map_err(invalid)?.to_string().into(),
            Kind::IdentityEndpoint => match text()?.parse().map_err(invalid)? {
                IdentityEndpoint::At(url) => url.origin().ascii_serialization().into(),
                _ => "off".into(),
            },
            Kind::Prefix => text()?.parse::<Prefix>().map_err(invalid)?.to_string().into(),
            Kind::Mark => text()?.parse::<Mark>().map_err(invalid)?.to_string().into(),
            Kind::Text if value.is_f64() => {
                return Err("a number such as 24.10 loses digits; write it in quotes".into());
            }
            Kind::Text => text()?.into(),
            Kind::Count => count(&text()?)?.into(),
            Kind::Dollars => text()?.parse::<Money>().map_err(invalid)?.as_dollars().into(),
            Kind::Size => match text()?.parse::<Size>().map_err(invalid)? {
                Size::ZERO => return Err("it cannot be zero; write 1MB or more".into()),
                size => exact_size(size).into(),
            },
            Kind::List | Kind::Additions => {
                words(value).ok_or(r#"write a list of words, such as ["a", "b"]"#)?.into()
            }
        })
    }

    fn providers(&self, value: &Value) -> Result<Vec<&'static str>, String> {
        let mut ids = Vec::new();
        for name in words(value).ok_or(r#"write a list of names, such as ["local"]"#)? {
            let id = self.registry.canonical(name).map_err(|refusal| refusal.to_string())?;
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        Ok(ids)
    }

    fn path(&self, text: &str) -> Result<String, String> {
        let path = if text.contains("://") {
            let path = Url::parse(text).ok().filter(|url| url.scheme() == "file");
            path.and_then(|url| url.to_file_path().ok())
                .ok_or("this URL is not supported; write a path on this host")?
        } else {
            self.environment.absolute(text, self.base)?
        };
        let not_text = |_| "the path is not UTF-8 text; choose another".to_owned();
        path.into_os_string().into_string().map_err(not_text)
    }
}

/// Whether a value stands for "not set".
pub(crate) fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty())
}

/// A string, number or boolean as text, so that quotes make no difference.
pub(crate) fn scalar(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) if text.trim().contains(char::is_control) => {
            Err("it holds a line break or a control character; type it again".into())
        }
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err("write a single value, not a list or an object".into()),
    }
}

/// The host and port of an `https` URL.
pub fn public_address(text: &str) -> Result<String, &'static str> {
    // A URL's host may hold characters that a shell or a certificate would not take as a name.
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    let address = |url: Url| {
        let host =
            url.host().filter(|host| !matches!(host, Host::Domain(name) if !is_name(name)))?;
        let port = url.port_or_known_default().filter(|port| *port != 0)?;
        let is_origin = url.as_str() == format!("{}/", url.origin().ascii_serialization());
        (url.scheme() == "https" && is_origin).then(|| format!("{host}:{port}"))
    };
    // The text is not quoted: a URL can hold a password.
    let fix = "write https, a host and a port alone, such as https://stado.example.com:8443";
    Url::parse(text).ok().and_then(address).ok_or(fix)
}

/// The words of a string, or of a list of strings.
fn words(value: &Value) -> Option<Vec<&str>> {
    let mut words = Vec::new();
    for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
        // Brackets and quotes separate too: a shell may have removed some of a JSON list's.
        let parts = item.as_str()?.split(|c: char| c.is_whitespace() || ",[]\"'".contains(c));
        words.extend(parts.filter(|part| !part.is_empty()));
    }
    Some(words)
}

pub(crate) fn count(text: &str) -> Result<u32, &'static str> {
    // Programs that have only floating-point numbers write 8 as 8.0.
    let count = text.strip_suffix(".0").unwrap_or(text).parse();
    count.map(NonZeroU32::get).map_err(|_| "write a whole number from 1")
}

/// Unlike a size as it is shown, this reads back as the same.
pub(crate) fn exact_size(size: Size) -> String {
    match size.as_mib() {
        mib if mib % 1024 == 0 => format!("{}GB", mib / 1024),
        mib => format!("{mib}MB"),
    }
}

fn switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("`{text}` is not a switch; write true or false")),
    }
}

fn choice(typed: &str, choices: &[&'static str]) -> Result<&'static str, String> {
    choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(typed)).ok_or_else(|| {
        let near = text::suggestion(typed, choices.iter().copied());
        format!("`{typed}` is not supported{near}; write {}", choices.join(" or "))
    })
}

/// Exact to the millisecond, which the two units of the short form are not always.
fn duration(text: &str) -> Result<String, String> {
    let exact = parse_duration(text).map_err(|error| error.to_string())?;
    let duration = Duration::new(exact.as_secs(), exact.subsec_millis() * 1_000_000);
    Ok(match format_duration(duration) {
        short if parse_duration(&short) == Ok(duration) => short,
        _ if duration.subsec_millis() == 0 => format!("{}s", duration.as_secs()),
        _ => format!("{}ms", duration.as_millis()),
    })
}

fn address(text: &str) -> Result<SocketAddr, String> {
    text.to_lowercase().replace("localhost:", "127.0.0.1:").parse().map_err(|_| {
        format!("`{text}` is not an IP address and port; write it as 0.0.0.0:8443 or [::]:8443")
    })
}
