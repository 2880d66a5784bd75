//! A command's way to the job API. A command that changes or waits for jobs starts a background
//! coordinator if none runs; one that only reads serves itself with the same handlers.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::Duration;

use stado_api::{ApiError, Client, ClientError, ErrorCode, Page};
use stado_config::{Home, Profile};
use stado_model::QueueState;
use stado_store::{Objects, Store};
use tempfile::TempDir;
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Command;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::hub::Records;
use crate::{Result, http, identity, prepare_home};

const START_TIMEOUT: Duration = Duration::from_secs(45);
const MOST_STARTS: u32 = 3;
const LARGEST_LOG: u64 = 10 << 20;

pub struct Session {
    home: Home,
    /// Or why the profile does not load. A running coordinator can be reached all the same.
    objects: Result<Objects>,
    client: Client,
    reader: OnceCell<Reader>,
}

/// The read handlers, served to this process alone.
struct Reader {
    client: Client,
    _server: AbortOnDropHandle<()>,
    _folder: TempDir,
}

/// Paces a loop that looks at the jobs each time they change.
#[derive(Default)]
pub struct Changes {
    seen: Option<(u64, Instant)>,
}

impl Session {
    pub fn new(home: &Home, profile: Result<&Profile, impl ToString>) -> Result<Self> {
        let objects = profile.map(|profile| Objects::in_folder(profile.storage.clone()));
        Ok(Self {
            home: home.clone(),
            objects: objects.map_err(ApiError::misconfigured),
            client: Client::over_socket(&home.socket())?,
            reader: OnceCell::new(),
        })
    }

    /// A new key for a submit.
    pub fn request_key() -> Result<String> {
        identity::random::<16>().map(hex::encode)
    }

    pub async fn has_coordinator(&self) -> bool {
        UnixStream::connect(self.home.socket()).await.is_ok()
    }

    /// Makes a call that only reads. This never starts a coordinator, and creates nothing.
    pub async fn read<T>(
        &self,
        call: impl AsyncFn(&Client) -> Result<T, ClientError>,
    ) -> Result<T> {
        match call(&self.client).await {
            Err(ClientError::Unreachable) => {}
            answer => return answer.map_err(|error| self.explain(error)),
        }
        let reader = self.reader.get_or_try_init(|| self.start_reader()).await?;
        call(&reader.client).await.map_err(|error| self.explain(error))
    }

    /// Makes a call that needs a coordinator, again with a new one if that one goes away.
    pub async fn write<T>(
        &self,
        call: impl AsyncFn(&Client) -> Result<T, ClientError>,
    ) -> Result<T> {
        for _ in 0..MOST_STARTS {
            match call(&self.client).await {
                Err(ClientError::Unreachable) => self.start_coordinator().await?,
                answer => return answer.map_err(|error| self.explain(error)),
            }
        }
        call(&self.client).await.map_err(|error| self.explain(error))
    }

    /// As [`write`](Self::write), for a question. It refuses to start a coordinator that would
    /// begin to run queued jobs, and to rent for them.
    pub async fn consult<T>(
        &self,
        call: impl AsyncFn(&Client) -> Result<T, ClientError>,
    ) -> Result<T> {
        match call(&self.client).await {
            Err(ClientError::Unreachable) => {}
            answer => return answer.map_err(|error| self.explain(error)),
        }
        let status = self.read(async |api| api.progress(None, Page::default()).await).await?;
        if status.counts.queued > 0 && status.queue == QueueState::Open {
            return Err(ApiError::new(
                ErrorCode::Refused,
                "prices come from a coordinator, and starting one would also start the queued jobs \
                 that `stado status` lists; run `stado coordinator` to let them go on, or `stado \
                 cancel` them, and ask again",
            ));
        }
        self.write(call).await
    }

    /// Returns once something may have changed, which on the first call is at once.
    pub async fn next_change(&self, changes: &mut Changes) -> Result<()> {
        // Watching must not slow a sweep that changes a thousand times a second.
        if let Some((_, at)) = changes.seen {
            sleep_until(at + Duration::from_millis(20)).await;
        }
        let seen = changes.seen.map(|(revision, _)| revision);
        let revision = self.write(async |client| client.next_revision(seen).await).await?;
        changes.seen = Some((revision, Instant::now()));
        Ok(())
    }

    /// Returns, once it has gone, whether a coordinator was running.
    pub async fn stop_coordinator(&self) -> Result<bool> {
        if !self.has_coordinator().await {
            return Ok(false);
        }
        // It may be gone before it has answered.
        if let Err(ClientError::Api(error)) = self.client.stop().await {
            return Err(error);
        }
        let lock = File::open(self.home.coordinator_lock()).map_err(ApiError::broken)?;
        let deadline = Instant::now() + START_TIMEOUT;
        // A command that waits for jobs may already have started the next one.
        while lock.try_lock().is_err() && !self.has_coordinator().await {
            if Instant::now() > deadline {
                return Err(ApiError::new(ErrorCode::Timeout, "the coordinator has not stopped"));
            }
            sleep(Duration::from_millis(5)).await;
        }
        Ok(true)
    }

    async fn start_reader(&self) -> Result<Reader> {
        let objects = self.objects.clone()?;
        let store = Store::open_existing(&self.home.database()).await.map_err(ApiError::broken)?;
        let deployment = store.deployment().await.map_err(ApiError::broken)?;
        let namespace =
            deployment.map(|deployment| deployment.namespace).unwrap_or_default().into();
        let private = Permissions::from_mode(0o700);
        let cannot = |error| {
            ApiError::misconfigured(format!(
                "cannot make a socket in {}: {error}; set TMPDIR to a short path of a folder",
                std::env::temp_dir().display()
            ))
        };
        let folder = tempfile::Builder::new().permissions(private).tempdir().map_err(cannot)?;
        let socket = folder.path().join("s");
        let listener = UnixListener::bind(&socket).map_err(cannot)?;
        Ok(Reader {
            client: Client::over_socket(&socket)?,
            _server: http::serve(
                listener,
                http::for_readers(Records {
                    store,
                    objects,
                    namespace,
                    activities: Default::default(),
                }),
            ),
            _folder: folder,
        })
    }

    async fn start_coordinator(&self) -> Result<()> {
        self.objects.as_ref().map_err(Clone::clone)?;
        prepare_home(&self.home)?;
        let cannot = |error| ApiError::broken(format!("cannot start a coordinator: {error}"));
        let mut child = Command::new(std::env::current_exe().map_err(cannot)?)
            .args(["coordinator", "--background", "--json"])
            .env("STADO_HOME", self.home.root())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(open_log(&self.home).map_err(cannot)?)
            .spawn()
            .map_err(cannot)?;
        let deadline = Instant::now() + START_TIMEOUT;
        while !self.has_coordinator().await && Instant::now() < deadline {
            // One that lost the race to another command's has left that one listening.
            if child.try_wait().map_err(cannot)?.is_some() && !self.has_coordinator().await {
                let output = child.wait_with_output().await.map_err(cannot)?;
                return serde_json::from_slice::<ApiError>(&output.stdout).map_or(Ok(()), Err);
            }
            sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    }

    fn explain(&self, error: ClientError) -> ApiError {
        match error {
            ClientError::Api(error) => error,
            ClientError::Unreachable => ApiError::new(
                ErrorCode::InfraDown,
                format!(
                    "the coordinator does not answer; its log is {}",
                    self.home.coordinator_log().display()
                ),
            ),
        }
    }
}

/// The log of the background processes. One that has grown large is set aside first.
pub(crate) fn open_log(home: &Home) -> io::Result<File> {
    let path = home.coordinator_log();
    if fs::metadata(&path).is_ok_and(|metadata| metadata.len() > LARGEST_LOG) {
        fs::rename(&path, path.with_extension("log.old"))?;
    }
    OpenOptions::new().create(true).append(true).open(path)
}
