//! Transfers between a machine and a bucket or a web server, which bypass the coordinator.

pub use stado_model::SignedRequest;
