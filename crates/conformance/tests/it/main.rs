#![allow(clippy::unwrap_used)]

mod aws;
mod aws_peers;
mod aws_specs;
mod azure;
mod azure_specs;
mod r#box;
mod containers;
mod crusoe;
mod cudo;
mod discovery;
mod every_vendor;
mod gcp;
mod hyperstack;
mod isolation;
mod lambda;
mod latitude;
mod nebius;
mod oblivus;
mod openapi;
mod oracle;
mod runpod;
mod salad;
mod salad_peers;
mod scaleway;
mod vast_rental;
mod vultr;
