#![allow(clippy::unwrap_used)]

mod containers;
mod every_vendor;
mod isolation;
mod lambda;
mod openapi;
mod runpod;
mod salad;
mod salad_peers;
mod vast_rental;
