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

const STORAGE: &str = "storage.backend";
const CREDENTIALS: &str = "credentials.store";

impl Operator {
    /// One family, or all. This reads no store and calls no vendor.
    pub fn capabilities(&self, only: Option<&str>) -> Result<Capabilities> {
        let family = |id, summary, providers| Capability { id, summary, providers };
        let storage = "Keeping working folders, logs, outputs and the quota overlay";
        let mut capabilities = vec![
            family("compute", "Renting and releasing machines", self.support(compute)),
            family("workload-execution", "Running jobs", self.support(execution)),
            family("object-storage", storage, self.choice_support(STORAGE)),
            family("quota-capacity", "Knowing how many machines may run", self.support(quota)),
            family("billing", "Reading the vendor's own figures on money", self.support(billing)),
            family("inventory", "Listing what an account contains", self.support(inventory)),
            family("observability", "Following jobs and machines", self.support(observability)),
            family("secrets", "Keeping credentials", self.choice_support(CREDENTIALS)),
            family("marketplace", "Offering your own idle GPU for rent", self.support(marketplace)),
        ];
        if let Some(typed) = only {
            let id = find_family(typed, &Vec::from_iter(capabilities.iter().map(|it| it.id)))?;
            capabilities.retain(|family| family.id == id);
        }
        let selection = &self.profile.selection;
        let value = |path| self.profile.values.get(path).cloned().unwrap_or_default();
        let active = ActiveSelections {
            providers: selection.active().collect(),
            providers_disabled: selection.disabled.clone(),
            storage_backend: value(STORAGE),
            credential_store: value(CREDENTIALS),
        };
        Ok(Capabilities { capabilities, active })
    }

    /// `support_of` is given None for `local`.
    fn support(&self, support_of: fn(Option<&Descriptor>) -> Verdict) -> Vec<ProviderSupport> {
        let vendors = self.registry.descriptors().map(|it| (it.id, support_of(Some(it))));
        let left_out = (self.registry.left_out())
            .map(|id| (id, (Unsupported, Refusal::LeftOut(id.to_owned()).to_string())));
        let all = [(LOCAL, support_of(None))].into_iter().chain(vendors).chain(left_out);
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
fn find_family(typed: &str, ids: &[&'static str]) -> Result<&'static str> {
    let lower = typed.to_lowercase();
    let words = lower.split(['-', '_', ' ']).filter(|word| !["", "and"].contains(word));
    let is_meant = |id: &&str| words.clone().all(|word| id.split('-').any(|part| part == word));
    ids.iter().copied().find(is_meant).filter(|_| words.clone().next().is_some()).ok_or_else(|| {
        ApiError::refused(format!(
            "`{typed}` is not a family of capabilities{}; the families are {}",
            text::suggestion(typed, ids.iter().copied()),
            ids.join(", ")
        ))
    })
}

/// A level of support, and a note on it.
type Verdict = (Support, String);

fn checked(support: Support, what: &str, vendor: &Descriptor) -> Verdict {
    (support, format!("{what}; checked against {}", vendor.checked_against))
}

const RENTS_NOTHING: &str = "rents no machines";

fn compute(vendor: Option<&Descriptor>) -> Verdict {
    match vendor {
        None => (External, "attaches hosts that you already have".into()),
        Some(it) if it.sells => (Unsupported, RENTS_NOTHING.into()),
        Some(it) if it.boots == Boots::Never => {
            checked(Partial, "lists, reads and releases, but never rents", it)
        }
        Some(it) if it.spot => checked(Implemented, "on demand and Spot", it),
        Some(it) => checked(Implemented, "on demand", it),
    }
}

fn execution(vendor: Option<&Descriptor>) -> Verdict {
    let Some(vendor) = vendor else {
        return (Implemented, "on this host and registered ones".into());
    };
    let (support, note) = match vendor.boots {
        _ if vendor.sells => (Unsupported, RENTS_NOTHING),
        Boots::Never => (Unsupported, "its API takes no startup script"),
        Boots::Container => (Implemented, "in a container, of the job's image if it names one"),
        _ => (Implemented, "on the machine"),
    };
    (support, note.into())
}

fn quota(vendor: Option<&Descriptor>) -> Verdict {
    let (support, note) = match vendor.map(|vendor| (vendor.boots, vendor.ceiling)) {
        None => (Implemented, "live CPU load, memory, disk and VRAM"),
        Some((Boots::Never, _)) => return (Unsupported, RENTS_NOTHING.into()),
        Some((_, Ceiling::Limits)) => (Implemented, "the vendor's live limit, which you may lower"),
        Some((_, Ceiling::OverlayBesideLimits)) => {
            (Implemented, "declared, beside the vendor's live limit")
        }
        Some(_) => (Partial, "declared; no limit is read from the vendor"),
    };
    let requests =
        vendor.filter(|it| it.quota_requests).map_or("", |_| "; takes requests for more");
    (support, format!("{note}{requests}"))
}

fn billing(vendor: Option<&Descriptor>) -> Verdict {
    match vendor {
        None => (Unsupported, "has no bill".into()),
        Some(&Descriptor { billing: Some(figures), .. }) => (Implemented, figures.into()),
        Some(it) if it.sells => (Partial, "earnings, in `stado market`".into()),
        Some(_) => (External, "in the vendor's console".into()),
    }
}

fn inventory(vendor: Option<&Descriptor>) -> Verdict {
    let Some(vendor) = vendor else { return (Implemented, "the registered hosts".into()) };
    match vendor.assets {
        _ if vendor.sells => (Unsupported, RENTS_NOTHING.into()),
        Some(assets) => (Implemented, format!("agent machines, and {assets}")),
        None if vendor.boots == Boots::Never => (Implemented, "every machine".into()),
        None => (Implemented, "agent machines".into()),
    }
}

fn observability(vendor: Option<&Descriptor>) -> Verdict {
    match vendor {
        None => (Implemented, "job logs and agents' capacity".into()),
        Some(it) if it.sells => (Partial, "the listing and its rentals".into()),
        Some(it) if it.boots == Boots::Never => (Partial, "machines' states".into()),
        Some(_) => (Implemented, "job logs, agents' capacity and machines' states".into()),
    }
}

fn marketplace(vendor: Option<&Descriptor>) -> Verdict {
    match vendor {
        None => (Unsupported, "is no marketplace".into()),
        Some(it) if it.sells => checked(Implemented, "lists, unlists and reads earnings", it),
        Some(_) => (Unsupported, "is no marketplace for your machines".into()),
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
