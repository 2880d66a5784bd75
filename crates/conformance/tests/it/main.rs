#![allow(clippy::unwrap_used)]

mod isolation;
mod lambda;
mod openapi;
