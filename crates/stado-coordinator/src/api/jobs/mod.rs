//! The routes that submit, change and read jobs.

pub(super) mod control;
pub(super) mod files;
pub(super) mod lookup;
pub(super) mod rerun;
pub(super) mod status;
pub(super) mod submit;
mod upload_body;
pub(super) mod uploads;
mod validate;
