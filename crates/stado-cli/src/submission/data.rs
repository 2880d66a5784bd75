//! Checks and uploads the files that a job is sent: its working folder and its inputs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use indicatif::HumanBytes;
use stado_client::{Session, UploadEvent, workdir};
use stado_content::{ArchiveError, Listing, list_input, list_workdir};
use stado_core::Size;
use stado_model::{Bundle, JobSpec, WorkdirSource};
use stado_options::values::Input;

use crate::context::Context;
use crate::failure::refused;
use crate::{output, progress};

pub struct Data {
    /// The working folder and its size limit.
    pub workdir: Option<(PathBuf, Size)>,
    pub inputs: Vec<Input>,
    /// These files are not sent, since their values would then be stored unencrypted.
    pub env_files: Vec<PathBuf>,
}

impl Data {
    pub fn check(&self) -> Result<()> {
        if let Some((folder, _)) = &self.workdir {
            check_is_folder(folder)?;
        }
        let mut names = BTreeSet::new();
        for Input { name, path } in &self.inputs {
            let problem = match path.metadata() {
                _ if !names.insert(name) => "the name is given twice; keep one".to_owned(),
                Ok(found) if found.is_file() || found.is_dir() => continue,
                Ok(_) => format!("{} is not a file or a folder; save it as one", path.display()),
                Err(error) => format!("cannot read {}: {error}; check the path", path.display()),
            };
            return Err(refused(format!("--input {name}: {problem}")));
        }
        Ok(())
    }

    /// Estimates the disk space that the files need on a machine, for a dry run.
    pub async fn estimate_disk(&self, mut excluded: Vec<PathBuf>) -> Result<Size> {
        let inputs: Vec<_> = self.inputs.iter().map(|input| input.path.clone()).collect();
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

    /// Uploads everything except the paths in `excluded`, and records the bundles in `spec`.
    pub async fn send(
        self,
        session: &Session,
        mut excluded: Vec<PathBuf>,
        spec: &mut JobSpec,
    ) -> Result<()> {
        excluded.extend_from_slice(&self.env_files);
        if let Some((folder, limit)) = self.workdir {
            let inputs = self.inputs.iter().map(|input| input.path.clone());
            let with_inputs = inputs.chain(excluded.clone()).collect();
            for Input { name, path } in &self.inputs {
                if let Some(file) = name_inside(&folder, path) {
                    output::note(format!("The job finds {file} only as $STADO_INPUT_DIR/{name}."));
                }
            }
            for file in self.env_files.iter().filter_map(|path| name_inside(&folder, path)) {
                output::note(format!("Left out {file}; the job gets its values as variables."));
            }
            let (bundle, source) = upload_workdir(session, folder, limit, with_inputs).await?;
            spec.bundle = Some(bundle);
            spec.source = source;
        }
        for Input { name, path } in self.inputs {
            let root = path.clone();
            let excluded = excluded.clone();
            let listing = blocking(move || list_input(&root, &excluded)).await?;
            let bundle = upload(session, listing, &format!("input {name}"), &path).await?;
            spec.inputs.insert(name, bundle);
        }
        Ok(())
    }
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
    work: impl FnOnce() -> Result<T, ArchiveError> + Send + 'static,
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
    let shown = bar.clone();
    let total_read = AtomicU64::new(0);
    let on_event = move |event| match event {
        UploadEvent::Read(bytes) => {
            let read = total_read.fetch_add(bytes, Ordering::Relaxed) + bytes;
            shown.set_message(format!("({} read)", HumanBytes(read)));
        }
        UploadEvent::Sent(bytes) => shown.inc(bytes),
        UploadEvent::Stored(bytes) => shown.set_position(bytes),
    };
    let uploaded = session.upload(listing, Arc::new(on_event)).await;
    bar.finish_and_clear();
    Ok(uploaded?)
}
