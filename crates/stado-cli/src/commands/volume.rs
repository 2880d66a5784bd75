//! `stado volume`: lists, fills, fetches and deletes volumes.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Subcommand;
use jiff::Timestamp;
use serde_json::json;
use stado_client::{Session, routes};
use stado_content::Links;
use stado_core::Size;
use stado_model::{Volume, VolumeName, VolumeVersion};
use stado_protocol::VolumeAddition;
use stado_protocol::content::ContentId;

use crate::context::Context;
use crate::failure::refused;
use crate::output::{self, counted};
use crate::progress;
use crate::submission::data::{own_folders, upload_input};

#[derive(Subcommand)]
pub enum Command {
    /// List your volumes, or the versions of one
    Ls {
        /// The volume whose versions to list
        name: Option<VolumeName>,
    },
    /// Add a file, or the contents of a folder, to a volume; it is created if it does not exist
    Put {
        /// The volume
        name: VolumeName,
        /// A file or folder; it replaces the volume's files that have the same names
        path: PathBuf,
    },
    /// Copy a volume into a folder
    Get {
        /// The volume
        name: VolumeName,
        /// The folder; its files that have the same names are replaced
        dir: PathBuf,
        /// An earlier version, by the number that `stado volume ls NAME` shows
        #[arg(long = "version", value_name = "NUMBER")]
        number: Option<u64>,
    },
    /// Delete a volume, with all its versions
    Rm {
        /// The volume
        name: VolumeName,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let session = context.session()?;
        match self {
            Self::Ls { name: None } => {
                let list = session.call(routes::VOLUMES, &()).await?;
                context.report(&list, || volume_table(&list.volumes))
            }
            Self::Ls { name: Some(name) } => {
                let volume = session.call(routes::VOLUME.at(name), &()).await?;
                context.report(&volume, || version_table(&volume))
            }
            Self::Put { name, path } => put(context, &session, &name, &path).await,
            Self::Get { name, dir, number } => get(context, &session, name, &dir, number).await,
            Self::Rm { name } => {
                session.call(routes::DELETE_VOLUME.at(&name), &()).await?;
                context.report(&json!({"name": name}), || format!("Deleted the volume {name}."))
            }
        }
    }
}

async fn put(context: &Context, session: &Session, name: &VolumeName, path: &Path) -> Result<()> {
    let unnamed = || refused(format!("{} has a name that is not UTF-8; rename it", path.display()));
    let file_name = path.file_name().filter(|_| path.is_file());
    let file_name = file_name.map(|it| it.to_str().map(str::to_owned).ok_or_else(unnamed));
    let file_name = file_name.transpose()?;
    let content = upload_input(session, path, own_folders(context), "files").await?;
    let addition = VolumeAddition { content, file_name };
    let volume = session.call(routes::ADD_TO_VOLUME.at(name), &addition).await?;
    context.report(&volume, || {
        let (files, bytes) = volume.latest().map_or((0, 0), |it| (it.files, it.content.bytes));
        format!("The volume {name} has {} ({}).", counted(files as usize, "file"), size(bytes))
    })
}

async fn get(
    context: &Context,
    session: &Session,
    name: VolumeName,
    dir: &Path,
    number: Option<u64>,
) -> Result<()> {
    let volume = session.call(routes::VOLUME.at(&name), &()).await?;
    let version = volume.versions.iter().rfind(|it| number.is_none_or(|n| it.number == n));
    if let (Some(number), None) = (number, version) {
        let problem = format!("{name} has no version {number}; see `stado volume ls {name}`");
        return Err(refused(problem));
    }
    let cannot_make = |error| refused(format!("cannot make {}: {error}", dir.display()));
    std::fs::create_dir_all(dir).map_err(cannot_make)?;
    let mut files = 0;
    if let Some(VolumeVersion { content, .. }) = version {
        let id = ContentId::Volume(name.clone(), content.sha256.clone());
        let manifest = session.manifest(&id).await?;
        manifest.check(Links::Inner, Size::mib(u64::MAX)).map_err(refused)?;
        let bar = progress::byte_bar(format!("Fetching the volume {name}"), manifest.bytes());
        let fetched = session.download(&id, manifest.into(), dir, &|bytes| bar.inc(bytes)).await;
        bar.finish_and_clear();
        files = fetched?;
    }
    let number = version.map(|version| version.number);
    context.report(&json!({"name": name, "version": number, "files": files}), || {
        format!("Fetched {} into {}.", counted(files as usize, "file"), dir.display())
    })
}

fn volume_table(volumes: &[Volume]) -> String {
    if volumes.is_empty() {
        return "no volumes".to_owned();
    }
    let row = |volume: &Volume| {
        let [version, files, size, saved, by] = volume.latest().map(cells).unwrap_or_default();
        let user = volume.user.clone().unwrap_or_default();
        [volume.name.to_string(), user, version, files, size, saved, by]
    };
    let header = ["VOLUME", "USER", "VERSION", "FILES", "SIZE", "SAVED", "BY"];
    output::table_with_optional(header, &["USER"], volumes.iter().map(row))
}

fn version_table(volume: &Volume) -> String {
    if volume.versions.is_empty() {
        return format!("Nothing has been saved to {} yet.", volume.name);
    }
    output::table(["VERSION", "FILES", "SIZE", "SAVED", "BY"], volume.versions.iter().map(cells))
}

fn cells(version: &VolumeVersion) -> [String; 5] {
    [
        version.number.to_string(),
        version.files.to_string(),
        size(version.content.bytes),
        format!("{} ago", output::time_between(version.saved_at, Timestamp::now())),
        version.saved_by.map_or("put".to_owned(), |batch| batch.to_string()),
    ]
}

fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}
