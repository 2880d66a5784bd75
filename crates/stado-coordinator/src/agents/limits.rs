//! An agent may be hostile, and what it says of itself is kept in memory and in the database. This
//! cuts each claim down to what an honest one could make.

use stado_core::Size;
use stado_model::{Capacity, Outcome, PathSize, ResultSummary};
use stado_protocol::link::ToCoordinator;

const LONGEST_NAME: usize = 128;
const LONGEST_CAUSE: usize = 2000;
const MAX_PATH_BYTES: usize = 512;
const MAX_NOTE_BYTES: usize = 512;
const MOST_GPUS: usize = 64;
const MOST_CPUS: u32 = 4096;
const LARGEST_SIZE: Size = Size::gib(1 << 30);
/// A record that was nested much deeper could be stored, and never read again.
const DEEPEST_OUTCOME: u8 = 3;

pub(crate) fn bound(message: &mut ToCoordinator) {
    match message {
        ToCoordinator::Hello { greeting, .. } => {
            let boot_id = greeting.login.as_mut().map(|login| &mut login.boot_id);
            for text in [&mut greeting.name, &mut greeting.run].into_iter().chain(boot_id) {
                cut(text, LONGEST_NAME);
            }
            bound_capacity(&mut greeting.capacity);
        }
        ToCoordinator::Capacity { capacity } => bound_capacity(capacity),
        ToCoordinator::Fetch { bundle, .. } => cut(&mut bundle.sha256, LONGEST_NAME),
        ToCoordinator::Activity { activity, .. } => {
            activity.gpus.truncate(MOST_GPUS);
            activity.gpus.shrink_to_fit();
            activity.gpus.iter_mut().for_each(|gpu| cut(&mut gpu.name, LONGEST_NAME));
            bound_sizes(&mut activity.largest);
            if let Some(warning) = &mut activity.checkpoint_warning {
                cut(warning, MAX_NOTE_BYTES);
            }
        }
        ToCoordinator::Finished { report, .. } => {
            bound_outcome(&mut report.outcome, DEEPEST_OUTCOME);
            bound_summary(&mut report.summary);
        }
        ToCoordinator::Transfer { .. }
        | ToCoordinator::RestartOutputs { .. }
        | ToCoordinator::HandBack { .. }
        | ToCoordinator::Unknown => {}
    }
}

fn bound_capacity(capacity: &mut Capacity) {
    let Capacity { cpus, memory, memory_available, disk, disk_free, gpus, .. } = capacity;
    *cpus = MOST_CPUS.min(*cpus);
    gpus.truncate(MOST_GPUS);
    gpus.shrink_to_fit();
    let mut sizes = vec![memory, memory_available, disk, disk_free];
    for gpu in gpus {
        cut(&mut gpu.name, LONGEST_NAME);
        sizes.extend([&mut gpu.memory, &mut gpu.memory_free]);
    }
    sizes.into_iter().for_each(|size| *size = LARGEST_SIZE.min(*size));
}

fn bound_outcome(outcome: &mut Outcome, depth: u8) {
    match outcome {
        Outcome::InfrastructureError(cause)
        | Outcome::Rejected(cause)
        | Outcome::Interrupted(cause) => {
            cut(cause, LONGEST_CAUSE);
        }
        Outcome::OutOfMemory(how) | Outcome::OutOfGpuMemory(how) | Outcome::SetupFailed(how) => {
            match depth.checked_sub(1) {
                Some(depth) => bound_outcome(how, depth),
                None => {
                    *outcome =
                        Outcome::InfrastructureError("its agent's report makes no sense".to_owned())
                }
            }
        }
        _ => {}
    }
}

fn bound_summary(summary: &mut ResultSummary) {
    let unlisted = shorten(&mut summary.left_behind);
    summary.more_left_behind = summary.more_left_behind.saturating_add(unlisted as u64);
    for entry in &mut summary.left_behind {
        cut(&mut entry.path, MAX_PATH_BYTES);
        cut(&mut entry.reason, MAX_NOTE_BYTES);
    }
    bound_sizes(&mut summary.largest);
    if let Some(path) = &mut summary.checkpoint_path {
        cut(path, MAX_PATH_BYTES);
    }
    shorten(&mut summary.warnings);
    for warning in &mut summary.warnings {
        cut(warning, MAX_NOTE_BYTES);
    }
}

fn bound_sizes(sizes: &mut Vec<PathSize>) {
    shorten(sizes);
    for entry in sizes {
        cut(&mut entry.path, MAX_PATH_BYTES);
    }
}

/// Returns how many entries it removed.
fn shorten<T>(list: &mut Vec<T>) -> usize {
    let removed = list.len().saturating_sub(ResultSummary::MAX_LISTED);
    list.truncate(ResultSummary::MAX_LISTED);
    list.shrink_to_fit();
    removed
}

fn cut(text: &mut String, bytes: usize) {
    text.truncate(text.floor_char_boundary(bytes));
    text.shrink_to_fit();
}
