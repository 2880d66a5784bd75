//! The adapter's settings and their validation.

use serde::Serialize;
use stado_core::parse_duration;
use stado_core::prelude::*;

use crate::descriptor;

/// Salad guarantees only CUDA 12.0, and a CUDA image does not start on an older driver.
const IMAGE: &str = "nvidia/cuda:12.0.1-runtime-ubuntu22.04";
/// Blackwell cards need CUDA 12.8, so their hosts have it.
const BLACKWELL_IMAGE: &str = "nvidia/cuda:12.8.1-runtime-ubuntu22.04";
pub(crate) const VCPU_PRICE: Money = Money::micros(5000);
pub(crate) const MEMORY_PRICE: Money = Money::micros(1000);

/// The settings of the SaladCloud adapter.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The organization, by the name in its URL.
    pub organization: String,
    /// The project, by the name in its URL. It is lowercased.
    pub project: String,
    /// What a GPU class costs, and how readily a node is preempted.
    pub priority: Priority,
    /// The ISO codes of the countries that a node may be placed in; empty for all.
    pub country_codes: Vec<String>,
    /// The image of a launch that names none. A Blackwell card gets CUDA 12.8 instead of the
    /// default.
    pub image: String,
    /// The vCPUs of a node with a GPU.
    pub cpus: u32,
    /// The memory of a node with a GPU: a profile's `memory_gb` or `memory_mb`.
    pub memory: Size,
    /// A node's disk, unless its launch asks for more: a profile's `storage_gb`.
    pub storage: Size,
    /// What a vCPU costs an hour on a node without a GPU.
    pub vcpu_price: Money,
    /// What a GiB of memory costs an hour on a node without a GPU.
    pub memory_price: Money,
    /// How long a node may wait for a machine before it reads as out of stock.
    pub allocation_timeout: Duration,
    /// The time between two pings on a WebSocket. The gateway cuts one that idles for 100 seconds.
    #[doc(hidden)]
    pub ping_interval: Duration,
    /// The settings common to all vendors.
    pub common: CommonSettings,
}

/// A container group's priority on its machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Priority {
    /// Never displaced by another workload, though its machine can still go offline.
    High,
    /// Displaced by high.
    Medium,
    /// Displaced by medium and high.
    Low,
    /// The cheapest, and displaced by all others.
    Batch,
}

pub(crate) fn settings() -> Vec<Setting> {
    use SettingKind::{Choice, Count, Dollars, List};
    let scoping = |key, meaning| Setting::required(key, meaning).scoping();
    let of = |kind, key, meaning| Setting::optional(key, meaning).of_kind(kind);
    vec![
        scoping("organization", "The organization, by the name in its URL."),
        scoping("project", "The project, by the name in its URL; it is lowercased.")
            .proposing("default"),
        of(
            Choice(&["high", "medium", "low", "batch"]),
            "priority",
            "Selects a GPU class's price, and how readily a node is preempted.",
        )
        .with_default("low"),
        of(List, "country_codes", "The ISO codes of the countries to rent in; unset, all."),
        Setting::optional(
            "image",
            "The container image of a job that names none: one with sshd, curl and websocat, or \
             one based on Debian or Ubuntu. An RTX 50 card gets CUDA 12.8 in place of the default.",
        )
        .with_default(IMAGE)
        .proposing("pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime"),
        of(Count, "cpus", "The vCPUs of a node with a GPU.").with_default("4"),
        of(Count, "vcpus", "Another way to write `salad.cpus`.").standing_for("cpus"),
        of(Count, "memory_gb", "The memory of a node with a GPU, in GiB.").with_default("16"),
        of(Count, "memory_mb", "Another way to write `salad.memory_gb`, in MiB.")
            .standing_for("memory_gb"),
        of(Count, "storage_gb", "A node's disk in GiB, unless its job asks for more.")
            .with_default("50"),
        of(Dollars, "vcpu_price", "What a vCPU costs an hour on a node without a GPU.")
            .with_default("0.005"),
        of(Dollars, "memory_price", "What a GiB of memory costs an hour on a node without a GPU.")
            .with_default("0.001"),
        of(
            SettingKind::Duration,
            "allocation_timeout",
            "How long a node may wait for a machine before its type counts as out of stock.",
        )
        .with_default("10m"),
    ]
}

/// The profile's section, before validation.
#[derive(Deserialize)]
struct RawConfig {
    organization: Option<String>,
    project: Option<String>,
    priority: Option<Priority>,
    country_codes: Option<Vec<String>>,
    image: Option<String>,
    cpus: Option<u32>,
    vcpus: Option<u32>,
    memory_gb: Option<u64>,
    memory_mb: Option<u64>,
    storage_gb: Option<u64>,
    vcpu_price: Option<f64>,
    memory_price: Option<f64>,
    allocation_timeout: Option<String>,
}

impl Config {
    /// Takes the required settings, and uses defaults for the others.
    pub fn new(organization: impl Into<String>, project: impl Into<String>) -> Self {
        Self {
            organization: organization.into(),
            project: project.into(),
            priority: Priority::Low,
            country_codes: Vec::new(),
            image: IMAGE.to_owned(),
            cpus: 4,
            memory: Size::gib(16),
            storage: Size::gib(50),
            vcpu_price: VCPU_PRICE,
            memory_price: MEMORY_PRICE,
            allocation_timeout: Duration::from_mins(10),
            ping_interval: Duration::from_secs(20),
            common: CommonSettings::default(),
        }
    }

    /// The defaults, with the organization and the project that `SALAD_ORGANIZATION` and
    /// `SALAD_PROJECT` name. [`Salad::new`](crate::Salad::new) refuses it if either is unset.
    pub fn from_env() -> Self {
        let variable = |key| std::env::var(descriptor().env_var(key)).unwrap_or_default();
        Self::new(variable("organization"), variable("project"))
    }

    pub(crate) fn read(settings: &ProviderSettings) -> Result<Self, SettingError> {
        let raw: RawConfig = settings.parse(descriptor())?;
        let default = Self::new("", "");
        let cpus = merge_spellings(("salad.cpus", raw.cpus), ("salad.vcpus", raw.vcpus))?;
        let memory = merge_spellings(
            ("salad.memory_gb", raw.memory_gb.map(Size::gib)),
            ("salad.memory_mb", raw.memory_mb.map(Size::mib)),
        )?;
        let unparsable = |key: &str, problem| SettingError::new(key, format!("{key}: {problem}"));
        let dollars = |key, amount: Option<f64>, default| {
            let money = amount.map_or(Ok(default), |amount| amount.to_string().parse());
            money.map_err(|problem| unparsable(key, problem))
        };
        let allocation_timeout = (raw.allocation_timeout.as_deref())
            .map_or(Ok(default.allocation_timeout), parse_duration)
            .map_err(|problem| unparsable("salad.allocation_timeout", problem))?;
        Self {
            organization: raw.organization.unwrap_or_default(),
            project: raw.project.unwrap_or_default(),
            priority: raw.priority.unwrap_or(default.priority),
            country_codes: raw.country_codes.unwrap_or_default(),
            image: raw.image.unwrap_or(default.image),
            cpus: cpus.unwrap_or(default.cpus),
            memory: memory.unwrap_or(default.memory),
            storage: raw.storage_gb.map_or(default.storage, Size::gib),
            vcpu_price: dollars("salad.vcpu_price", raw.vcpu_price, default.vcpu_price)?,
            memory_price: dollars("salad.memory_price", raw.memory_price, default.memory_price)?,
            allocation_timeout,
            ping_interval: default.ping_interval,
            common: settings.common.clone(),
        }
        .validated()
    }

    pub(crate) fn validated(mut self) -> Result<Self, SettingError> {
        for (key, name) in
            [("salad.organization", &mut self.organization), ("salad.project", &mut self.project)]
        {
            *name = name.trim().to_lowercase();
            if !name.is_empty() && !is_name(name) {
                let message = format!(
                    "{key}: `{name}` is not a name that Salad gives; copy the one in the portal's \
                     URL, of letters, digits and hyphens"
                );
                return Err(SettingError::new(key, message));
            }
        }
        for code in &mut self.country_codes {
            *code = code.trim().to_lowercase();
            if code.len() != 2 || !code.chars().all(|c| c.is_ascii_lowercase()) || code == "uk" {
                let message = format!(
                    "salad.country_codes: `{code}` is not an ISO country code; write two letters, \
                     such as us, de or gb"
                );
                return Err(SettingError::new("salad.country_codes", message));
            }
        }
        self.image = self.image.trim().to_owned();
        let (key, message) = if self.image.is_empty() {
            ("salad.image", "salad.image is blank; name an image")
        } else if self.cpus == 0 {
            ("salad.cpus", "salad.cpus cannot be zero; write 1 or more")
        } else if self.memory < Size::gib(1) {
            ("salad.memory_mb", "the minimum memory is 1 GiB; set salad.memory_mb to 1024 or more")
        } else if self.storage < Size::gib(1) {
            ("salad.storage_gb", "the minimum storage is 1 GiB; set salad.storage_gb to 1 or more")
        } else if self.ping_interval.is_zero() {
            ("ping_interval", "the ping interval cannot be zero")
        } else {
            return Ok(self);
        };
        Err(SettingError::new(key, message))
    }

    /// The image for a launch of `offer` that names none.
    pub(crate) fn image_for(&self, offer: &Offer) -> &str {
        if self.image == IMAGE && is_blackwell(offer) { BLACKWELL_IMAGE } else { &self.image }
    }
}

/// Whether the GPU is an RTX 5050 to 5090 or an RTX PRO. The RTX 5000 is older.
fn is_blackwell(offer: &Offer) -> bool {
    let mut parts = offer.quota_key().split('-');
    parts.any(|part| part == "pro" || matches!(part.parse(), Ok(5050..=5090)))
}

/// Returns the value of a setting that has two spellings. Fails if they disagree.
fn merge_spellings<T: PartialEq + std::fmt::Display>(
    (key, value): (&'static str, Option<T>),
    (other_key, other): (&'static str, Option<T>),
) -> Result<Option<T>, SettingError> {
    match (value, other) {
        (Some(value), Some(other)) if value != other => {
            let conflict = format!("{key} says {value} and {other_key} says {other}");
            Err(SettingError::new(key, format!("{conflict}; they are one setting, so unset one")))
        }
        (value, other) => Ok(value.or(other)),
    }
}

/// Whether `name` can name an organization, a project or a container group.
pub(crate) fn is_name(name: &str) -> bool {
    (2..=63).contains(&name.len()) && stado_core::names::is_label(name)
}
