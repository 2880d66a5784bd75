//! Checks and uploads the files that a job is sent: its working folder, inputs and mounts.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use stado_client::{Session, workdir};
use stado_content::{ContentError, Listing, list_input, list_workdir};
use stado_core::Size;
use stado_model::{Bundle, JobSpec, Mount, WorkdirSource};

use crate::context::Context;
use crate::failure::refused;
use crate::{output, progress};

pub struct Data {
    /// The working folder and its size limit.
    pub workdir: Option<(PathBuf, Size)>,
    /// The inputs and mounts that come from this computer.
    pub uploads: Vec<(Place, PathBuf)>,
    /// These files are not sent, since their values would then be stored unencrypted.
    pub env_files: Vec<PathBuf>,
}

/// Where a job finds an upload.
pub enum Place {
    Input(String),
    Mount(String),
}

impl Data {
    pub fn is_empty(&self) -> bool {
        self.workdir.is_none() && self.uploads.is_empty()
    }

    pub fn check(&self) -> Result<()> {
        if let Some((folder, _)) = &self.workdir {
            check_is_folder(folder)?;
        }
        for (place, path) in &self.uploads {
            let problem = match path.metadata() {
                Ok(found) if found.is_file() || found.is_dir() => continue,
                Ok(_) => format!("{} is not a file or a folder; save it as one", path.display()),
                Err(error) => format!("cannot read {}: {error}; check the path", path.display()),
            };
            return Err(refused(format!("--{place}: {problem}")));
        }
        Ok(())
    }

    /// Estimates the disk space that the files need on a machine, for a dry run.
    pub async fn estimate_disk(&self, mut excluded: Vec<PathBuf>) -> Result<Size> {
        let inputs: Vec<_> = self.uploads.iter().map(|(_, path)| path.clone()).collect();
        let workdir = self.workdir.clone();
        blocking(move || {
            let mut input_bytes = 0;
            for path in &inputs {
                input_bytes += list_input(path, &excluded)?.bytes();
            }
            excluded.extend(inputs);
            // A real submit reports why a folder cannot be sent.
            let listing =
                workdir.and_then(|(path, limit)| list_workdir(&path, &excluded, limit).ok());
            Ok(JobSpec::disk_for_data(listing.map_or(0, |it| it.bytes()), input_bytes))
        })
        .await
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(name) => write!(f, "input {name}"),
            Self::Mount(path) => write!(f, "mount {path}"),
        }
    }
}

/// Uploads the data of one or more batches. What several of them share is sent once.
pub struct Uploader<'a> {
    session: &'a Session,
    all: Vec<&'a Data>,
    excluded: Vec<PathBuf>,
    /// By folder, and by the paths in it that mounts cover.
    workdirs: BTreeMap<(PathBuf, Vec<PathBuf>), (Bundle, Option<WorkdirSource>)>,
    uploads: BTreeMap<PathBuf, Bundle>,
}

impl<'a> Uploader<'a> {
    /// No upload has the paths in `excluded`, and no working folder has an input of any of `all`.
    pub fn new(session: &'a Session, all: Vec<&'a Data>, mut excluded: Vec<PathBuf>) -> Self {
        excluded.extend(all.iter().flat_map(|data| data.env_files.clone()));
        Self { session, all, excluded, workdirs: BTreeMap::new(), uploads: BTreeMap::new() }
    }

    /// Uploads `data`, and records the bundles in `spec`.
    pub async fn send(&mut self, data: &Data, spec: &mut JobSpec) -> Result<()> {
        if let Some((folder, limit)) = &data.workdir {
            let (bundle, source) =
                self.workdir(folder, *limit, covered_by_mounts(folder, spec)).await?;
            spec.bundle = Some(bundle);
            spec.source = source;
        }
        for (place, path) in &data.uploads {
            let bundle = self.upload(place, path).await?;
            match place {
                Place::Input(name) => {
                    spec.inputs.insert(name.clone(), bundle);
                }
                Place::Mount(at) => {
                    if let Some(mount) = spec.mounts.iter_mut().find(|mount| mount.path == *at) {
                        mount.content = Some(bundle);
                    }
                }
            }
        }
        Ok(())
    }

    async fn workdir(
        &mut self,
        folder: &Path,
        limit: Size,
        mount_points: Vec<PathBuf>,
    ) -> Result<(Bundle, Option<WorkdirSource>)> {
        let key = (real_path(folder), mount_points.clone());
        if let Some(sent) = self.workdirs.get(&key) {
            return Ok(sent.clone());
        }
        self.note_what_is_left_out(folder);
        let uploads = self.all.iter().flat_map(|data| &data.uploads).map(|(_, path)| path);
        let mut excluded: Vec<_> = uploads.chain(&self.excluded).cloned().collect();
        excluded.extend(mount_points.iter().cloned());
        let sent = upload_workdir(self.session, folder.to_owned(), limit, excluded).await?;
        self.workdirs.insert(key, sent.clone());
        Ok(sent)
    }

    async fn upload(&mut self, place: &Place, path: &Path) -> Result<Bundle> {
        if let Some(sent) = self.uploads.get(&real_path(path)) {
            return Ok(sent.clone());
        }
        let sent =
            upload_input(self.session, path, self.excluded.clone(), &place.to_string()).await?;
        self.uploads.insert(real_path(path), sent.clone());
        Ok(sent)
    }

    fn note_what_is_left_out(&self, folder: &Path) {
        let mut notes = BTreeSet::new();
        for (place, path) in self.all.iter().flat_map(|data| &data.uploads) {
            let Some(file) = name_inside(folder, path) else { continue };
            notes.extend(match place {
                Place::Input(name) => {
                    Some(format!("The job finds {file} only as $STADO_INPUT_DIR/{name}."))
                }
                Place::Mount(at) => {
                    (*at != file).then(|| format!("The job finds {file} only as {at}."))
                }
            });
        }
        let env_files = self.all.iter().flat_map(|data| &data.env_files);
        for file in env_files.filter_map(|path| name_inside(folder, path)) {
            notes.insert(format!("Left out {file}; the job gets its values as variables."));
        }
        notes.iter().for_each(output::note);
    }
}

/// Uploads a file or folder whatever its ignore files say. `what` is for the progress bar.
pub async fn upload_input(
    session: &Session,
    path: &Path,
    excluded: Vec<PathBuf>,
    what: &str,
) -> Result<Bundle> {
    let root = path.to_owned();
    let listing = blocking(move || list_input(&root, &excluded)).await?;
    upload(session, listing, what, path).await
}

/// The paths in the working folder at which the job finds another source. They are not sent.
fn covered_by_mounts(folder: &Path, spec: &JobSpec) -> Vec<PathBuf> {
    let is_inside = |mount: &&Mount| !mount.path.starts_with(['/', '~']);
    let paths = spec.mounts.iter().filter(is_inside).map(|mount| folder.join(&mount.path));
    paths.filter(|path| path.exists() && !path.is_symlink()).collect()
}

fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// The folders that Stado keeps on this computer. A job is never sent them.
pub fn own_folders(context: &Context) -> Vec<PathBuf> {
    let store = context.profile().ok().and_then(|profile| profile.storage.folder());
    let home = context.home().ok().map(|home| home.root().to_owned());
    home.into_iter().chain(store.cloned()).collect()
}

/// Uploads `folder` to replace an earlier batch's working folder, with the same exclusions. There
/// is no source for a folder whose path is not UTF-8.
pub async fn send_workdir(
    context: &Context,
    session: &Session,
    folder: &Path,
    limit: Size,
    previous: Option<&WorkdirSource>,
) -> Result<(Bundle, Option<WorkdirSource>)> {
    check_is_folder(folder)?;
    let mut excluded = own_folders(context);
    excluded.extend(previous.into_iter().flat_map(|previous| previous.excluded.clone()));
    upload_workdir(session, folder.to_owned(), limit, excluded).await
}

fn check_is_folder(workdir: &Path) -> Result<()> {
    if !workdir.is_dir() {
        return Err(refused(format!("--workdir: {} is not a folder", workdir.display())));
    }
    Ok(())
}

async fn upload_workdir(
    session: &Session,
    folder: PathBuf,
    limit: Size,
    excluded: Vec<PathBuf>,
) -> Result<(Bundle, Option<WorkdirSource>)> {
    let (listing, ignored, source) = blocking(move || {
        let listing = list_workdir(&folder, &excluded, limit)?;
        let ignored = listing.large_and_ignored(&excluded);
        let source = workdir::source_of(&listing, &folder, &excluded);
        Ok((listing, ignored, source))
    })
    .await?;
    if let Some(names) = output::join(ignored.iter().map(|path| escape_path(path)), ", ") {
        output::note(format!(
            "Left out as ignored, and large: {names}. Send what the job needs with --input \
             NAME=PATH."
        ));
    }
    Ok((upload(session, listing, "working folder", Path::new("")).await?, source))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ContentError> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?.map_err(refused)
}

fn escape_path(path: &Path) -> String {
    path.to_string_lossy().escape_debug().to_string()
}

/// The name of `path` relative to `folder`, if it is inside it.
fn name_inside(folder: &Path, path: &Path) -> Option<String> {
    let real = path.canonicalize().ok()?;
    let name = real.strip_prefix(folder.canonicalize().ok()?).ok()?;
    (!name.as_os_str().is_empty()).then(|| escape_path(name))
}

async fn upload(session: &Session, listing: Listing, what: &str, root: &Path) -> Result<Bundle> {
    listing.notices.iter().for_each(output::note);
    for file in &listing.left_out {
        let file = escape_path(&root.join(file));
        output::note(format!(
            "Left out {file}, which may contain secrets; pass its values with --env-file."
        ));
    }
    let bar = progress::byte_bar(format!("Sending the {what}"), listing.bytes());
    let uploaded = session.upload(listing, &|bytes| bar.inc(bytes)).await;
    bar.finish_and_clear();
    Ok(uploaded?)
}
