#![allow(clippy::unwrap_used)]

mod containers;
mod isolation;
mod lambda;
mod openapi;
