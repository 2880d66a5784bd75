//! What a user asks Stado to run, as plain data.
//!
//! This crate is internal to Stado, and has no stable API.
//!
//! These types are stored and sent as JSON, so a new field needs a default and none is renamed.
#![doc(hidden)]

pub mod seconds;

mod bundle;
mod error;
mod id;
mod job;
mod limits;
mod mount_path;
mod pipeline;
mod prerequisite;
mod range;
mod remote_url;
mod secret;
mod service;
mod source;
mod sweep;

pub use bundle::Bundle;
pub use error::{CheckpointProblem, SpecError};
pub use id::{AttemptId, BatchId, HostId, JobId, MachineId, Target, WorkerId};
pub use job::{Command, JobSpec, WorkdirSource};
pub use limits::{BatchLimits, Placement};
pub use mount_path::{MountError, check_mount_paths, normalise_mount_path};
pub use pipeline::{PipelineError, StageReference, check_stage_name, sort_stages};
pub use prerequisite::{Prerequisite, ReferenceKind};
pub use range::IndexRange;
pub use remote_url::{
    BucketUrl, Location, PathProblem, RemotePath, RemoteUrl, RepositoryKind, RepositoryUrl,
    UrlProblem, is_loopback,
};
pub use secret::{Secret, SecretField, SecretValues};
pub use service::Service;
pub use source::{Mount, Source, VolumeName, is_plain_name};
pub use sweep::{Axis, Row, Sweep, Table};
