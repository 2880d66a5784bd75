#![allow(clippy::unwrap_used)]

mod aws;
mod aws_peers;
mod aws_specs;
mod azure;
mod azure_specs;
mod containers;
mod crusoe;
mod discovery;
mod every_vendor;
mod gcp;
mod hyperstack;
mod isolation;
mod lambda;
mod nebius;
mod openapi;
mod runpod;
mod salad;
mod salad_peers;
mod vast_rental;
