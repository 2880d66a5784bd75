//! The settings reference, in Markdown.

use stado_core::format_duration;
use stado_core::registry::Registry;

use crate::value_type::ValueType;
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
    let default = match setting.declared.default {
        _ if setting.required => "required".to_owned(),
        None => "none".to_owned(),
        Some("") => "empty".to_owned(),
        Some(default) => format!("`{default}`"),
    };
    let Setting { path, declared, .. } = setting;
    let value = describe(declared.value_type);
    let variables = quoted(&setting.variables, ", ");
    format!("| `{path}` | {value} | {default} | {variables} | {} |\n", declared.description)
}

fn describe(value_type: ValueType) -> String {
    use ValueType::*;
    let words = match value_type {
        Choice(choices) => return quoted(choices, " or "),
        Providers => "providers",
        Offers => "offers",
        Switch => "switch",
        Time => "duration",
        PositiveTime | UrlLifetime => "duration above zero",
        FilePath => "path",
        StorageUrl => "path or URL",
        DatabaseUrl => "`postgres` URL",
        Address => "IP address and port",
        PublicUrl => "`https` URL; port 443 unless given",
        WebhookUrl | Origin => "URL",
        OriginOrOff => "URL, or `off`",
        NamePrefix => "lower-case letters, digits and hyphens",
        NameSuffix => "a letter and three letters or digits",
        Text => "text",
        Count => "whole number from 1",
        PositiveSize => "size",
        Dollars => "dollars",
        List => "list",
        ReadableUrls | WritableUrls => "list of URLs",
        AdditiveList => "list, which the environment adds to",
    };
    words.to_owned()
}

pub(crate) fn quoted(names: &[impl AsRef<str>], separator: &str) -> String {
    names.iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(separator)
}
