//! All that the tests know of each vendor.

use anyhow::Result;
use conformance::Server;
use stado_core::Descriptor;
use stado_sim::Vendor;

pub struct Dialect {
    pub descriptor: fn() -> &'static Descriptor,
    pub serve: fn(&Vendor) -> Result<Server>,
    /// Its required settings, with values that the dialect accepts.
    pub settings: &'static [(&'static str, &'static str)],
    /// The accelerator that `--vram 24` is sized onto.
    pub accelerator: &'static str,
}

/// The vendor of the tests that are about no vendor in particular.
pub const USUAL: &Dialect = &LAMBDA;

pub const ALL: &[&Dialect] = &[&LAMBDA];

const LAMBDA: Dialect = Dialect {
    descriptor: stado_lambda::descriptor,
    serve: conformance::lambda::serve,
    settings: &[
        ("region", conformance::lambda::REGION),
        ("ssh_key_name", conformance::lambda::SSH_KEY_NAME),
    ],
    accelerator: "nvidia-a10",
};
