//! The adapter's settings and their validation.

use stado_core::prelude::*;

use crate::descriptor;

/// The one GPU type that is billed by the hour. Costs are counted by the minute.
const HOURLY_TYPE: &str = "RENDER-S";

/// The settings of the Scaleway adapter.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The zone to rent in, such as `fr-par-2`. Only its servers are listed.
    #[serde(default)]
    pub zone: String,
    /// The id of the project to rent in. Only its servers are listed.
    #[serde(default)]
    pub project_id: String,
    /// The label of a marketplace image, or the id of an image in the zone.
    #[serde(default)]
    pub image: String,
    /// The dollars that a euro of Scaleway's prices counts as.
    #[serde(default = "default_rate")]
    pub usd_per_eur: f64,
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

/// An exchange rate that is out of range.
#[derive(Debug, thiserror::Error)]
#[error("scaleway.usd_per_eur is {0}; write the dollars for one euro, such as 1.20")]
pub(crate) struct InvalidRate(f64);

pub(crate) fn default_rate() -> f64 {
    1.20
}

impl Config {
    /// Takes the required settings, and uses defaults for the others.
    pub fn new(
        zone: impl Into<String>,
        project_id: impl Into<String>,
        image: impl Into<String>,
    ) -> Self {
        let zone = zone.into();
        let project_id = project_id.into();
        let image = image.into();
        Self { zone, project_id, image, usd_per_eur: default_rate(), common: Default::default() }
    }

    /// Normalises the settings. Fails if one is blank, out of range or unsupported.
    pub(crate) fn validated(self) -> Result<Self> {
        let vendor = descriptor();
        if self.common.offers.iter().any(|it| it.instance_type.eq_ignore_ascii_case(HOURLY_TYPE)) {
            let problem = format!(
                "{HOURLY_TYPE} is not supported: it is billed by the hour, and its cost would be \
                 undercounted; remove it from scaleway.offers"
            );
            return Err(vendor.invalid_config(problem));
        }
        Ok(Self {
            zone: vendor.host_label("zone", &self.zone)?,
            project_id: vendor.required("project_id", &self.project_id)?,
            image: vendor.required("image", &self.image)?,
            usd_per_eur: self.rate().map_err(|e| vendor.invalid_config(e))?,
            common: self.common,
        })
    }

    /// Validates the exchange rate. One near zero would hide every cost from the budget.
    pub(crate) fn rate(&self) -> Result<f64, InvalidRate> {
        let rate = self.usd_per_eur;
        (0.1..=10.0).contains(&rate).then_some(rate).ok_or(InvalidRate(rate))
    }
}

#[cfg(test)]
mod tests {
    use stado_core::Offer;

    use super::*;

    #[test]
    fn only_a_type_that_is_billed_by_the_hour_is_refused() {
        let adding = |name: &str| {
            let mut config = Config::new("fr-par-2", "project", "image");
            config.common.offers.push(Offer::cpu(name));
            config.validated()
        };
        let error = adding("RENDER-S").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        assert!(error.to_string().contains("remove it from scaleway.offers"), "{error}");
        adding("L4-2-24G").unwrap();
    }
}
