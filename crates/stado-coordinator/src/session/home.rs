//! The coordinator of this home: reaching it, starting it, and reading without it.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use stado_client::{Client, ClientError};
use stado_config::{Home, Profile};
use stado_protocol::{ApiError, ErrorCode};
use stado_store::Store;
use tempfile::TempDir;
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::Answer;
use crate::hub::Records;
use crate::{Result, http, prepare_home, stores};

const START_TIMEOUT: Duration = Duration::from_secs(45);
const LARGEST_LOG: u64 = 10 << 20;

pub(super) struct AtHome {
    home: Home,
    profile: Result<Profile>,
    pub client: Client,
    reader: Mutex<Option<Arc<Reader>>>,
}

/// The read handlers, served to this process alone.
struct Reader {
    client: Client,
    records: Records,
    _server: AbortOnDropHandle<()>,
    _folder: TempDir,
}

impl AtHome {
    pub fn new(home: &Home, profile: Result<Profile>) -> Result<Self> {
        let client = Client::over_socket(&home.socket())?;
        Ok(Self { home: home.clone(), profile, client, reader: Mutex::default() })
    }

    pub async fn has_coordinator(&self) -> bool {
        UnixStream::connect(self.home.socket()).await.is_ok()
    }

    pub async fn is_attended_from_elsewhere(&self) -> bool {
        if !self.profile.as_ref().is_ok_and(|profile| profile.database.is_some()) {
            return false;
        }
        let Ok(reader) = self.reader().await else { return false };
        // The lease of this home's own last coordinator outlasts it by some seconds.
        let ended = fs::read_to_string(self.home.last_term()).unwrap_or_default();
        reader.records.store.acting().await.ok().flatten().is_some_and(|it| it.term != ended)
    }

    pub async fn read_alone<T>(&self, call: &impl AsyncFn(&Client) -> Answer<T>) -> Answer<T> {
        match self.reader().await {
            Ok(reader) => call(&reader.client).await,
            Err(error) if error.retryable => Err(ClientError::Unavailable(error)),
            Err(error) => Err(ClientError::Api(error)),
        }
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

    async fn reader(&self) -> Result<Arc<Reader>> {
        let mut reader = self.reader.lock().await;
        // One that found no deployment would go on finding none.
        match reader.clone().filter(|reader| !reader.records.namespace.is_empty()) {
            Some(reader) => Ok(reader),
            None => Ok(reader.insert(Arc::new(self.start_reader().await?)).clone()),
        }
    }

    async fn start_reader(&self) -> Result<Reader> {
        let profile = self.profile.as_ref().map_err(Clone::clone)?;
        let store = match &profile.database {
            Some(url) => Store::open_server(url.expose(), url, 2).await,
            None => Store::open_existing(&self.home.database()).await,
        };
        let store = store.map_err(stores::failure)?;
        let deployment = store.deployment().await.map_err(stores::failure)?;
        let objects = stores::objects(&self.home, profile);
        let records = Records::new(store, objects, deployment.as_ref(), profile);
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
            _server: http::serve(listener, http::for_readers(records.clone())),
            records,
            _folder: folder,
        })
    }

    pub async fn start_coordinator(&self) -> Result<()> {
        self.profile.as_ref().map_err(Clone::clone)?;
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

    pub fn silence(&self) -> ApiError {
        let log = self.home.coordinator_log();
        let problem = format!("the coordinator does not answer; its log is {}", log.display());
        ApiError::new(ErrorCode::InfraDown, problem)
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
