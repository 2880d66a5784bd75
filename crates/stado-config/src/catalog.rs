//! The list of all settings, and the lookup of one by any spelling of its path.

use stado_core::Descriptor;
use stado_core::registry::{Refusal, Registry};
use stado_core::text::nearest;

use crate::Problem;
use crate::declare::Declaration;
use crate::sections::{STADO_SETTINGS, VendorCommon, VendorIdentity};
use crate::text::normalize;
use crate::value_type::ValueType;

/// The key of the file's format version, which is not a setting.
pub(crate) const VERSION_KEY: &str = "version";

#[derive(Debug, Clone)]
pub struct Setting {
    pub path: String,
    /// The environment variables that override it.
    pub variables: Vec<String>,
    pub(crate) declared: Declaration,
    /// The id of the vendor whose section contains it.
    pub(crate) vendor: Option<&'static str>,
    pub(crate) required: bool,
    normalized_path: String,
}

impl Setting {
    /// The allowed values, or none if the setting is not a choice.
    pub fn choices(&self) -> &'static [&'static str] {
        if let ValueType::Choice(choices) = self.declared.value_type { choices } else { &[] }
    }

    /// Whether its variable replaces the file's value, as opposed to adding to it.
    pub fn is_replaced_by_variable(&self) -> bool {
        self.declared.value_type != ValueType::AdditiveList
    }

    fn new(declared: Declaration, vendor: Option<&Descriptor>) -> Self {
        let key = declared.key;
        let (path, variable) = match vendor {
            Some(vendor) => (format!("{}.{key}", vendor.id), vendor.env_var(key)),
            None => (key.to_owned(), format!("STADO_{}", key.to_uppercase().replace('.', "_"))),
        };
        Self {
            normalized_path: normalize(&path),
            path,
            variables: declared.variables.iter().map(|&v| v.to_owned()).chain([variable]).collect(),
            declared,
            vendor: vendor.map(|vendor| vendor.id),
            required: false,
        }
    }
}

/// The settings of a build: Stado's own, then each vendor's.
#[derive(Debug)]
pub struct Catalog<'a> {
    pub(crate) registry: &'a Registry,
    pub(crate) settings: Vec<Setting>,
}

impl<'a> Catalog<'a> {
    pub fn new(registry: &'a Registry) -> Self {
        let stado = STADO_SETTINGS.into_iter().flatten().map(|&row| Setting::new(row, None));
        let vendors = registry.descriptors().flat_map(vendor_settings);
        Self { registry, settings: stado.chain(vendors).collect() }
    }

    /// Finds the setting called `name`. The error suggests what was probably meant.
    pub fn find(&self, name: &str) -> Result<&Setting, Problem> {
        self.get(name).ok_or_else(|| self.explain_unknown(name))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Setting> {
        let normalized = self.normalize(name);
        self.settings.iter().find(|setting| setting.normalized_path == normalized)
    }

    /// The form that all spellings of a path share, provider aliases included.
    pub(crate) fn normalize(&self, name: &str) -> String {
        let (section, rest) = name.split_at(section_of(name).len());
        normalize(self.registry.find(section).unwrap_or(section)) + &normalize(rest)
    }

    /// The settings inside the section `name`.
    pub(crate) fn section(&self, name: &str) -> impl Iterator<Item = &Setting> {
        let prefix = self.normalize(name) + ".";
        self.settings.iter().filter(move |setting| setting.normalized_path.starts_with(&prefix))
    }

    /// Whether `name` is in the section of a provider that this build lacks.
    pub(crate) fn is_left_out(&self, name: &str) -> bool {
        let provider = self.registry.find(section_of(name));
        self.registry.left_out().any(|id| Some(id) == provider)
    }

    fn explain_unknown(&self, name: &str) -> Problem {
        if normalize(name) == VERSION_KEY {
            return Problem::VersionAsSetting(name.to_owned());
        }
        let section = section_of(name);
        let key = normalize(key_of(name));
        match self.registry.descriptor(section) {
            Err(refusal @ Refusal::LeftOut(_)) => return refusal.into(),
            Ok(vendor) if vendor.credential_fields.iter().any(|field| normalize(field) == key) => {
                let role = vendor.credential_role();
                return Problem::CredentialAsSetting { name: name.to_owned(), role };
            }
            _ => {}
        }
        // Suggest a similar path, or else the same key in another section.
        let paths = || self.settings.iter().map(|setting| setting.normalized_path.as_str());
        let similar = nearest(&self.normalize(name), paths());
        let similar = similar.or_else(|| paths().find(|path| key_of(path) == key));
        let siblings: Vec<_> = self.section(section).map(|setting| setting.path.as_str()).collect();
        let hint = match self.settings.iter().find(|s| Some(&*s.normalized_path) == similar) {
            Some(setting) => format!("did you mean `{}`?", setting.path),
            None if siblings.is_empty() => "`stado config show` lists them".to_owned(),
            None => format!("its section has {}", siblings.join(", ")),
        };
        Problem::UnknownSetting { name: name.to_owned(), hint }
    }
}

fn section_of(path: &str) -> &str {
    path.split('.').next().unwrap_or(path)
}

fn key_of(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

fn vendor_settings(vendor: &'static Descriptor) -> impl Iterator<Item = Setting> {
    let specific = vendor.settings.iter().map(|setting| {
        let declared = Declaration {
            key: setting.key,
            value_type: setting.kind.into(),
            default: setting.default,
            variables: &[],
            description: setting.meaning,
        };
        Setting { required: setting.required, ..Setting::new(declared, Some(vendor)) }
    });
    let identity = VendorIdentity::SETTINGS.iter().filter(|_| vendor.platform_identity.is_some());
    let common = identity.chain(VendorCommon::SETTINGS);
    specific.chain(common.map(|&declared| Setting::new(declared, Some(vendor))))
}
