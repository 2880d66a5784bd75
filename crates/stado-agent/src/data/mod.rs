//! The files of jobs: what they are given, and what they produce.

mod agent_dir;
pub mod cache;
pub mod checkpoint;
pub mod delivery;
mod dir_pool;
pub mod error;
mod inputs;
mod log;
pub mod mounts;
pub mod output_to;
mod redactor;
pub mod results;
mod scratch;
mod temp_dirs;
pub mod transfer;
pub mod workdir;

pub use self::agent_dir::{AgentDir, AttemptDir, RecordEntry, inputs_in};
pub use self::dir_pool::DirPool;
pub use self::log::Log;
pub use self::scratch::{Guard, Scratch, TempPath};
pub use self::temp_dirs::TempDirs;
