//! Reads and changes volumes. A job saves its whole copy, and only what it changed is applied.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use stado_content::{Conflict, Entry, Links, Manifest, Merge, Tree};
use stado_core::Size;
use stado_model::{AttemptId, AttemptMount, Bundle, Volume, VolumeName};
use stado_protocol::content::SaveNumber;

use super::Records;
use super::content::{blocking, database};

/// Long enough to record a new manifest in the database, which then keeps it.
const LINGER: Duration = Duration::from_secs(10);
const MAX_WARNINGS: usize = 10;
/// How many pairs of small files are compared at once.
const COMPARED_FILES: usize = 8;

/// A volume as one user, or one of their jobs, uses it.
pub(crate) struct UserVolume<'a> {
    pub records: &'a Records,
    pub name: &'a VolumeName,
    /// None for the owner.
    pub user: Option<&'a str>,
    pub is_admin: bool,
}

impl UserVolume<'_> {
    /// Refuses another user's volume.
    pub async fn find(&self) -> io::Result<Option<Volume>> {
        match self.records.store.volume(self.name).await.map_err(database)? {
            Some(Volume { name, user, .. }) if !self.is_admin && user.as_deref() != self.user => {
                let user = user.as_deref().unwrap_or("the owner");
                let problem = format!("the volume {name} belongs to {user}; choose another name");
                Err(io::Error::new(ErrorKind::InvalidInput, problem))
            }
            volume => Ok(volume),
        }
    }

    /// What a job would get now. It is kept for at least `linger`.
    pub async fn content(&self, volume: Option<&Volume>, linger: Duration) -> io::Result<Bundle> {
        let content = &self.records.content;
        match volume.and_then(Volume::latest) {
            Some(latest) => {
                drop(content.protect(&latest.content, linger));
                Ok(latest.content.clone())
            }
            None => content.draft().store(Manifest::default(), linger).await,
        }
    }

    /// Creates the volume if need be, and records that the attempt starts from its latest version.
    pub async fn open(&self, attempt: AttemptId, position: u32) -> io::Result<AttemptMount> {
        let _lock = self.records.volume_changes.lock().await;
        if let Some(mount) = self.records.mount(attempt, position).await? {
            return Ok(mount);
        }
        let found = self.find().await?;
        let given = self.content(found.as_ref(), LINGER).await?;
        let mount = AttemptMount { base: given.clone(), given, saves: 0, warnings: Vec::new() };
        let new = found.is_none().then(|| self.new_volume());
        let saved = self.records.store.save_volume(new.as_ref(), Some((attempt, position, &mount)));
        saved.await.map_err(database)?;
        Ok(mount)
    }

    /// Applies the changes from the attempt's last save to `saved`, which the caller protects.
    pub async fn save(
        &self,
        (attempt, position): (AttemptId, u32),
        SaveNumber { number }: SaveNumber,
        saved: &Bundle,
    ) -> io::Result<AttemptMount> {
        let Records { store, content, volume_changes, .. } = self.records;
        let _lock = volume_changes.lock().await;
        let unopened = || io::Error::new(ErrorKind::NotFound, "the mount was never opened");
        let mut mount = self.records.mount(attempt, position).await?.ok_or_else(unopened)?;
        if number <= mount.saves {
            return Ok(mount);
        }
        let mut volume = self.find().await?.unwrap_or_else(|| self.new_volume());
        let latest = self.content(Some(&volume), LINGER).await?;
        let mut draft = content.draft();
        let ours = draft.open_root(saved).await?;
        check(&ours)?;
        let (root, files) = if latest == mount.base {
            (saved.clone(), count_files(&ours))
        } else {
            let theirs = draft.open_root(&latest).await?;
            let base = content.draft().open_root(&mount.base).await?;
            let merge = Merge { base: &base, ours: &ours, theirs: &theirs };
            let equal = self.equal_files(&merge, saved, &latest).await?;
            let merge = move || {
                let merge = Merge { base: &base, ours: &ours, theirs: &theirs };
                Ok(merge.run(&equal, &attempt.to_string()))
            };
            let (merged, conflicts) = blocking(merge).await?;
            check(&merged)?;
            self.add_warnings(&mut mount.warnings, &conflicts);
            let files = count_files(&merged);
            (draft.store(merged, LINGER).await?, files)
        };
        let _protection = content.protect(&root, Duration::ZERO);
        volume.add_version(root, files, Some(attempt.job.batch), Timestamp::now());
        let mount = AttemptMount { base: saved.clone(), saves: number, ..mount };
        let write = store.save_volume(Some(&volume), Some((attempt, position, &mount)));
        write.await.map_err(database)?;
        Ok(mount)
    }

    /// Adds an upload below `path`, in place of what has the same names.
    pub async fn add(&self, upload: &Bundle, path: PathBuf) -> io::Result<Volume> {
        let Records { store, content, volume_changes, .. } = self.records;
        let _lock = volume_changes.lock().await;
        let mut volume = self.find().await?.unwrap_or_else(|| self.new_volume());
        let mut draft = content.draft();
        let old = draft.open_root(&self.content(Some(&volume), LINGER).await?).await?;
        let added = draft.open_root(upload).await?;
        let combine = move || {
            let mut tree = Tree::of(&old);
            tree.insert_all(&path, &added);
            Ok(tree.finish())
        };
        let new = blocking(combine).await?;
        check(&new)?;
        let files = count_files(&new);
        let root = draft.store(new, LINGER).await?;
        let _protection = content.protect(&root, Duration::ZERO);
        volume.add_version(root, files, None, Timestamp::now());
        store.save_volume(Some(&volume), None).await.map_err(database)?;
        Ok(volume)
    }

    fn new_volume(&self) -> Volume {
        Volume {
            name: self.name.clone(),
            user: self.user.map(str::to_owned),
            created_at: Timestamp::now(),
            versions: Vec::new(),
        }
    }

    /// Jobs that fill one cache write the same small files, which is no conflict.
    async fn equal_files(
        &self,
        merge: &Merge<'_>,
        our_root: &Bundle,
        their_root: &Bundle,
    ) -> io::Result<HashSet<PathBuf>> {
        let content = &self.records.content;
        let mut equal = HashSet::new();
        let (mut our_chunks, mut their_chunks) = Default::default();
        for pairs in Vec::from_iter(merge.undecided()).chunks(COMPARED_FILES) {
            let (ours, theirs): (Vec<&Entry>, Vec<&Entry>) = pairs.iter().copied().unzip();
            let our_files =
                content.read_files(our_root, merge.ours, &ours, &mut our_chunks).await?;
            let their_files =
                content.read_files(their_root, merge.theirs, &theirs, &mut their_chunks).await?;
            for (entry, (ours, theirs)) in ours.iter().zip(our_files.iter().zip(&their_files)) {
                equal.extend((ours.is_some() && ours == theirs).then(|| entry.path.clone()));
            }
        }
        Ok(equal)
    }

    fn add_warnings(&self, warnings: &mut Vec<String>, conflicts: &[Conflict]) {
        let name = self.name;
        let shown = |path: &Path| String::from_iter(format!("{path:?}").chars().take(200));
        for Conflict { path, copy } in conflicts {
            let path = shown(path);
            let warning = match copy.as_deref().map(shown) {
                _ if warnings.len() >= MAX_WARNINGS => format!(
                    "conflict in the volume {name}: there are more; look for names with .conflict-"
                ),
                Some(copy) => format!(
                    "conflict in the volume {name}: {path} was also changed elsewhere, so this \
                     job's version is saved as {copy}"
                ),
                None => format!(
                    "conflict in the volume {name}: {path} was changed elsewhere, so it is kept \
                     although this job deleted it"
                ),
            };
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
    }
}

impl Records {
    pub async fn mount(&self, id: AttemptId, position: u32) -> io::Result<Option<AttemptMount>> {
        let mounts = self.store.mounts_of(id).await.map_err(database)?;
        Ok(mounts.into_iter().find(|(at, _)| *at == position).map(|(_, mount)| mount))
    }
}

/// A volume is unpacked on other machines, and on its user's computer.
fn check(manifest: &Manifest) -> io::Result<()> {
    check_count(manifest.entries().len())?;
    Ok(manifest.check(Links::Inner, Size::mib(u64::MAX))?)
}

pub(crate) fn check_count(entries: usize) -> io::Result<()> {
    if entries > Volume::MAX_FILES {
        let problem = "a volume may have a million files and folders; pack some into an archive";
        return Err(io::Error::new(ErrorKind::InvalidInput, problem));
    }
    Ok(())
}

fn count_files(manifest: &Manifest) -> u64 {
    manifest.entries().iter().filter(|entry| entry.is_file()).count() as u64
}
