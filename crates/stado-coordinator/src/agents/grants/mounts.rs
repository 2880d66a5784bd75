//! The mounts that an attempt may write to.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use stado_content::ChunkId;
use stado_model::{AttemptId, AttemptMount, BatchSpec, Source};
use stado_protocol::content::{OpenedMount, SaveNumber};

use super::files::not_granted;
use super::{Given, Grants};
use crate::storage::content::{Allowed, NewManifest, database};
use crate::storage::sources::volume_of;
use crate::storage::volumes::check_count;

impl Grants {
    /// What the attempt starts with. Asking again gives the same.
    pub async fn open_mount(&self, attempt: AttemptId, position: u32) -> io::Result<OpenedMount> {
        let (spec, source) = self.writable_source(attempt, position)?;
        let Source::Volume(name) = &source else { return Err(not_granted()) };
        let mount = volume_of(&self.records, name, &spec).open(attempt, position).await?;
        self.grant_mount(attempt, position, &mount);
        Ok(OpenedMount { content: mount.given, is_writable: true })
    }

    /// Saves the attempt's copy of a volume, unless chunks are missing. It returns those.
    pub(super) async fn save_mount(
        &self,
        (attempt, position): (AttemptId, u32),
        number: SaveNumber,
        manifest: &NewManifest,
        allowed: Allowed<'_>,
    ) -> io::Result<Vec<ChunkId>> {
        let (spec, source) = self.writable_source(attempt, position)?;
        let Source::Volume(name) = &source else { return Err(not_granted()) };
        check_count(manifest.summary.entries)?;
        let content = &self.records.content;
        let root = manifest.root();
        let _protection = content.protect(&root, Duration::ZERO);
        let missing = content.commit(&content.root_key(&root), manifest, allowed).await?;
        if missing.is_empty() {
            let volume = volume_of(&self.records, name, &spec);
            let mount = volume.save((attempt, position), number, &root).await?;
            self.grant_mount(attempt, position, &mount);
        }
        Ok(missing)
    }

    /// Grants again what the attempt had opened on an earlier link.
    pub(super) async fn resume_mounts(&self, attempt: AttemptId) -> io::Result<()> {
        for (position, mount) in self.opened_mounts(attempt).await? {
            self.grant_mount(attempt, position, &mount);
        }
        Ok(())
    }

    pub(super) async fn mount_warnings(&self, attempt: AttemptId) -> io::Result<Vec<String>> {
        let mounts = self.opened_mounts(attempt).await?;
        Ok(mounts.into_iter().flat_map(|(_, mount)| mount.warnings).collect())
    }

    /// The size of what the attempt was given for the mount.
    pub(super) fn given_bytes(&self, attempt: AttemptId, position: u32) -> io::Result<u64> {
        let given = self.with_grant(attempt, |it| Some(it.mounts.get(&position)?[0].root.bytes));
        given.flatten().ok_or_else(not_granted)
    }

    async fn opened_mounts(&self, attempt: AttemptId) -> io::Result<Vec<(u32, AttemptMount)>> {
        if self.with_grant(attempt, |grant| grant.spec.mounts.is_empty()) != Some(false) {
            return Ok(Vec::new());
        }
        self.records.store.mounts_of(attempt).await.map_err(database)
    }

    pub(super) fn grant_mount(&self, attempt: AttemptId, position: u32, mount: &AttemptMount) {
        let given = [&mount.given, &mount.base].map(|root| Given::root(&self.records, root));
        self.with_grant(attempt, |grant| grant.mounts.insert(position, given));
    }

    fn writable_source(
        &self,
        id: AttemptId,
        position: u32,
    ) -> io::Result<(Arc<BatchSpec>, Source)> {
        let spec = self.with_grant(id, |grant| grant.spec.clone()).ok_or_else(not_granted)?;
        let source = spec.mounts.get(position as usize).and_then(|mount| mount.source.clone());
        let read_only = || io::Error::new(ErrorKind::InvalidInput, "the mount is not writable");
        Ok((spec, source.filter(Source::is_writable).ok_or_else(read_only)?))
    }
}
