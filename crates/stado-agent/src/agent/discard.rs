//! Applies `update --discard` to running attempts, and to outputs that are being sent.

use stado_content::{Destination, Discard, Repacked, repack_outputs};
use stado_model::{AttemptId, BatchId};

use super::Agent;
use crate::data::TempPath;

/// A smaller archive of an attempt's outputs.
pub(super) struct Repack {
    id: AttemptId,
    discard: Discard,
    /// The size of the archive that it was made from.
    from_bytes: u64,
    draft: TempPath,
    repacked: Repacked,
}

impl Agent<'_> {
    pub(super) fn discard_files(&mut self, batch: BatchId, patterns: &[String]) {
        for (_, running) in self.running.iter().filter(|(id, _)| id.job.batch == batch) {
            if *running.discard_patterns.borrow() != patterns {
                running.discard_patterns.send_replace(patterns.to_vec());
            }
        }
        let Ok(discard) = Discard::new(patterns) else { return };
        for id in self.pending_uploads.ids().into_iter().filter(|id| id.job.batch == batch) {
            self.repack(id, discard.clone());
        }
    }

    /// Repacks in the background. The transfer continues meanwhile, in case nothing matches.
    pub(super) fn repack(&mut self, id: AttemptId, discard: Discard) {
        let Some(delivery) = self.pending_uploads.attempts.get_mut(&id) else { return };
        delivery.discard_checkpoint(&discard);
        let Some(from_bytes @ 1..) = delivery.output_bytes() else { return };
        let archive = self.dir.attempt(id).archive;
        let draft = self.scratch.temp_path("outputs");
        self.repacks.spawn_blocking(move || {
            let is_wanted = || archive.exists();
            let to = Destination { path: &draft.path, max_bytes: u64::MAX, is_wanted: &is_wanted };
            let repacked = repack_outputs(&archive, &discard, &to)
                .inspect_err(|error| tracing::warn!("cannot discard files of {id}: {error}"))
                .ok()?;
            let is_smaller = !repacked.discarded.is_empty();
            is_smaller.then_some(Repack { id, discard, from_bytes, draft, repacked })
        });
    }

    pub(super) fn finish_repack(&mut self, repack: Option<Repack>) {
        let Some(Repack { id, discard, from_bytes, draft, repacked }) = repack else { return };
        let Some(delivery) = self.pending_uploads.attempts.get_mut(&id) else { return };
        if delivery.output_bytes() == Some(from_bytes) {
            delivery.replace_outputs(&draft.path, &repacked, &discard);
        } else {
            // Another update has replaced the archive meanwhile.
            self.repack(id, discard);
        }
    }
}
