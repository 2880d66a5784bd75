//! Data outside Stado: buckets, Hugging Face repositories and files on the web.
//!
//! The coordinator lists them and signs requests, and machines move the bytes. No machine is given
//! a bucket's key or a Hugging Face token. Stado's store signs for all three bucket services, so
//! its cargo features decide which of them a build has.
//!
//! This crate is internal to Stado, and has no stable API.
#![doc(hidden)]

mod access;
mod bucket;
mod cache;
mod error;
mod http;
mod hugging_face;
mod keys;
mod listing;
mod remotes;
mod web;

pub use access::Access;
pub use error::{Answer, Problem, RemoteError};
pub use keys::KeyStore;
pub use listing::{Listing, RemoteFile};
pub use remotes::{ByteStream, Download, Remotes, Upload};

type Result<T, E = Problem> = std::result::Result<T, E>;
