//! The files that a job is sent: its working folder and its inputs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use indicatif::{HumanBytes, ProgressBar};
use stado_api::archive::{self, ArchiveError, Listing};
use stado_coordinator::{Session, Watcher};
use stado_core::Size;
use stado_model::{Bundle, JobSpec};

use crate::failure::refused;
use crate::input::from_home;
use crate::{output, progress};

#[derive(Clone)]
pub struct Input {
    name: String,
    path: PathBuf,
}

impl Input {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (name, path) = (text.split_once('=').filter(|(_, path)| !path.is_empty()))
            .ok_or("write NAME=PATH, as in --input data=./images")?;
        archive::check_input_name(name)?;
        Ok(Self { name: name.to_owned(), path: from_home(path) })
    }
}

pub struct Data {
    /// With the most that it may hold.
    pub workdir: Option<(PathBuf, Size)>,
    pub inputs: Vec<Input>,
}

impl Data {
    pub fn is_empty(&self) -> bool {
        self.workdir.is_none() && self.inputs.is_empty()
    }

    pub fn check(&self) -> Result<()> {
        if let Some((missing, _)) = self.workdir.as_ref().filter(|(folder, _)| !folder.is_dir()) {
            return Err(refused(format!("--workdir: {} is not a folder", missing.display())));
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

    /// Sends it all, less the paths in `ours`, and names it in `spec`.
    pub async fn send(
        self,
        session: &Session,
        ours: Vec<PathBuf>,
        spec: &mut JobSpec,
    ) -> Result<()> {
        if let Some((folder, limit)) = self.workdir {
            let inputs = self.inputs.iter().map(|input| input.path.clone());
            let (root, excluded) = (folder.clone(), Vec::from_iter(inputs.chain(ours.clone())));
            let (listing, ignored) = blocking(move || {
                let listing = archive::list_workdir(&root, &excluded, limit)?;
                let ignored = listing.large_and_ignored(&excluded);
                Ok((listing, ignored))
            })
            .await?;
            note_ignored(&ignored);
            self.inputs.iter().for_each(|input| note_if_inside(input, &folder));
            spec.bundle = Some(upload(session, listing, "working folder", Path::new("")).await?);
        }
        for Input { name, path } in self.inputs {
            let (root, ours) = (path.clone(), ours.clone());
            let listing = blocking(move || archive::list_input(&root, &ours)).await?;
            let bundle = upload(session, listing, &format!("input {name}"), &path).await?;
            spec.inputs.insert(name, bundle);
        }
        Ok(())
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ArchiveError> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?.map_err(refused)
}

fn shown(path: &Path) -> String {
    path.to_string_lossy().escape_debug().to_string()
}

fn note_ignored(ignored: &[PathBuf]) {
    if !ignored.is_empty() {
        let names = ignored.iter().map(|path| shown(path)).collect::<Vec<_>>().join(", ");
        output::note(format!(
            "Left out as ignored, and large: {names}. Send what the job needs with --input \
             NAME=PATH."
        ));
    }
}

fn note_if_inside(Input { name, path }: &Input, folder: &Path) {
    if let (Ok(real), Ok(folder)) = (path.canonicalize(), folder.canonicalize())
        && let Ok(inside) = real.strip_prefix(&folder)
        && real != folder
    {
        let inside = shown(inside);
        output::note(format!("The job finds {inside} only as $STADO_INPUT_DIR/{name}."));
    }
}

async fn upload(session: &Session, listing: Listing, what: &str, root: &Path) -> Result<Bundle> {
    for file in &listing.left_out {
        let file = shown(&root.join(file));
        output::note(format!(
            "Left out {file}, which may hold secrets; pass values with --secret."
        ));
    }
    let bar = progress::of_bytes(format!("Sending the {what}"), listing.bytes());
    let watcher = Bar { bar: bar.clone(), read: AtomicU64::new(0) };
    let uploaded = session.upload(listing, Arc::new(watcher)).await;
    bar.finish_and_clear();
    Ok(uploaded?)
}

struct Bar {
    bar: ProgressBar,
    read: AtomicU64,
}

impl Watcher for Bar {
    fn read(&self, bytes: u64) {
        let read = self.read.fetch_add(bytes, Ordering::Relaxed) + bytes;
        self.bar.set_message(format!("({} read)", HumanBytes(read)));
    }

    fn sent(&self, bytes: u64) {
        self.bar.inc(bytes);
    }

    fn stored(&self, bytes: u64) {
        self.bar.set_position(bytes);
    }
}
