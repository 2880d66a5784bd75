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

pub const ALL: &[&Dialect] = &[&LAMBDA, &RUNPOD, &SALAD, &VAST_RENTAL];

const LAMBDA: Dialect = Dialect {
    descriptor: stado_lambda::descriptor,
    serve: conformance::lambda::serve,
    settings: &[
        ("region", conformance::lambda::REGION),
        ("ssh_key_name", conformance::lambda::SSH_KEY_NAME),
    ],
    accelerator: "nvidia-a10",
};

pub const SALAD: Dialect = Dialect {
    descriptor: stado_salad::descriptor,
    serve: conformance::salad::serve,
    settings: &[
        ("organization", conformance::salad::ORGANIZATION),
        ("project", conformance::salad::PROJECT),
    ],
    accelerator: "nvidia-rtx-3090-24gb",
};

pub const RUNPOD: Dialect = Dialect {
    descriptor: stado_runpod::descriptor,
    serve: conformance::runpod::serve,
    settings: &[("image", conformance::isolation::image::WITH_TOOLS), ("cloud_type", "SECURE")],
    accelerator: "nvidia-l4",
};

pub const VAST_RENTAL: Dialect = Dialect {
    descriptor: stado_vast_rental::descriptor,
    serve: conformance::vast_rental::serve,
    settings: &[("image", conformance::isolation::image::WITH_TOOLS)],
    accelerator: "nvidia-l4",
};
