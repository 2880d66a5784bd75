//! An attempt's mounts. Each is its own copy of a source, which is at the mount's path while a
//! command runs. What the job changes in a writable one is saved as it runs, and when it ends.

mod bucket;
mod changes;
mod points;
mod save;
mod unsaved;

use std::convert::Infallible;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use stado_model::{AttemptId, Mount, Outcome, Source};
use stado_protocol::content::SaveNumber;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use self::changes::{Activity, Changes, Synced};
pub use self::points::{Bind, MountPoints};
use self::points::{Claim, Point};
use self::save::Destination;
pub use self::unsaved::send_unsaved;
use crate::data::cache::{Cache, Replica, Request};
use crate::data::error::{DataError, Result, blocking};
use crate::data::transfer::{Client, Progress, TransferError};
use crate::data::workdir::CLOCK_TICK;
use crate::data::{AttemptDir, Log, scratch};
use crate::runtime::Runtime;

const WHAT: &str = "mount";
const MIN_SAVE_INTERVAL: Duration = Duration::from_secs(5);
const MAX_SAVE_INTERVAL: Duration = Duration::from_mins(5);
/// The pause after a save is this many times as long as the save.
const PAUSE_FACTOR: u32 = 10;
/// Other jobs may change a bucket folder between its listing and its download.
const MAX_LISTINGS: u32 = 5;

pub struct Mounts {
    attempt: AttemptId,
    client: Client,
    cache: Cache,
    points: MountPoints,
    opened: Mutex<Vec<Opened>>,
}

struct Opened {
    mount: Mount,
    replica: Replica,
    /// Where the job finds it, if it has been placed.
    seen_at: PathBuf,
    writable: Option<Writable>,
}

struct Writable {
    destination: Destination,
    synced: Synced,
    saves: u32,
    /// Whether a save was cut short, which the source may or may not have.
    is_uncertain: bool,
}

/// What [`Mounts::remove`] undoes.
#[derive(Default)]
pub struct Placement {
    /// The bind mounts that the command is to start with.
    pub binds: Vec<Bind>,
    /// The folders that were made in the working folder, each before its parent.
    folders: Vec<PathBuf>,
    _claim: Option<Claim>,
}

impl Mounts {
    pub fn new(attempt: AttemptId, client: Client, cache: Cache, points: MountPoints) -> Self {
        Self { attempt, client, cache, points, opened: Mutex::default() }
    }

    /// Fetches the mounts, unless that has been done.
    pub async fn open(&self, mounts: &[Mount]) -> Result<()> {
        let mut opened = self.opened.lock().await;
        if opened.len() < mounts.len() {
            *opened = try_join_all((0..).zip(mounts).map(|(at, it)| self.open_one(at, it))).await?;
            // A write must get a later time than the download did.
            sleep(CLOCK_TICK).await;
        }
        Ok(())
    }

    async fn open_one(&self, position: u32, mount: &Mount) -> Result<Opened> {
        let client = self.client.clone();
        let destination =
            Destination::new((self.attempt, position), mount, client, Progress::default());
        let mut listings = 1;
        let replica = loop {
            let request = request_for(mount, &destination).await?;
            let may_list_again = !request.is_read_only && listings < MAX_LISTINGS;
            match self.cache.replica(request, WHAT).await {
                Err(DataError::Remote { cause, .. })
                    if cause.is_stale_listing() && may_list_again =>
                {
                    listings += 1;
                }
                replica => break replica?,
            }
        };
        let mount = mount.clone();
        blocking(move || {
            let mut writable = None;
            if !replica.request().is_read_only {
                let synced = Synced::of(&replica).map_err(DataError::io("read the mount"))?;
                writable = Some(Writable { destination, synced, saves: 0, is_uncertain: false });
            }
            Ok(Opened { mount, replica, seen_at: PathBuf::new(), writable })
        })
        .await
    }

    /// Puts each mount at its path. It may wait for another job to leave that path.
    pub async fn place(
        &self,
        workdir: &Path,
        home: &Path,
        log: &Log,
    ) -> Result<Placement, Outcome> {
        let mut all = self.opened.lock().await;
        let mut points = Vec::new();
        for opened in &mut *all {
            let path = &opened.mount.path;
            opened.seen_at = path.strip_prefix("~/").map_or(workdir.join(path), |it| home.join(it));
            if !opened.is_in_workdir() {
                let content = opened.writable.is_none().then(|| opened.replica.root().clone());
                let bind = Bind { from: opened.replica.path(), to: opened.seen_at.clone() };
                points.push(Point { bind, content });
            }
        }
        let mut placement = Placement::default();
        if !points.is_empty() {
            let claim = self.points.claim(points, log).await?;
            placement.binds = claim.binds();
            placement._claim = Some(claim);
        }
        for opened in all.iter_mut().filter(|opened| opened.is_in_workdir()) {
            opened.move_into(workdir, &mut placement.folders)?;
        }
        Ok(placement)
    }

    /// Takes the mounts away again, so that they do not count as files that the job wrote.
    pub async fn remove(&self, placement: Placement) {
        for opened in &mut *self.opened.lock().await {
            if let Err(error) = opened.replica.move_home() {
                tracing::debug!("a job has moved its mount: {error}");
            }
        }
        for folder in &placement.folders {
            let _ = fs::remove_dir(folder);
        }
    }

    /// Saves as the job runs, and writes any problem to its log.
    pub async fn save_periodically(&self, runtime: &Arc<dyn Runtime>, log: &Log) -> Infallible {
        let mut reported = None;
        let mut pause = MIN_SAVE_INTERVAL;
        if self.opened.lock().await.iter().all(|opened| opened.writable.is_none()) {
            return std::future::pending().await;
        }
        loop {
            sleep(pause).await;
            let began = Instant::now();
            let runtime = runtime.clone();
            let open_files = blocking(move || Ok(runtime.files_open_for_writing())).await;
            let problem = self.save(Some(open_files.unwrap_or_default())).await.err();
            let problem = problem.map(|error| error.to_string());
            if let Some(problem) = problem.as_ref().filter(|_| problem != reported) {
                log.write_notice(&format!("{problem}; this is tried again"));
            }
            reported = problem;
            pause = (began.elapsed() * PAUSE_FACTOR).clamp(MIN_SAVE_INTERVAL, MAX_SAVE_INTERVAL);
        }
    }

    /// `open_files` are those that are being written, or None if no command is running.
    pub async fn save(&self, open_files: Option<Vec<PathBuf>>) -> Result<()> {
        let mut first_error = Ok(());
        for opened in &mut *self.opened.lock().await {
            first_error = first_error.and(opened.save(open_files.as_deref()).await);
        }
        first_error
    }

    /// Leaves what is unsaved in the attempt's folder, to be sent with its results. Returns warnings.
    pub async fn finish(&self, files: &AttemptDir) -> Result<Vec<String>> {
        let all = std::mem::take(&mut *self.opened.lock().await);
        if all.is_empty() {
            return Ok(Vec::new());
        }
        let folder = files.unsaved_mounts.clone();
        let finish = move || {
            let each = (0..).zip(all).map(|(position, it)| it.finish(position, &folder));
            Vec::from_iter(each).into_iter().filter_map(Result::transpose).collect()
        };
        blocking(finish).await
    }
}

async fn request_for(mount: &Mount, destination: &Destination) -> Result<Request> {
    let mut root = mount.content.clone();
    let mut is_writable = mount.source.as_ref().is_some_and(Source::is_writable);
    if is_writable {
        let latest = destination.open().await.map_err(DataError::fetching(WHAT))?;
        (root, is_writable) = (Some(latest.content), latest.is_writable);
    }
    let root = root.ok_or(TransferError::BadAnswer).map_err(DataError::fetching(WHAT))?;
    let origin = mount.source.as_ref().map_or(mount.path.clone(), Source::to_string);
    Ok(Request { root, origin, is_read_only: !is_writable })
}

impl Opened {
    fn is_in_workdir(&self) -> bool {
        !self.mount.path.starts_with(['/', '~'])
    }

    fn move_into(&mut self, workdir: &Path, made: &mut Vec<PathBuf>) -> Result<(), Outcome> {
        let path = Path::new(&self.mount.path);
        let parent = path.parent().unwrap_or(path);
        let missing = parent.ancestors().map(|it| workdir.join(it)).filter(|it| !it.exists());
        made.splice(0..0, missing);
        let _ = fs::remove_dir(&self.seen_at);
        let is_free = self.seen_at.symlink_metadata().is_err();
        if !is_free || stado_content::make_folders(workdir, parent).is_err() {
            return Err(Outcome::Rejected(format!(
                "cannot mount {path:?}, since the working folder has a file in its way; choose \
                 another path"
            )));
        }
        Ok(self.replica.move_to(&self.seen_at).map_err(DataError::io("place the mount"))?)
    }

    async fn save(&mut self, open_files: Option<&[PathBuf]>) -> Result<()> {
        let Some(writable) = &mut self.writable else { return Ok(()) };
        let action = format!("save the mount {}", self.mount.path);
        let root = self.replica.path();
        let activity = open_files.map(|open| Activity::new(open, &[&root, &self.seen_at]));
        writable.destination.settle(&mut writable.synced);
        let synced = writable.synced.clone();
        let find = move || Ok(Changes::find(root, &synced, activity.as_ref()));
        let changes = blocking(find).await?.map_err(DataError::io(&action))?;
        if changes.is_empty() && !writable.is_uncertain {
            return Ok(());
        }
        writable.saves += 1;
        writable.is_uncertain = true;
        let number = SaveNumber { number: writable.saves };
        let saved = writable.destination.save(changes, &writable.synced, number).await;
        writable.synced = saved.map_err(DataError::transfer(&action))?.synced;
        writable.is_uncertain = false;
        Ok(())
    }

    /// Returns a warning, if there is one. It blocks.
    fn finish(self, position: u32, unsaved_folder: &Path) -> Result<Option<String>> {
        let Self { mount, mut replica, writable, .. } = self;
        let path = &mount.path;
        let Some(Writable { mut destination, mut synced, saves, is_uncertain }) = writable else {
            let warning = format!("the job changed the read-only mount {path}, which is not kept");
            return Ok((!replica.is_intact()).then_some(warning));
        };
        if !replica.path().symlink_metadata().is_ok_and(|it| it.is_dir()) {
            return Ok(Some(format!(
                "the job moved or deleted the mount {path} itself, so its last changes are not saved"
            )));
        }
        let action = format!("save the mount {path}");
        let failed = DataError::io(&action);
        destination.settle(&mut synced);
        let find = || Changes::find(replica.path(), &synced, None);
        // A folder that the job has made unreadable must not cost the other changes.
        let unlock = |_| scratch::make_writable(&replica.path()).and_then(|()| find());
        if !find().or_else(unlock).map_err(failed)?.is_empty() || is_uncertain {
            unsaved::keep(unsaved_folder, position, &mount, replica, &synced).map_err(failed)?;
        } else if saves > 0 {
            // Without this, the next job on this machine is only slower.
            let _ = replica.record(&synced.manifest, synced.stamps.to_vec());
        }
        Ok(None)
    }
}
