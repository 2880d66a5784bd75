#![allow(clippy::unwrap_used)]

mod containers;
mod isolation;
mod lambda;
mod openapi;
mod runpod;
mod salad;
mod salad_peers;
mod vast_rental;
