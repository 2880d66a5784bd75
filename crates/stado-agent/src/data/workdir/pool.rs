//! Gives each job a working folder of its own, as the setup left it.
//!
//! No job of a sweep runs in the folder that the setup ran in, the template. There is one copy for
//! each concurrent job, and what a job changed is undone for the next. This needs no privileges and
//! no support from the file system.
//!
//! The working folder is two levels down in a template or a copy, so that `..` and `../..` are the
//! job's own too.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tokio::sync::OnceCell;

use super::relocate::Relocation;
use super::setup::{TEMPLATE_FOLDER, TemplateId};
use super::snapshot::{Changes, Entry, PYCACHE, Snapshot, Stamps};
use crate::data::TempPath;
use crate::data::error::{DataError, Result, blocking};
use crate::data::results::WrittenFiles;
use crate::os::{self, DiskSpace};
use crate::util::lock;

const ACTION: &str = "copy the working folder";
/// A larger file is copied without being searched for the template's path.
const MAX_RELOCATED_BYTES: u64 = 16 << 20;
/// A folder with so few entries is compared faster than another thread could be woken.
const FEW_ENTRIES: usize = 32;
/// What must stay free, as a share of the disk, for one more copy to be made.
const DISK_RESERVE_DIVISOR: u64 = 20;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const PYTHON_PROJECT_FILES: [&str; 2] = ["pyproject.toml", "setup.py"];

pub struct CopyPool {
    /// The folder that contains the template and its copies.
    pub root: TempPath,
    template_path: PathBuf,
    pub id: TemplateId,
    template: OnceCell<Arc<Template>>,
    idle: Mutex<Vec<Instance>>,
    /// Locked while a copy is made, so that the free disk is not counted twice.
    copying: tokio::sync::Mutex<()>,
    last_number: AtomicU32,
    /// Its reference count is the number of folders that are lent, plus one.
    in_use: Arc<()>,
}

struct Template {
    snapshot: Snapshot,
    /// A folder for `PYTHONPATH`, if this is a Python project, which may be installed as editable.
    python_hook: Option<PathBuf>,
}

/// The template or one copy of it.
struct Instance {
    path: PathBuf,
    stamps: Stamps,
    /// What the last job changed, which is undone when the next one needs the folder.
    changes: Changes,
    /// Deletes a copy on drop. The template has none.
    delete_guard: Option<TempPath>,
}

/// One job's working folder. Dropping it deletes it.
pub struct JobFolder {
    pool: Arc<CopyPool>,
    template: Arc<Template>,
    folder: Instance,
    _in_use: Arc<()>,
}

impl CopyPool {
    pub fn new(root: TempPath, id: TemplateId) -> Self {
        Self {
            template_path: root.path.join(TEMPLATE_FOLDER),
            root,
            id,
            template: OnceCell::new(),
            idle: Mutex::default(),
            copying: tokio::sync::Mutex::default(),
            last_number: AtomicU32::new(0),
            in_use: Arc::default(),
        }
    }

    pub fn template_workdir(&self) -> PathBuf {
        self.template_path.join(&self.id.workdir)
    }

    /// Lends the template itself, to a job that no other will follow. Files that changed after
    /// `until` count as written by the job.
    pub async fn take_template(self: &Arc<Self>, until: Option<SystemTime>) -> Result<JobFolder> {
        let template = self.template(until).await?;
        let path = self.template_path.clone();
        let stamps = template.snapshot.stamps.clone();
        let folder = Instance { path, stamps, changes: Changes::default(), delete_guard: None };
        Ok(self.lend(template, folder))
    }

    /// Lends a copy. If the disk has no room for another, this waits for one that is in use.
    pub async fn take_copy(self: &Arc<Self>) -> Result<JobFolder> {
        let template = self.template(None).await?;
        loop {
            let idle = lock(&self.idle).pop();
            if let Some(folder) = idle {
                // A copy that cannot be restored is replaced.
                match self.lend(template.clone(), folder).restore_if_needed().await {
                    Ok(folder) => return Ok(folder),
                    Err(_) => continue,
                }
            }
            let copying = self.copying.lock().await;
            if !lock(&self.idle).is_empty() {
                continue;
            }
            if Arc::strong_count(&self.in_use) == 1 || self.has_room_for(&template) {
                let copy = self.empty_copy(&template);
                return self.lend(template, copy).restore_if_needed().await;
            }
            drop(copying);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn template(self: &Arc<Self>, until: Option<SystemTime>) -> Result<Arc<Template>> {
        let pool = self.clone();
        let read = move || pool.read_template(until).map_err(DataError::io(ACTION));
        self.template.get_or_try_init(|| blocking(read)).await.cloned()
    }

    fn read_template(&self, until: Option<SystemTime>) -> io::Result<Arc<Template>> {
        let snapshot = Snapshot::take(&self.template_path, until)?;
        let is_project_file = |entry: &Entry| {
            !entry.is_in_environment
                && PYTHON_PROJECT_FILES.iter().any(|it| entry.name.ends_with(it))
        };
        let mut python_hook = None;
        if snapshot.entries.iter().any(is_project_file) {
            let folder = python_hook.insert(self.root.path.join("python"));
            fs::create_dir_all(&folder)?;
            fs::write(folder.join("sitecustomize.py"), include_str!("sitecustomize.py"))?;
        }
        Ok(Arc::new(Template { snapshot, python_hook }))
    }

    fn has_room_for(&self, template: &Template) -> bool {
        let copied = template.snapshot.entries.iter().filter(|entry| !entry.is_shared);
        let bytes: u64 = copied.map(|entry| entry.metadata.len()).sum();
        os::disk_space(&self.root.path).is_none_or(|DiskSpace { total, free }| {
            let reserve = (total.as_mib() / DISK_RESERVE_DIVISOR).min(bytes >> 20);
            free.as_mib() >= (bytes >> 20) + reserve
        })
    }

    fn empty_copy(&self, template: &Template) -> Instance {
        // The name is as long as the template's, so that one can replace the other inside binaries.
        let number = self.last_number.fetch_add(1, Ordering::Relaxed) + 1;
        let path = self.root.path.join(format!("{:06x}", number & 0xff_ffff));
        let count = template.snapshot.entries.len();
        Instance {
            delete_guard: Some(self.root.scratch.delete_on_drop(path.clone())),
            path,
            stamps: vec![0; count],
            changes: Changes { written: Vec::new(), stale: (0..count).collect() },
        }
    }

    fn lend(self: &Arc<Self>, template: Arc<Template>, folder: Instance) -> JobFolder {
        JobFolder { pool: self.clone(), template, folder, _in_use: self.in_use.clone() }
    }
}

impl JobFolder {
    /// The folder around the working folder.
    pub fn path(&self) -> &Path {
        &self.folder.path
    }

    pub fn workdir(&self) -> PathBuf {
        self.folder.path.join(&self.pool.id.workdir)
    }

    pub fn template_path(&self) -> &Path {
        &self.pool.template_path
    }

    /// The folder that contains the templates of all batches.
    pub fn all_templates(&self) -> &Path {
        self.pool.root.path.parent().unwrap_or(&self.pool.root.path)
    }

    pub fn python_hook(&self) -> Option<&Path> {
        self.template.python_hook.as_deref()
    }

    /// The paths that [`find_changes`](Self::find_changes) found to be new or changed.
    pub fn written(&self) -> WrittenFiles {
        WrittenFiles {
            root: self.folder.path.clone(),
            workdir: self.pool.id.workdir.clone(),
            paths: self.folder.changes.written.clone(),
        }
    }

    /// What the job has written while it still runs.
    pub async fn written_so_far(&self) -> Result<WrittenFiles> {
        let (template, stamps) = (self.template.clone(), self.folder.stamps.clone());
        let known = self.written();
        blocking(move || {
            let paths = template.snapshot.changes(&known.root, &stamps, usize::MAX).written;
            Ok(WrittenFiles { paths, ..known })
        })
        .await
    }

    /// Finds what the job wrote. Also returns a file of the template that has changed, which a job
    /// can reach only by an absolute path that the setup left elsewhere, or by a shared file.
    pub async fn find_changes(mut self) -> Result<(Self, Option<PathBuf>)> {
        let is_small = self.template.snapshot.entries.len() <= FEW_ENTRIES;
        if is_small && self.pool.id.setup.is_none() && self.compare(FEW_ENTRIES) {
            return Ok((self, None));
        }
        blocking(move || {
            self.compare(usize::MAX);
            let changed = self.changed_template_file();
            Ok((self, changed))
        })
        .await
    }

    /// Compares the folder with the snapshot. Returns false if over `limit` paths were written.
    fn compare(&mut self, limit: usize) -> bool {
        let Instance { path, stamps, changes, .. } = &mut self.folder;
        *changes = self.template.snapshot.changes(path, stamps, limit);
        changes.written.len() <= limit
    }

    /// Frees the space of what the job wrote, and offers the folder to the next job.
    pub fn release(self) {
        let Self { pool, mut folder, .. } = self;
        if folder.delete_guard.is_none() {
            return;
        }
        for name in std::mem::take(&mut folder.changes.written) {
            let path = folder.path.join(name);
            pool.root.scratch.rename_and_delete(&path);
            if path.symlink_metadata().is_ok() {
                return;
            }
        }
        lock(&pool.idle).push(folder);
    }

    /// Returns `None` for a job that ran in the template itself.
    fn changed_template_file(&self) -> Option<PathBuf> {
        self.folder.delete_guard.as_ref()?;
        let snapshot @ Snapshot { stamps, .. } = &self.template.snapshot;
        let Changes { written, stale } = snapshot.changes(self.template_path(), stamps, usize::MAX);
        let is_package_cache = |name: &PathBuf| {
            let folder = name.parent().and_then(|folder| snapshot.entry(folder));
            folder.is_some_and(|folder| folder.is_in_environment)
        };
        let mut stale = stale.into_iter().map(|index| snapshot.entries[index].name.clone());
        let mut added = written.into_iter().filter(|name| !is_package_cache(name));
        let matters = |name: &PathBuf| name.iter().all(|part| part != PYCACHE);
        let name = stale.find(matters).or_else(|| added.find(matters))?;
        Some(name.strip_prefix(&self.pool.id.workdir).unwrap_or(&name).to_owned())
    }

    async fn restore_if_needed(mut self) -> Result<Self> {
        let is_usable = |folder: Metadata| folder.is_dir() && folder.mode() & 0o700 == 0o700;
        if self.folder.changes.stale.is_empty()
            && self.path().symlink_metadata().is_ok_and(is_usable)
        {
            return Ok(self);
        }
        blocking(move || self.restore().map(|()| self).map_err(DataError::io(ACTION))).await
    }

    fn restore(&mut self) -> io::Result<()> {
        let Instance { path: root, stamps, changes, .. } = &mut self.folder;
        let template = &self.pool.template_path;
        let entries = &self.template.snapshot.entries;
        let relocation = Relocation::new(&[(template, root)])?;
        let relocation = self.pool.id.setup.is_some().then_some(&relocation);
        let stale = std::mem::take(&mut changes.stale);
        if root.is_symlink() {
            fs::remove_file(&root)?;
        }
        fs::create_dir_all(&root)?;
        fs::set_permissions(&root, fs::metadata(template)?.permissions())?;
        for entry in stale.iter().map(|index| &entries[*index]) {
            copy(entry, &template.join(&entry.name), &root.join(&entry.name), relocation)?;
        }
        // A folder gets its mode and time last, since it may be read-only.
        for index in stale.into_iter().rev() {
            let entry = &entries[index];
            let path = root.join(&entry.name);
            if entry.metadata.is_dir() {
                copy_attributes(entry, &File::open(&path)?)?;
            }
            stamps[index] = path.symlink_metadata().map_or(0, |now| entry.stamp(&now));
        }
        Ok(())
    }
}

fn copy(entry: &Entry, from: &Path, to: &Path, relocation: Option<&Relocation>) -> io::Result<()> {
    let Entry { name, metadata, .. } = entry;
    if metadata.is_dir() {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(to)?;
        return fs::set_permissions(to, Permissions::from_mode(0o700));
    } else if metadata.is_symlink() {
        let target = from.read_link()?.into_os_string();
        return symlink(relocation.map_or(target.clone(), |it| it.apply_to_text(&target)), to);
    } else if !metadata.is_file() {
        // A pipe or socket belonged to a process of the setup, which has ended.
        return Ok(());
    } else if entry.is_shared && fs::hard_link(from, to).is_ok() {
        return fs::set_permissions(to, Permissions::from_mode(metadata.mode() & !0o222));
    }
    let mut file = File::create_new(to)?;
    if let Some(relocation) = relocation.filter(|_| metadata.len() <= MAX_RELOCATED_BYTES) {
        file.write_all(&relocation.apply_to_file(name, fs::read(from)?))?;
    } else {
        // Where the file system supports it, this shares the blocks.
        io::copy(&mut File::open(from)?, &mut file)?;
    }
    copy_attributes(entry, &file)
}

fn copy_attributes(entry: &Entry, file: &File) -> io::Result<()> {
    file.set_modified(entry.metadata.modified()?)?;
    file.set_permissions(entry.metadata.permissions())
}
