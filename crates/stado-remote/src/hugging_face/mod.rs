//! Repositories on the Hugging Face hub.

mod client;
mod download;
mod list;

pub(crate) use self::client::{HubClient, Token};
