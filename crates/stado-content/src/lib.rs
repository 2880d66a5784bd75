//! Packs and unpacks working folders, inputs, outputs and checkpoints.
//!
//! An archive is a tar file under zstd. Every function here blocks, and streams what it handles.
//!
//! This crate is internal to Stado, and has no stable API.
#![doc(hidden)]

pub mod table;

mod archive;
mod digest;
mod discard;
mod error;
mod git;
mod ignored;
mod input;
mod manifest;
mod notice;
mod outputs;
mod parts;
#[cfg(test)]
mod properties;
mod rules;
mod symlinks;
#[cfg(test)]
mod tests;
mod unpack;
mod workdir;

pub use archive::FIXED_MTIME;
pub use digest::Digest;
pub use discard::{Discard, DiscardError};
pub use error::ArchiveError;
pub use input::{InvalidInputName, check_input_name, list_input};
pub use manifest::{Manifest, WholeFile};
pub use notice::Notice;
pub use outputs::{
    Destination, Output, Repacked, Source, Unreadable, pack_checkpoint, pack_outputs,
    repack_outputs,
};
pub use parts::{Body, Listing, Part};
pub use unpack::{DEFAULT_MAX_OUTPUTS, is_inner_link, unpack_checkpoint, unpack_outputs};
pub use workdir::{DEFAULT_MAX_WORKDIR, MAX_WORKDIR, list_workdir};
