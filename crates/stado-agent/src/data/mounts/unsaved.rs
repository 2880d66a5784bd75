//! The last changes to a mount, which wait in the attempt's folder and so outlast a restart.
//!
//! ```text
//! mounts/POSITION/files      the job's copy
//! mounts/POSITION/manifest   what the source has of it
//! mounts/POSITION/about.json the mount, and the stamps of the files that are as the source has them
//! ```

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use stado_content::Manifest;
use stado_model::{AttemptId, Mount, Outcome, Report};
use stado_protocol::content::SaveNumber;

use super::changes::{Changes, Synced};
use super::save::{Destination, Saved};
use crate::data::cache::{Cache, Replica, Request};
use crate::data::error::DataError;
use crate::data::scratch;
use crate::data::transfer::{Client, Progress, TransferError, blocking};
use crate::util::{dir_entries, read_json, write_json};

#[derive(Serialize, Deserialize)]
struct About {
    position: u32,
    mount: Mount,
    request: Request,
    stamps: Vec<u64>,
}

/// It blocks.
pub(super) fn keep(
    all: &Path,
    position: u32,
    mount: &Mount,
    replica: Replica,
    synced: &Synced,
) -> io::Result<()> {
    let folder = all.join(position.to_string());
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("manifest"), synced.manifest.encode()?)?;
    let (request, stamps) = (replica.request().clone(), synced.stamps.to_vec());
    write_json(
        &folder.join("about.json"),
        &About { position, mount: mount.clone(), request, stamps },
    )?;
    replica.into_files(&folder.join("files"))
}

/// Saves each mount in `all`. A job that succeeded fails if that cannot be done.
pub async fn send_unsaved(
    all: &Path,
    attempt: AttemptId,
    (client, progress): (&Client, &Progress),
    cache: &Cache,
    report: &mut Report,
) {
    for folder in Vec::from_iter(dir_entries(all).map(|entry| entry.path())) {
        let about = read_json::<About>(&folder.join("about.json"));
        // The cache has the files of one that has been sent.
        let Some(about) = about.filter(|_| folder.join("files").exists()) else { continue };
        let (client, progress) = (client.clone(), progress.clone());
        let destination =
            Destination::new((attempt, about.position), &about.mount, client, progress);
        let path = about.mount.path.clone();
        match send(folder, about, destination, cache.clone()).await {
            Ok(left_out) => report.summary.warnings.extend(describe(&path, &left_out)),
            Err(error) => {
                let is_final = matches!(error, TransferError::Refused(_));
                let problem = DataError::transfer(&format!("save the mount {path}"))(error);
                if report.outcome == Outcome::Exited(0) {
                    report.outcome = match is_final {
                        true => Outcome::Rejected(problem.to_string()),
                        false => problem.clone().into(),
                    };
                }
                report.summary.warnings.push(problem.to_string());
            }
        }
    }
}

async fn send(
    folder: PathBuf,
    About { request, stamps, .. }: About,
    mut destination: Destination,
    cache: Cache,
) -> Result<Vec<(PathBuf, String)>, TransferError> {
    let files = folder.join("files");
    let (root, manifest) = (files.clone(), folder.join("manifest"));
    let find = move || -> io::Result<_> {
        let manifest = Manifest::decode(&fs::read(manifest)?)?.into();
        let synced = Synced { manifest, stamps: stamps.into() };
        Ok((Changes::find(root, &synced, None)?, synced))
    };
    let (changes, synced) = blocking(find).await?;
    let Saved { synced, left_out } = destination.save(changes, &synced, SaveNumber::LAST).await?;
    let keep = move || {
        // Without this, the next job on this machine is only slower.
        let _ = cache.keep_replica(&files, request, &synced.manifest, synced.stamps.to_vec());
        scratch::delete(&folder);
        Ok(())
    };
    let _ = blocking(keep).await;
    Ok(left_out)
}

fn describe(mount: &str, left_out: &[(PathBuf, String)]) -> Option<String> {
    let ((name, reason), others) = left_out.split_first()?;
    let others = match others.len() {
        0 => String::new(),
        count => format!(", and neither are {count} more"),
    };
    Some(format!("{name:?} in the mount {mount} is not saved ({reason}){others}"))
}
