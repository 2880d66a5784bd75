//! The quota overlay: how many machines of each accelerator may run concurrently at each vendor.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::descriptor::Ceiling;
use crate::registry::Registry;
use crate::{Accelerator, Descriptor, Invalid, Offer, text};

/// The operator's declared limits. A vendor or accelerator without an entry gets no machine,
/// unless the vendor's own limit is the [ceiling](Ceiling::Limits).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Overlay(BTreeMap<String, BTreeMap<String, Reservation>>);

/// The limit on one accelerator at one vendor, in machines.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Reservation {
    /// What the operator's capacity agreement allows. It may be left out where the vendor's own
    /// limit is the [ceiling](Ceiling::Limits).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<u32>,
    /// How much of that is committed elsewhere.
    pub reserved: u32,
}

impl Reservation {
    /// A `total`, of which `reserved` machines are committed elsewhere.
    pub fn new(total: Option<u32>, reserved: u32) -> Self {
        Self { total, reserved }
    }

    /// Lowers the total to the vendor's own `limit`, if that is known.
    #[must_use]
    pub fn under(self, limit: Option<u32>) -> Self {
        Self { total: self.total.into_iter().chain(limit).min(), ..self }
    }

    /// How many more machines may be launched while `unreleased` are not yet confirmed released. That is
    /// unknown without a total.
    pub fn available(self, unreleased: u32) -> Option<u32> {
        Some(self.total?.saturating_sub(self.reserved).saturating_sub(unreleased))
    }
}

impl Overlay {
    /// Where the overlay is kept in the queue store.
    #[doc(hidden)]
    pub const KEY: &str = "config/quotas.json";

    /// Reads the overlay's JSON. Names may be in any letter case and providers go by any alias.
    pub fn parse(bytes: &[u8], registry: &Registry) -> Result<Self, Invalid> {
        let mut overlay = Self::default();
        let root = text::parse_json(bytes).map_err(|error| Invalid(error.to_string()))?;
        for (name, section) in object(&root, "the file")? {
            let provider = registry.canonical(name).map_err(|error| Invalid(error.to_string()))?;
            let mut entries = BTreeMap::new();
            for (key, entry) in object(section, name)? {
                let place = format!("{name}.{key}");
                let entry = reservation(entry, &place)?;
                let needs_total = |vendor: &Descriptor| vendor.ceiling != Ceiling::Limits;
                if entry.total.is_none() && registry.descriptor(provider).is_ok_and(needs_total) {
                    return Err(Invalid(format!("{place} has no `total`; add one")));
                }
                if entries.insert(key.trim().to_lowercase(), entry).is_some() {
                    return Err(Invalid(format!("{place} is declared twice; keep one")));
                }
            }
            if overlay.0.insert(provider.to_owned(), entries).is_some() {
                return Err(Invalid(format!("{provider} has two sections; keep one")));
            }
        }
        Ok(overlay)
    }

    /// The limit on `quota_key` at `provider`, if one is declared.
    pub fn get(&self, provider: &str, quota_key: &str) -> Option<Reservation> {
        self.0.get(provider)?.get(quota_key).copied()
    }

    /// Declares a limit.
    pub fn set(&mut self, provider: &str, quota_key: &str, reservation: Reservation) {
        self.0.entry(provider.to_owned()).or_default().insert(quota_key.to_owned(), reservation);
    }

    /// Every declared limit, with its provider and quota key.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &str, Reservation)> {
        self.0.iter().flat_map(|(provider, section)| {
            section.iter().map(move |(key, entry)| (provider.as_str(), key.as_str(), *entry))
        })
    }

    /// For a vendor with an [open catalogue](Descriptor::open_catalogue), a placeholder offer for
    /// each GPU that has quota and is not among `declared`.
    #[doc(hidden)]
    pub fn undeclared_offers(&self, vendor: &Descriptor, declared: &[Offer]) -> Vec<Offer> {
        let section = self.0.get(vendor.id).filter(|_| vendor.open_catalogue);
        let keys = section.into_iter().flat_map(BTreeMap::keys);
        let keys = keys.filter(|key| declared.iter().all(|offer| offer.quota_key() != *key));
        keys.filter_map(|key| Some(Offer::gpu(key, 1, Accelerator::from_id(key)?))).collect()
    }

    /// A warning for each key in the vendor's section that none of `offers` has.
    #[doc(hidden)]
    pub fn unknown_keys(&self, vendor: &Descriptor, offers: &[Offer]) -> Vec<String> {
        let known = || offers.iter().map(Offer::quota_key);
        // There an entry is a restriction, so a misspelt one would allow too many machines.
        let effect = match vendor.ceiling {
            Ceiling::Limits => "nothing is rented there until config/quotas.json is corrected",
            _ => "its quota is unused",
        };
        let keys = self.0.get(vendor.id).into_iter().flat_map(BTreeMap::keys);
        let sentence = |key: &String| {
            let hint = text::suggestion(key, known());
            format!("{}: no offer carries {key}{hint}, so {effect}", vendor.id)
        };
        keys.filter(|key| known().all(|it| it != *key)).map(sentence).collect()
    }

    /// Why `vendor` gets no machine at all, if it needs a section and the overlay has none.
    #[doc(hidden)]
    pub fn missing_section(&self, vendor: &Descriptor) -> Option<String> {
        let provider = vendor.id;
        let cause = match vendor.ceiling {
            Ceiling::Limits => return None,
            Ceiling::OverlayBesideLimits => "is limited by declared quota alone",
            Ceiling::Overlay => "has no quota API",
        };
        (!self.0.contains_key(provider)).then(|| {
            format!(
                "{provider}: {cause}, and {} in the queue store declares no {provider} section, so \
                 no {provider} machine is ever dispatched",
                Self::KEY
            )
        })
    }
}

fn object<'a>(value: &'a Value, place: &str) -> Result<&'a Map<String, Value>, Invalid> {
    value.as_object().ok_or_else(|| {
        Invalid(format!(
            "{place} must be a JSON object, as in \
             {{\"<provider>\": {{\"nvidia-a10\": {{\"total\": 4, \"reserved\": 1}}}}}}"
        ))
    })
}

fn reservation(entry: &Value, place: &str) -> Result<Reservation, Invalid> {
    let mut total = None;
    let mut reserved = None;
    for (key, value) in object(entry, place)? {
        let field = match key.to_lowercase().as_str() {
            "total" => &mut total,
            "reserved" => &mut reserved,
            _ => return Err(Invalid(format!("{place} has `{key}`; write `total` or `reserved`"))),
        };
        let digits = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into());
        let count = digits.trim_end_matches(".0").parse().map_err(|_| {
            Invalid(format!("{place}.{key} is {value}; write a whole number of machines"))
        })?;
        if field.replace(count).is_some() {
            return Err(Invalid(format!("{place}.{key} is given twice; keep one")));
        }
    }
    Ok(Reservation { total, reserved: reserved.unwrap_or(0) })
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::*;

    fn parse(json: &str) -> Result<Overlay, Invalid> {
        static VENDORS: LazyLock<[Descriptor; 2]> = LazyLock::new(|| {
            let mut acme = Descriptor::new("acme", "Acme");
            let mut live = Descriptor::new("live", "");
            acme.aliases = &["acme-cloud"];
            live.ceiling = Ceiling::Limits;
            [acme, live]
        });
        let mut registry = Registry::default();
        for vendor in &*VENDORS {
            registry.add(vendor, |_, _| unreachable!("no adapter is built"));
        }
        Overlay::parse(json.as_bytes(), &registry)
    }

    fn of(total: u32, reserved: u32) -> Reservation {
        Reservation { total: Some(total), reserved }
    }

    #[test]
    fn available_never_goes_below_zero() {
        assert_eq!([0, 3, 9].map(|unreleased| of(4, 1).available(unreleased)), [3, 0, 0].map(Some));
        assert_eq!(of(1, 2).available(0), Some(0));
    }

    #[test]
    fn the_overlay_lowers_a_vendors_limit_and_an_unknown_one_is_neither_zero_nor_unlimited() {
        let reserving = parse(r#"{"live": {"x": {"reserved": 1}}}"#).unwrap().get("live", "x");
        let available = |entry: Reservation, limit| entry.under(limit).available(0);
        assert_eq!(
            [Some(8), None].map(|limit| available(reserving.unwrap(), limit)),
            [Some(7), None]
        );
        assert_eq!(
            [Some(8), Some(2), None].map(|limit| available(of(4, 1), limit)),
            [3, 1, 3].map(Some)
        );
    }

    #[test]
    fn aliases_letter_case_and_quoted_numbers_read_like_the_clean_form() {
        let overlay =
            parse(r#"{"Acme-Cloud": {"NVIDIA-A10": {"Total": "4", "reserved": 0.0}}}"#).unwrap();
        assert_eq!(overlay.get("acme", "nvidia-a10"), Some(of(4, 0)));
        assert_eq!(parse(&serde_json::to_string(&overlay).unwrap()), Ok(overlay));
    }

    #[test]
    fn a_doubtful_overlay_is_refused_with_the_place() {
        for (json, expected) in [
            (r#"{"acme": {"x": {"total": -1}}}"#, "acme.x.total is -1"),
            (r#"{"acme": {"x": {"total": 1.5}}}"#, "acme.x.total is 1.5"),
            (r#"{"acme": {"x": {"total": 2, "reserve": 1}}}"#, "acme.x has `reserve`"),
            (r#"{"acme": {"x": {"reserved": 1}}}"#, "acme.x has no `total`"),
            (r#"{"acme": {"x": 4}}"#, "acme.x must be a JSON object"),
            (r#"{"acme": {}, "acme-cloud": {}}"#, "acme has two sections"),
            (r#"{"acne": {}}"#, "did you mean `acme`?"),
        ] {
            let error = parse(json).unwrap_err().to_string();
            assert!(error.contains(expected), "{json}: {error}");
        }
    }
}
