//! The files of jobs: what they are given, and what they produce.

mod agent_dir;
mod cache;
pub mod checkpoint;
mod dir_pool;
mod download;
pub mod error;
mod inputs;
mod log;
mod redactor;
pub mod results;
mod scratch;
mod temp_dirs;
pub mod workdir;

pub use self::agent_dir::{AgentDir, AttemptDir, RecordEntry, inputs_in};
pub use self::dir_pool::DirPool;
pub use self::download::{Download, Downloads};
pub use self::log::Log;
pub use self::scratch::{Guard, Scratch, TempPath};
pub use self::temp_dirs::TempDirs;
