//! `stado capabilities`: what this build can do with each provider.

use serde::Serialize;
use stado_config::Catalog;
use stado_core::descriptor::{Boots, Ceiling};
use stado_core::registry::{LOCAL, Refusal};
use stado_core::{Descriptor, text};

use self::Support::{External, Implemented, Partial, Unsupported};
use stado_model::Service;
use stado_protocol::ApiError;
use stado_store::Objects;

use crate::{Operator, Result};

#[derive(Debug, Serialize)]
pub struct Capabilities {
    pub capabilities: Vec<Capability>,
    pub active: ActiveSelections,
}

#[derive(Debug, Serialize)]
pub struct Capability {
    pub id: &'static str,
    pub summary: &'static str,
    pub providers: Vec<ProviderSupport>,
}

#[derive(Debug, Serialize)]
pub struct ProviderSupport {
    pub provider: &'static str,
    pub support: Support,
    pub note: String,
    /// Whether the profile selects it.
    pub active: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Support {
    Implemented,
    Partial,
    /// It is possible, but is done outside Stado.
    External,
    Unsupported,
}

#[derive(Debug, Serialize)]
pub struct ActiveSelections {
    /// In order of preference, without the fenced ones.
    pub providers: Vec<&'static str>,
    pub providers_disabled: Vec<&'static str>,
    pub storage_backend: String,
    pub credential_store: String,
}

struct Family {
    id: &'static str,
    summary: &'static str,
    source: Source,
}

enum Source {
    /// The support of `local`, and a function that gives a vendor's.
    Providers((Support, &'static str), fn(&Descriptor) -> (Support, String)),
    /// The choices of this setting.
    Setting(&'static str),
}

const STORAGE: &str = "storage.backend";
const CREDENTIALS: &str = "credentials.store";

const FAMILIES: [Family; 9] = [
    Family {
        id: "compute",
        summary: "Renting and releasing machines",
        source: Source::Providers((External, "attaches hosts that you already have"), compute),
    },
    Family {
        id: "workload-execution",
        summary: "Running jobs",
        source: Source::Providers((Implemented, "on this host and registered ones"), execution),
    },
    Family {
        id: "object-storage",
        summary: "Keeping working folders, logs, outputs and the quota overlay",
        source: Source::Setting(STORAGE),
    },
    Family {
        id: "quota-capacity",
        summary: "Knowing how many machines may run",
        source: Source::Providers((Implemented, "live CPU load, memory, disk and VRAM"), quota),
    },
    Family {
        id: "billing",
        summary: "Reading the vendor's own figures on money",
        source: Source::Providers((Unsupported, "has no bill"), billing),
    },
    Family {
        id: "inventory",
        summary: "Listing what an account holds",
        source: Source::Providers((Implemented, "the registered hosts"), inventory),
    },
    Family {
        id: "observability",
        summary: "Following jobs and machines",
        source: Source::Providers((Implemented, "job logs and agents' capacity"), observability),
    },
    Family { id: "secrets", summary: "Keeping credentials", source: Source::Setting(CREDENTIALS) },
    Family {
        id: "marketplace",
        summary: "Offering your own idle GPU for rent",
        source: Source::Providers((Unsupported, "is no marketplace"), marketplace),
    },
];

impl Operator {
    /// One family, or all. This reads no store and calls no vendor.
    pub fn capabilities(&self, only: Option<&str>) -> Result<Capabilities> {
        let only = only.map(find_family).transpose()?;
        let families = FAMILIES.iter().filter(|family| only.is_none_or(|id| id == family.id));
        let capabilities = families.map(|Family { id, summary, source }| {
            let providers = match *source {
                Source::Providers(local, support_of) => self.provider_support(local, support_of),
                Source::Setting(path) => self.choice_support(path),
            };
            Capability { id, summary, providers }
        });
        let selection = &self.profile.selection;
        let value = |path| self.profile.values.get(path).cloned().unwrap_or_default();
        let active = ActiveSelections {
            providers: selection.active().collect(),
            providers_disabled: selection.disabled.clone(),
            storage_backend: value(STORAGE),
            credential_store: value(CREDENTIALS),
        };
        Ok(Capabilities { capabilities: capabilities.collect(), active })
    }

    fn provider_support(
        &self,
        (support, note): (Support, &str),
        support_of: fn(&Descriptor) -> (Support, String),
    ) -> Vec<ProviderSupport> {
        let vendors = self.registry.descriptors().map(|vendor| (vendor.id, support_of(vendor)));
        let left_out = (self.registry.left_out())
            .map(|id| (id, (Unsupported, Refusal::LeftOut(id.to_owned()).to_string())));
        let all = [(LOCAL, (support, note.to_owned()))].into_iter().chain(vendors).chain(left_out);
        let row = |(provider, (support, note))| {
            let active = self.profile.selection.check(provider).is_ok();
            ProviderSupport { provider, support, note, active }
        };
        all.map(row).collect()
    }

    fn choice_support(&self, path: &str) -> Vec<ProviderSupport> {
        let choices = Catalog::new(&self.registry).find(path).map(|setting| setting.choices());
        let row = |&provider| {
            let service =
                Service::ALL.into_iter().find(|it| path == STORAGE && it.as_str() == provider);
            let (support, note) = match service.and_then(Objects::feature_missing_for) {
                Some(feature) => {
                    (Unsupported, format!("not in this build; enable the feature {feature}"))
                }
                None => (Implemented, format!("selected by {path}")),
            };
            let active = self.profile.values.get(path).is_some_and(|value| value == provider);
            ProviderSupport { provider, support, note, active }
        };
        choices.unwrap_or_default().iter().map(row).collect()
    }
}

/// Finds a family by its id, or by words of its id, such as `storage` or `quota and capacity`.
fn find_family(typed: &str) -> Result<&'static str> {
    let lower = typed.to_lowercase();
    let words = lower.split(['-', '_', ' ']).filter(|word| !["", "and"].contains(word));
    let ids = || FAMILIES.iter().map(|family| family.id);
    let is_meant = |id: &&str| words.clone().all(|word| id.split('-').any(|part| part == word));
    ids().find(is_meant).filter(|_| words.clone().next().is_some()).ok_or_else(|| {
        ApiError::refused(format!(
            "`{typed}` is not a family of capabilities{}; the families are {}",
            text::suggestion(typed, ids()),
            Vec::from_iter(ids()).join(", ")
        ))
    })
}

fn checked(support: Support, what: &str, vendor: &Descriptor) -> (Support, String) {
    (support, format!("{what}; checked against {}", vendor.checked_against))
}

fn rents_nothing() -> (Support, String) {
    (Unsupported, "rents no machines".to_owned())
}

fn compute(vendor: &Descriptor) -> (Support, String) {
    match vendor.boots {
        _ if vendor.sells => rents_nothing(),
        Boots::Never => checked(Partial, "lists, reads and releases, but never rents", vendor),
        _ if vendor.spot => checked(Implemented, "on demand and Spot", vendor),
        _ => checked(Implemented, "on demand", vendor),
    }
}

fn execution(vendor: &Descriptor) -> (Support, String) {
    match vendor.boots {
        _ if vendor.sells => rents_nothing(),
        Boots::Never => (Unsupported, "its API takes no startup script".to_owned()),
        Boots::Container => {
            (Implemented, "in a container, of the job's image if it names one".into())
        }
        _ => (Implemented, "on the machine".to_owned()),
    }
}

fn quota(vendor: &Descriptor) -> (Support, String) {
    let (support, note) = match vendor.ceiling {
        _ if vendor.boots == Boots::Never => return rents_nothing(),
        Ceiling::Limits => (Implemented, "the vendor's live limit, which you may lower"),
        Ceiling::OverlayBesideLimits => (Implemented, "declared, beside the vendor's live limit"),
        _ => (Partial, "declared; no limit is read from the vendor"),
    };
    let requests = if vendor.quota_requests { "; takes requests for more" } else { "" };
    (support, format!("{note}{requests}"))
}

fn billing(vendor: &Descriptor) -> (Support, String) {
    match vendor.billing {
        Some(figures) => (Implemented, figures.to_owned()),
        None if vendor.sells => (Partial, "earnings, in `stado market`".to_owned()),
        None => (External, "in the vendor's console".to_owned()),
    }
}

fn inventory(vendor: &Descriptor) -> (Support, String) {
    match vendor.assets {
        _ if vendor.sells => rents_nothing(),
        Some(assets) => (Implemented, format!("agent machines, and {assets}")),
        None if vendor.boots == Boots::Never => (Implemented, "every machine".to_owned()),
        None => (Implemented, "agent machines".to_owned()),
    }
}

fn observability(vendor: &Descriptor) -> (Support, String) {
    match vendor.boots {
        _ if vendor.sells => (Partial, "the listing and its rentals".to_owned()),
        Boots::Never => (Partial, "machines' states".to_owned()),
        _ => (Implemented, "job logs, agents' capacity and machines' states".to_owned()),
    }
}

fn marketplace(vendor: &Descriptor) -> (Support, String) {
    if vendor.sells {
        checked(Implemented, "lists, unlists and reads earnings", vendor)
    } else {
        (Unsupported, "is no marketplace for your machines".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use stado_config::{Environment, Home, Profile};
    use stado_core::registry::Registry;

    use super::*;

    #[test]
    fn a_provider_that_the_build_lacks_is_unsupported_and_refused_with_its_feature() {
        let (mut registry, home) = (Registry::default(), Home::at("/nonexistent".into()));
        registry.add_left_out("acme", &[]);
        let environment = Environment::from_iter([("WC_PROVIDERS", "acme")]);
        let profile = Profile::load(&home, &environment, &registry).unwrap();
        let operator = Operator::new(home, profile, registry.into());
        let catalog = operator.capabilities(Some("compute")).unwrap();
        let row = catalog.capabilities[0].providers.last().unwrap();
        assert_eq!((row.provider, row.support), ("acme", Unsupported));
        assert!(row.note.ends_with("with the cargo feature `acme`"), "{}", row.note);
        assert_eq!(operator.job_provider("acme").unwrap_err().message, row.note);
    }
}
