//! The adapter's settings and their validation.

use stado_core::prelude::*;

use crate::descriptor;

pub(crate) const DEFAULT_REGION: &str = "us-central1";
pub(crate) const DEFAULT_IMAGE: &str = "common-cu129-ubuntu-2404-nvidia-580";
pub(crate) const DEFAULT_DATASET: &str = "billing_export";

/// The settings of the Google Cloud adapter.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default = "Config::blank")]
#[non_exhaustive]
pub struct Config {
    /// The id of the project to rent in.
    pub project: String,
    /// The regions to rent in, in order of preference; `us-central1` if empty. Machines of all
    /// regions are listed.
    pub regions: Vec<String>,
    /// The path of the image or family to boot, or the name of a Deep Learning VM family.
    pub image: Option<String>,
    /// The name that the subnet has in each region, or its path. Without one, machines join the
    /// network `default`.
    pub subnetwork: Option<String>,
    /// The address of the machines' service account. Without one they have no identity.
    pub service_account: Option<String>,
    /// The BigQuery dataset of the billing export; `billing_export` if unset.
    pub billing_dataset: Option<String>,
    /// The export's table, perhaps after its project and dataset. Without one, the standard
    /// export of the project's billing account is read.
    pub billing_table: Option<String>,
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// Takes the required settings, and uses defaults for the others.
    pub fn new(project: impl Into<String>) -> Self {
        Self {
            project: project.into(),
            regions: vec![DEFAULT_REGION.to_owned()],
            image: None,
            subnetwork: None,
            service_account: None,
            billing_dataset: None,
            billing_table: None,
            common: CommonSettings::default(),
        }
    }

    /// The defaults for serde. Validation rejects a required setting that stays blank.
    fn blank() -> Self {
        Self::new("")
    }

    /// Normalises the settings. The error names a missing or invalid one.
    pub(crate) fn validated(self) -> Result<Self> {
        let project = descriptor().required("project", &self.project)?.to_lowercase();
        // An older project's id starts with its domain and a colon.
        if !is_name(&project, "-.:") {
            return Err(invalid_setting(
                "project",
                &project,
                "write the project's id, not its name",
            ));
        }
        let mut regions = Vec::new();
        for region in &self.regions {
            let region = descriptor().host_label("regions", region)?;
            if !regions.contains(&region) {
                regions.push(region);
            }
        }
        if regions.is_empty() {
            regions.push(DEFAULT_REGION.to_owned());
        }
        Ok(Self {
            project,
            regions,
            image: non_blank(self.image),
            subnetwork: non_blank(self.subnetwork),
            service_account: non_blank(self.service_account),
            billing_dataset: non_blank(self.billing_dataset),
            billing_table: non_blank(self.billing_table),
            common: self.common,
        })
    }
}

/// Whether `text` starts with a letter or digit, and has only those and `marks`.
pub(crate) fn is_name(text: &str, marks: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

pub(crate) fn invalid_setting(key: &str, value: &str, fix: &str) -> Error {
    descriptor().invalid_config(format!("gcp.{key} is `{}`; {fix}", value.escape_debug()))
}
