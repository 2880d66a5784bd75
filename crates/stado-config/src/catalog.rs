//! Every setting: Stado's own from one table, and each vendor's from its descriptor.

use stado_core::registry::{Refusal, Registry};
use stado_core::{Descriptor, text};

use crate::file::VERSION_KEY;
use crate::kind::Kind;
use crate::own::{OWN, Row, WC_VARIABLES};

/// The keys that every vendor's section has.
const COMMON: &[Row] = &[
    (
        "endpoint",
        Kind::Endpoint,
        None,
        "A scheme, host and port that replace the vendor's; plain HTTP on loopback only.",
    ),
    (
        "launch_interval",
        Kind::Duration,
        None,
        "The least time between two launches; unset, the vendor's limit.",
    ),
    (
        "request_interval",
        Kind::Duration,
        None,
        "The least time between any two calls; unset, the vendor's limit.",
    ),
    ("request_timeout", Kind::PositiveDuration, Some("30s"), "How long one call may take."),
    ("offers", Kind::Offers, None, "Machine types to try after the ones that Stado declares."),
];

#[derive(Debug, Clone)]
pub struct Setting {
    pub path: String,
    /// The environment variables that override it.
    pub variables: Vec<String>,
    /// The vendor whose section holds it.
    pub(crate) vendor: Option<&'static str>,
    pub(crate) kind: Kind,
    pub(crate) default: Option<&'static str>,
    pub(crate) required: bool,
    /// The path of the setting whose default lapses when this one is set.
    pub(crate) stands_for: Option<String>,
    pub(crate) meaning: &'static str,
    folded_path: String,
}

impl Setting {
    /// The words that it may be, if it is one of a few.
    pub fn choices(&self) -> &'static [&'static str] {
        if let Kind::Choice(choices) = self.kind { choices } else { &[] }
    }

    /// Whether its variable takes the place of the file's value, and does not add to it.
    pub fn is_replaced_by_variable(&self) -> bool {
        self.kind != Kind::Additions
    }
}

/// The settings of a build, found by any spelling of their paths.
#[derive(Debug)]
pub struct Catalog<'a> {
    pub(crate) registry: &'a Registry,
    pub(crate) settings: Vec<Setting>,
}

impl<'a> Catalog<'a> {
    pub fn new(registry: &'a Registry) -> Self {
        let vendors = registry.descriptors().flat_map(vendor_settings);
        Self { registry, settings: OWN.iter().map(own_setting).chain(vendors).collect() }
    }

    /// The setting that `typed` names, or why there is none and what was probably meant.
    pub fn find(&self, typed: &str) -> Result<&Setting, String> {
        self.get(typed).ok_or_else(|| self.explain_unknown(typed))
    }

    pub(crate) fn get(&self, typed: &str) -> Option<&Setting> {
        let folded = self.fold(typed);
        self.settings.iter().find(|setting| setting.folded_path == folded)
    }

    /// The form that all spellings of a path share, provider aliases included.
    pub(crate) fn fold(&self, typed: &str) -> String {
        let (section, rest) = typed.split_at(typed.find('.').unwrap_or(typed.len()));
        fold(self.registry.find(section).unwrap_or(section)) + &fold(rest)
    }

    /// The settings inside the section `typed`.
    pub(crate) fn section(&self, typed: &str) -> impl Iterator<Item = &Setting> {
        let start = self.fold(typed) + ".";
        self.settings.iter().filter(move |setting| setting.folded_path.starts_with(&start))
    }

    /// Whether `typed` is in the section of a provider that this build lacks.
    pub(crate) fn is_left_out(&self, typed: &str) -> bool {
        let provider = self.registry.find(section_of(typed));
        self.registry.left_out().any(|id| Some(id) == provider)
    }

    fn explain_unknown(&self, typed: &str) -> String {
        if fold(typed) == VERSION_KEY {
            return format!("`{typed}` is the file's format, which Stado sets, and not a setting");
        }
        let section = section_of(typed);
        let folded_key = fold(typed.rsplit('.').next().unwrap_or(typed));
        match self.registry.descriptor(section) {
            Err(refusal @ Refusal::LeftOut(_)) => return refusal.to_string(),
            Ok(vendor) if vendor.credential_fields.iter().any(|f| fold(f) == folded_key) => {
                return format!(
                    "`{typed}` is a credential, and the profile holds none; store it with `stado \
                     credentials item put --role {} --type api-key`",
                    vendor.credential_role()
                );
            }
            _ => {}
        }
        let siblings: Vec<_> = self.section(section).map(|setting| setting.path.as_str()).collect();
        let hint = match self.meant(typed, &folded_key) {
            Some(setting) => format!(" (did you mean `{}`?)", setting.path),
            None if siblings.is_empty() => " (`stado config show` lists them)".to_owned(),
            None => format!(" (its section has {})", siblings.join(", ")),
        };
        format!("`{typed}` is not a setting{hint}")
    }

    /// The setting with a near path, or the one with this key in another section.
    fn meant(&self, typed: &str, folded_key: &str) -> Option<&Setting> {
        let paths = self.settings.iter().map(|setting| setting.folded_path.as_str());
        match text::nearest(&self.fold(typed), paths) {
            Some(path) => self.settings.iter().find(|setting| setting.folded_path == path),
            None => {
                self.settings.iter().find(|s| s.folded_path.rsplit('.').next() == Some(folded_key))
            }
        }
    }
}

/// A key without its letter case and word separators: `idleTimeout` is `idle_timeout`.
pub fn fold(key: &str) -> String {
    let letters = key.chars().filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-'));
    letters.map(|c| c.to_ascii_lowercase()).collect()
}

fn section_of(path: &str) -> &str {
    path.split('.').next().unwrap_or(path)
}

fn own_setting(&(path, kind, default, meaning): &Row) -> Setting {
    let wc_variable = WC_VARIABLES.iter().filter(|row| row.0 == path).map(|row| row.1.to_owned());
    let variable = format!("STADO_{}", path.to_uppercase().replace('.', "_"));
    Setting {
        path: path.to_owned(),
        variables: wc_variable.chain([variable]).collect(),
        vendor: None,
        kind,
        default,
        required: false,
        stands_for: None,
        meaning,
        folded_path: fold(path),
    }
}

fn vendor_settings(vendor: &'static Descriptor) -> impl Iterator<Item = Setting> {
    let path = |key| format!("{}.{key}", vendor.id);
    let optional = move |key, kind, meaning| Setting {
        path: path(key),
        variables: vec![vendor.env_var(key)],
        vendor: Some(vendor.id),
        kind,
        default: None,
        required: false,
        stands_for: None,
        meaning,
        folded_path: fold(&path(key)),
    };
    let own = vendor.settings.iter().map(move |own| Setting {
        default: own.default,
        required: own.required,
        stands_for: own.stands_for.map(path),
        ..optional(own.key, own.kind.into(), own.meaning)
    });
    let identity = vendor.platform_identity.map(|_| {
        let meaning =
            "The metadata service, for this host's identity and Spot notices; unset, the cloud's.";
        optional("identity_endpoint", Kind::IdentityEndpoint, meaning)
    });
    let common = COMMON.iter().map(move |&(key, kind, default, meaning)| Setting {
        default,
        ..optional(key, kind, meaning)
    });
    own.chain(identity).chain(common)
}
