//! The names of objects.

use stado_core::quota::Overlay;
use stado_model::{AttemptId, BatchId, Bundle, JobId};

pub(super) const BUNDLES: &str = "bundles";

/// An object's name. Input never adds a slash or a dot, so a key cannot escape the store.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Key(pub(super) String);

/// A kind of object that a batch produces. These objects are appended to as their parts arrive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ObjectKind {
    Logs,
    Outputs,
    Checkpoints,
}

impl Key {
    pub fn overlay() -> Self {
        Self(Overlay::KEY.to_owned())
    }

    pub fn bundle(bundle: &Bundle) -> Self {
        Self(format!("{BUNDLES}/{}", Self::hash(bundle)))
    }

    pub fn table(object: &Bundle) -> Self {
        Self(format!("tables/{}", Self::hash(object)))
    }

    fn hash(object: &Bundle) -> String {
        object.sha256.chars().filter(char::is_ascii_hexdigit).take(64).collect()
    }

    pub fn expired_capacity(machine: &str) -> Self {
        let name = machine.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        Self(format!("capacity/expired/{name}.json"))
    }

    /// The key that encrypts jobs' secrets, where coordinators share one.
    pub fn sealing_key(namespace: &str) -> Self {
        Self(format!("keys/{namespace}/secrets.key"))
    }

    pub(super) fn prefix(kind: ObjectKind, namespace: &str) -> Self {
        let name = match kind {
            ObjectKind::Logs => "logs",
            ObjectKind::Outputs => "outputs",
            ObjectKind::Checkpoints => "checkpoints",
        };
        Self(format!("{name}/{namespace}"))
    }

    /// The key prefix of a batch's objects of one kind.
    pub fn batch_prefix(kind: ObjectKind, namespace: &str, batch: BatchId) -> Self {
        Self::prefix(kind, namespace).join(batch)
    }

    pub fn log(namespace: &str, attempt: AttemptId) -> Self {
        let folder = Self::batch_prefix(ObjectKind::Logs, namespace, attempt.job.batch);
        folder.join(format!("{attempt}.log"))
    }

    pub fn outputs(namespace: &str, attempt: AttemptId) -> Self {
        let folder = Self::batch_prefix(ObjectKind::Outputs, namespace, attempt.job.batch);
        folder.join(format!("{attempt}.tar.zst"))
    }

    /// The key prefix of a job's checkpoints.
    pub fn checkpoints(namespace: &str, job: JobId) -> Self {
        Self::batch_prefix(ObjectKind::Checkpoints, namespace, job.batch).join(job)
    }

    pub fn checkpoint_index(namespace: &str, job: JobId) -> Self {
        Self::checkpoints(namespace, job).join("index.json")
    }

    pub fn checkpoint(namespace: &str, attempt: AttemptId, archive: &Bundle) -> Self {
        let name = format!("{}-{}.tar.zst", attempt.number, Self::hash(archive));
        Self::checkpoints(namespace, attempt.job).join(name)
    }

    pub(super) fn join(&self, name: impl std::fmt::Display) -> Self {
        Self(format!("{}/{name}", self.0))
    }

    /// Whether it is written a part at a time.
    pub(super) fn is_appendable(&self) -> bool {
        self.0.ends_with(".log") || self.0.ends_with(".tar.zst")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_cannot_name_a_file_outside_the_store() {
        let key = Key::bundle(&Bundle { sha256: "../../12".into(), bytes: 0 });
        assert_eq!(key.0, "bundles/12");
    }
}
