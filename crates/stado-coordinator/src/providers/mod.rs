//! Calls to vendors, and the credentials and accounts that they are made with.

pub(crate) mod accounts;
mod arms;
pub(crate) mod credentials;

pub(crate) use arms::{Adapter, Adapters, Arms};
