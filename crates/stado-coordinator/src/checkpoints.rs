//! Jobs' checkpoints in the object store. Each job that has saved one has an index, which names
//! an archive as the one to restore only once that is durable and matches its hash.

use std::io::{self, ErrorKind};

use serde::{Deserialize, Serialize};
use stado_api::archive::Digest;
use stado_model::{AttemptId, Bundle, JobId, JobSpec};
use stado_store::Key;

use crate::hub::Records;

const READ_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(crate) struct Checkpoints(pub Records);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Save {
    pub attempt: AttemptId,
    pub archive: Bundle,
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
struct Index {
    /// The number of the latest attempt to use it. An earlier one can change nothing.
    holder: u32,
    whole: Option<Save>,
    arriving: Option<Save>,
}

impl Index {
    fn saves(&self) -> impl Iterator<Item = &Save> {
        self.whole.iter().chain(&self.arriving)
    }
}

impl Checkpoints {
    pub fn key(&self, save: &Save) -> Key {
        Key::checkpoint(&self.0.namespace, save.attempt, &save.archive)
    }

    /// The checkpoint that `attempt` starts from, which no earlier attempt can replace from now on.
    pub async fn hand_over(&self, attempt: AttemptId, _spec: &JobSpec) -> io::Result<Option<Save>> {
        if attempt.number == 1 || self.index(attempt.job).await?.is_none() {
            return Ok(None);
        }
        let index = self.change(attempt, |index| index.arriving = None).await?;
        Ok(index.ok_or_else(|| io::Error::other("a later attempt holds it"))?.whole)
    }

    /// The job's last whole checkpoint, and how many bytes are here of the last that `attempt` sent.
    pub async fn progress(&self, attempt: AttemptId) -> (Option<Save>, Option<(Bundle, u64)>) {
        let Ok(Some(Index { whole, arriving, .. })) = self.index(attempt.job).await else {
            return (None, None);
        };
        let is_own = |save: &Save| save.attempt == attempt;
        let received = if let Some(save) = arriving.filter(is_own) {
            let size = self.0.objects.size(&self.key(&save)).await.unwrap_or_default();
            // It is the last byte's arrival that makes it count.
            let size = size.min(save.archive.bytes.saturating_sub(1));
            Some((save.archive, size))
        } else {
            whole.clone().filter(is_own).map(|save| (save.archive.clone(), save.archive.bytes))
        };
        (whole, received)
    }

    /// Makes way for an archive, and says whether its bytes are wanted.
    pub async fn expect(&self, save: &Save) -> io::Result<bool> {
        let new = Some(save.clone());
        let index = self.change(save.attempt, move |index| {
            index.arriving = new.clone().filter(|new| index.whole.as_ref() != Some(new));
        });
        Ok(index.await?.is_some_and(|index| index.arriving.is_some()))
    }

    /// Puts an archive that has arrived in the place of the last, unless it is damaged. Returns
    /// whether the job's checkpoint now has other content than before.
    pub async fn complete(&self, save: &Save) -> io::Result<bool> {
        let (objects, key) = (&self.0.objects, self.key(save));
        objects.sync(&key).await?;
        let mut digest = Digest::default();
        while let part @ [_, ..] = &objects.read(&key, digest.bytes, READ_BYTES).await?[..] {
            digest.update(part);
        }
        let is_sound = digest.finish().sha256 == save.archive.sha256;
        if !is_sound {
            tracing::warn!("a checkpoint of {} does not match its hash; dropped", save.attempt);
        }
        let before = self.index(save.attempt.job).await.ok().flatten().and_then(|it| it.whole);
        let new = save.clone();
        let replace = move |index: &mut Index| {
            if index.arriving.take_if(|arriving| *arriving == new).is_some() && is_sound {
                index.whole = Some(new.clone());
            }
        };
        let after = self.change(save.attempt, replace).await?.and_then(|index| index.whole);
        Ok(after.as_ref() == Some(save) && before.is_none_or(|it| it.archive != save.archive))
    }

    async fn index(&self, job: JobId) -> io::Result<Option<Index>> {
        let (objects, key) = (&self.0.objects, Key::checkpoint_index(&self.0.namespace, job));
        let bytes = objects.read(&key, 0, READ_BYTES).await?;
        let damaged = |error| {
            let problem = format!("{} is damaged: {error}", objects.place(&key));
            io::Error::new(ErrorKind::InvalidData, problem)
        };
        (!bytes.is_empty()).then(|| serde_json::from_slice(&bytes).map_err(damaged)).transpose()
    }

    /// Edits the index and deletes the archives that it no longer names. None if a later attempt
    /// holds it.
    async fn change<F>(&self, attempt: AttemptId, edit: F) -> io::Result<Option<Index>>
    where
        F: Fn(&mut Index) + Send + Sync + 'static,
    {
        let this = self.clone();
        // In a task of its own, or a link that ended would let go of the lock in mid-write.
        let changed = tokio::spawn(async move {
            let (objects, job) = (&this.0.objects, attempt.job);
            let key = Key::checkpoint_index(&this.0.namespace, job);
            let change = |stored: &[u8]| {
                // A new save mends one that is damaged.
                let before: Index = serde_json::from_slice(stored).unwrap_or_default();
                if before.holder > attempt.number {
                    return (None, None);
                }
                let mut after = Index { holder: attempt.number, ..before.clone() };
                edit(&mut after);
                (serde_json::to_vec(&after).ok().filter(|_| after != before), Some((before, after)))
            };
            let Some((before, after)) = objects.edit(&key, change).await? else { return Ok(None) };
            for old in Vec::from_iter(before.saves()) {
                if !after.saves().any(|kept| kept == old) {
                    objects.delete(&this.key(old)).await?;
                }
            }
            Ok(Some(after))
        });
        changed.await?
    }
}

#[cfg(test)]
mod tests;
