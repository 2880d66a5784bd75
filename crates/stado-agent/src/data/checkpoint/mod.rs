//! An attempt's checkpoint: restored before the job starts, and saved as it runs.

mod restore;
mod saver;
mod scan;
mod sender;
mod spool;

pub use self::restore::Restore;
pub use self::saver::{Exit, LastSave, Saver};
pub use self::scan::{CheckpointDir, is_text};
pub use self::sender::Sender;
pub use self::spool::Spool;
