//! The settings reference, in Markdown.

use stado_core::format_duration;
use stado_core::registry::Registry;

use crate::kind::Kind;
use crate::{Catalog, Setting};

pub fn reference(registry: &Registry) -> String {
    let catalog = Catalog::new(registry);
    let table_of = |vendor| {
        let rows = catalog.settings.iter().filter(|setting| setting.vendor == vendor).map(row);
        let header =
            "| Setting | Value | Default | Environment | Meaning |\n|---|---|---|---|---|\n";
        header.to_owned() + &rows.collect::<String>()
    };
    let mut page = include_str!("reference.md").to_owned();
    page += &format!("\n## Stado's own settings\n\n{}", table_of(None));
    for vendor in registry.descriptors() {
        page += &format!(
            "\n## {}\n\nBy default launches are {} apart, calls are {} apart, and a boot may take {}.\n\n{}",
            vendor.title,
            format_duration(vendor.launch_interval),
            format_duration(vendor.request_interval),
            format_duration(vendor.boot_timeout),
            table_of(Some(vendor.id))
        );
    }
    page
}

fn row(setting: &Setting) -> String {
    let default = match setting.default {
        _ if setting.required => "required".to_owned(),
        None => "none".to_owned(),
        Some("") => "empty".to_owned(),
        Some(default) => format!("`{default}`"),
    };
    let (value, variables) = (describe(setting.kind), quoted(&setting.variables, ", "));
    format!("| `{}` | {value} | {default} | {variables} | {} |\n", setting.path, setting.meaning)
}

fn describe(kind: Kind) -> String {
    let words = match kind {
        Kind::Choice(choices) => return quoted(choices, " or "),
        Kind::Providers => "providers",
        Kind::Offers => "offers",
        Kind::Switch => "switch",
        Kind::Duration => "duration",
        Kind::PositiveDuration => "duration above zero",
        Kind::Path => "path",
        Kind::StorageUrl => "path or URL",
        Kind::DatabaseUrl => "`postgres` URL",
        Kind::WebhookUrl => "URL",
        Kind::Address => "IP address and port",
        Kind::PublicUrl => "`https` URL; port 443 unless given",
        Kind::Endpoint => "URL",
        Kind::IdentityEndpoint => "URL, or `off`",
        Kind::Prefix => "lower-case letters, digits and hyphens",
        Kind::Mark => "a letter and three letters or digits",
        Kind::Text => "text",
        Kind::Count => "whole number from 1",
        Kind::Size => "size",
        Kind::Dollars => "dollars",
        Kind::List => "list",
        Kind::Additions => "list, which the environment adds to",
    };
    words.to_owned()
}

pub(crate) fn quoted(names: &[impl AsRef<str>], separator: &str) -> String {
    names.iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(separator)
}
