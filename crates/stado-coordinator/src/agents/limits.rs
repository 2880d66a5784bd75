//! Truncates an agent's messages to plausible sizes. An agent may be hostile, and what it reports
//! is kept in memory and in the database.

use stado_core::Size;
use stado_model::{Capacity, Outcome, PathSize, ResultSummary};
use stado_protocol::link::ToCoordinator;

const MAX_NAME_BYTES: usize = 128;
const MAX_CAUSE_BYTES: usize = 2000;
const MAX_PATH_BYTES: usize = 512;
const MAX_NOTE_BYTES: usize = 512;
const MAX_GPUS: usize = 64;
const MAX_CPUS: u32 = 4096;
const MAX_SIZE: Size = Size::gib(1 << 30);
/// A record that is nested much deeper could be stored, but not parsed again.
const MAX_OUTCOME_DEPTH: u8 = 3;

pub(crate) fn limit_message(message: &mut ToCoordinator) {
    match message {
        ToCoordinator::Hello { greeting, .. } => {
            let boot_id = greeting.login.as_mut().map(|login| &mut login.boot_id);
            for text in [&mut greeting.name, &mut greeting.run].into_iter().chain(boot_id) {
                truncate(text, MAX_NAME_BYTES);
            }
            limit_capacity(&mut greeting.capacity);
        }
        ToCoordinator::Capacity { capacity } => limit_capacity(capacity),
        ToCoordinator::Fetch { bundle } => truncate(&mut bundle.sha256, MAX_NAME_BYTES),
        ToCoordinator::Activity { activity, .. } => {
            shorten(&mut activity.gpus, MAX_GPUS);
            activity.gpus.iter_mut().for_each(|gpu| truncate(&mut gpu.name, MAX_NAME_BYTES));
            limit_sizes(&mut activity.largest);
            if let Some(warning) = &mut activity.checkpoint_warning {
                truncate(warning, MAX_NOTE_BYTES);
            }
        }
        ToCoordinator::Finished { report, .. } => {
            limit_outcome(&mut report.outcome, MAX_OUTCOME_DEPTH);
            limit_summary(&mut report.summary);
        }
        ToCoordinator::Transfer { .. }
        | ToCoordinator::HandBack { .. }
        | ToCoordinator::Unknown => {}
    }
}

fn limit_capacity(capacity: &mut Capacity) {
    let Capacity { cpus, memory, memory_available, disk, disk_free, gpus, .. } = capacity;
    *cpus = MAX_CPUS.min(*cpus);
    shorten(gpus, MAX_GPUS);
    let mut sizes = vec![memory, memory_available, disk, disk_free];
    for gpu in gpus {
        truncate(&mut gpu.name, MAX_NAME_BYTES);
        sizes.extend([&mut gpu.memory, &mut gpu.memory_free]);
    }
    sizes.into_iter().for_each(|size| *size = MAX_SIZE.min(*size));
}

fn limit_outcome(outcome: &mut Outcome, depth: u8) {
    match outcome {
        Outcome::InfrastructureError(cause)
        | Outcome::Rejected(cause)
        | Outcome::Interrupted(cause) => truncate(cause, MAX_CAUSE_BYTES),
        Outcome::OutOfMemory(inner)
        | Outcome::OutOfGpuMemory(inner)
        | Outcome::SetupFailed(inner) => match depth.checked_sub(1) {
            Some(depth) => limit_outcome(inner, depth),
            None => {
                *outcome =
                    Outcome::InfrastructureError("its agent's report makes no sense".to_owned())
            }
        },
        _ => {}
    }
}

fn limit_summary(summary: &mut ResultSummary) {
    let unlisted = shorten(&mut summary.left_behind, ResultSummary::MAX_LISTED);
    summary.more_left_behind = summary.more_left_behind.saturating_add(unlisted as u64);
    for entry in &mut summary.left_behind {
        truncate(&mut entry.path, MAX_PATH_BYTES);
        truncate(&mut entry.reason, MAX_NOTE_BYTES);
    }
    limit_sizes(&mut summary.largest);
    if let Some(path) = &mut summary.checkpoint_path {
        truncate(path, MAX_PATH_BYTES);
    }
    shorten(&mut summary.warnings, ResultSummary::MAX_LISTED);
    for warning in &mut summary.warnings {
        truncate(warning, MAX_NOTE_BYTES);
    }
}

fn limit_sizes(sizes: &mut Vec<PathSize>) {
    shorten(sizes, ResultSummary::MAX_LISTED);
    for entry in sizes {
        truncate(&mut entry.path, MAX_PATH_BYTES);
    }
}

/// Returns how many entries it removed.
fn shorten<T>(list: &mut Vec<T>, max: usize) -> usize {
    let removed = list.len().saturating_sub(max);
    list.truncate(max);
    list.shrink_to_fit();
    removed
}

fn truncate(text: &mut String, bytes: usize) {
    text.truncate(text.floor_char_boundary(bytes));
    text.shrink_to_fit();
}
