use std::io::SeekFrom;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;
use stado_core::Money;
use stado_model::{
    AttemptId, BatchId, Bundle, JobId, MachineId, MarketOrder, Preview, QueueState, Target, Update,
};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio_util::io::ReaderStream;

use crate::transport::Transport;
use stado_content::table::PackedTable;
use stado_content::{Body, Part};
use stado_protocol::{
    ApiError, CostQuery, CostReport, ErrorCode, FleetRequest, Page, QueueRequest, ReleaseRequest,
    Releasing, RerunRequest, ResultNotes, SpendReport, Status, SubmitRequest, Submitted, Token,
    TokenBudget, TokenList, TokenMade, TokenRequest, TokenStatus,
};

/// The job API. Every call is safe to repeat.
#[derive(Clone)]
pub struct Client(Transport);

#[derive(Debug)]
pub enum ClientError {
    /// No coordinator listens, or it went away before it had answered.
    Unreachable,
    /// It is stopping, or waits for its database or for its turn to act.
    Unavailable(ApiError),
    /// It stands by, and the one at this host and port acts.
    Moved {
        address: String,
        token: Token,
    },
    Api(ApiError),
}

type Result<T> = std::result::Result<T, ClientError>;

const PATIENCE: Duration = Duration::from_mins(1);
const UPLOAD_PATIENCE: Duration = Duration::from_hours(24);

impl Client {
    /// The longest that a coordinator keeps a client waiting for the next revision.
    pub const REVISION_WAIT: Duration = Duration::from_secs(5);

    pub fn over_socket(path: &Path) -> std::result::Result<Self, ApiError> {
        Transport::over_socket(path).map(Self)
    }

    /// `address` is a host and port.
    pub fn over_tls(address: &str, token: Token) -> std::result::Result<Self, ApiError> {
        Transport::over_tls(address, token).map(Self)
    }

    /// Says whether `submit` would be refused, before a working folder is sent for nothing.
    pub async fn check(&self, request: &SubmitRequest) -> Result<()> {
        self.done(self.request(Method::POST, "batches/check").json(request)).await
    }

    /// For each, nothing if the coordinator has all of it, or else where to go on from.
    pub async fn bundle_progress(&self, bundles: &[&Bundle]) -> Result<Vec<Option<u64>>> {
        self.json(self.request(Method::POST, "bundles/progress").json(bundles)).await
    }

    /// Sends a part from `offset` on. False if what the coordinator then had was not that part.
    pub async fn put_bundle(
        &self,
        Part { bundle, body, .. }: &Part,
        offset: u64,
        on_sent: impl Fn(u64) + Send + Sync + 'static,
    ) -> Result<bool> {
        let offset = offset.min(bundle.bytes);
        let body = match body {
            Body::Bytes(bytes) => bytes.slice(offset as usize..).into(),
            Body::File(path) => {
                let unreadable = |error| {
                    let problem = format!("cannot read {}: {error}", path.display());
                    ClientError::Api(ApiError::refused(problem))
                };
                let mut file = tokio::fs::File::open(path).await.map_err(unreadable)?;
                file.seek(SeekFrom::Start(offset)).await.map_err(unreadable)?;
                let rest = ReaderStream::with_capacity(file.take(bundle.bytes - offset), 256 << 10);
                reqwest::Body::wrap_stream(rest.inspect_ok(move |read| on_sent(read.len() as u64)))
            }
        };
        let put = self.upload(&format!("bundles/{}", bundle.sha256));
        self.json(put.query(&[("offset", offset), ("bytes", bundle.bytes)]).body(body)).await
    }

    pub async fn put_table(&self, PackedTable { table, bytes }: &PackedTable) -> Result<()> {
        self.done(self.upload(&format!("tables/{}", table.object.sha256)).body(bytes.clone())).await
    }

    pub async fn rerun(&self, request: &RerunRequest) -> Result<Submitted> {
        self.json(self.request(Method::POST, "batches/rerun").json(request)).await
    }

    pub async fn submit(&self, request: &SubmitRequest) -> Result<Submitted> {
        self.json(self.request(Method::POST, "batches").json(request)).await
    }

    /// What `submit` would rent. It is not refused for a job that nothing could run.
    pub async fn preview(&self, request: &SubmitRequest) -> Result<Preview> {
        self.json(self.request(Method::POST, "batches/preview").json(request)).await
    }

    pub async fn update(&self, batch: BatchId, update: Update) -> Result<()> {
        self.done(self.request(Method::PATCH, &format!("batches/{batch}")).json(&update)).await
    }

    pub async fn status(&self, target: Option<Target>, page: Page) -> Result<Status> {
        self.json(self.status_request(target, page)).await
    }

    /// The status without the jobs' costs and checkpoints, which are slow to read.
    pub async fn progress(&self, target: Option<Target>, page: Page) -> Result<Status> {
        self.json(self.status_request(target, page).query(&[("costs", false)])).await
    }

    /// The status with only the jobs that return large results or cannot save their checkpoint.
    pub async fn notable(&self, target: Target) -> Result<Status> {
        self.json(self.request(Method::GET, &format!("status/{target}/notable"))).await
    }

    /// What the first `limit` jobs left behind, or all of them.
    pub async fn result_notes(&self, target: Target, limit: Option<u32>) -> Result<ResultNotes> {
        let get = self.request(Method::GET, &format!("status/{target}/result-notes"));
        self.json(get.query(&[("limit", limit)])).await
    }

    pub async fn cost(&self, query: CostQuery) -> Result<CostReport> {
        self.json(self.request(Method::GET, "cost").query(&query)).await
    }

    /// Returns the present revision of jobs, machines and logs, once it differs from `seen` or a
    /// few seconds have passed.
    pub async fn next_revision(&self, seen: Option<u64>) -> Result<u64> {
        let get = self.0.request(Method::GET, "revision", Self::REVISION_WAIT * 2);
        self.json(get.query(&[("seen", seen)])).await
    }

    pub async fn cancel(&self, target: Target) -> Result<()> {
        self.done(self.request(Method::POST, &format!("cancel/{target}"))).await
    }

    /// The next part of an attempt's log; empty at its present end.
    pub async fn log(&self, attempt: AttemptId, offset: u64) -> Result<Bytes> {
        self.part(attempt, "log", offset).await
    }

    /// The next part of the archive of an attempt's outputs; empty at its end.
    pub async fn outputs(&self, attempt: AttemptId, offset: u64) -> Result<Bytes> {
        self.part(attempt, "outputs", offset).await
    }

    /// The next part of a job's checkpoint. It is not found once a newer one has replaced it.
    pub async fn checkpoint(&self, job: JobId, archive: &Bundle, offset: u64) -> Result<Bytes> {
        let get = self.request(Method::GET, &format!("jobs/{job}/checkpoints/{}", archive.sha256));
        self.0.send(get.query(&[("offset", offset)])).await
    }

    /// Records the order, and returns the machines to watch for its confirmation.
    pub async fn release(&self, request: &ReleaseRequest) -> Result<Releasing> {
        self.json(self.request(Method::POST, "machines/release").json(request)).await
    }

    /// Keeps a machine from counting as idle for the next ten seconds.
    pub async fn note_use(&self, machine: MachineId) -> Result<()> {
        self.json(self.request(Method::POST, &format!("machines/{}/use", machine.0))).await
    }

    /// `host` must have passed [`check_host_name`](stado_protocol::check_host_name).
    pub async fn change_fleet(&self, host: &str, request: &FleetRequest) -> Result<()> {
        self.done(self.request(Method::POST, &format!("hosts/{host}")).json(request)).await
    }

    pub async fn set_queue(&self, state: QueueState) -> Result<()> {
        self.done(self.request(Method::PUT, "queue").json(&QueueRequest { state })).await
    }

    /// `provider` is an id. This returns once the marketplace has answered.
    pub async fn order_market(&self, provider: &str, order: MarketOrder) -> Result<()> {
        self.done(self.request(Method::POST, &format!("markets/{provider}")).json(&order)).await
    }

    /// `name` must have passed [`user_name`](stado_protocol::user_name), here and below.
    pub async fn create_token(&self, name: &str, request: &TokenRequest) -> Result<TokenMade> {
        self.json(self.request(Method::PUT, &format!("tokens/{name}")).json(request)).await
    }

    pub async fn set_token_budget(&self, name: &str, daily_budget: Option<Money>) -> Result<()> {
        self.done(
            self.request(Method::PUT, &format!("tokens/{name}/budget"))
                .json(&TokenBudget { daily_budget }),
        )
        .await
    }

    pub async fn revoke_token(&self, name: &str) -> Result<()> {
        self.done(self.request(Method::DELETE, &format!("tokens/{name}"))).await
    }

    pub async fn tokens(&self) -> Result<Vec<TokenStatus>> {
        Ok(self.json::<TokenList>(self.request(Method::GET, "tokens")).await?.tokens)
    }

    pub async fn spend(&self) -> Result<SpendReport> {
        self.json(self.request(Method::GET, "spend")).await
    }

    /// The coordinators' certificate, in PEM.
    pub async fn certificate(&self) -> Result<String> {
        self.json(self.request(Method::GET, "certificate")).await
    }

    /// The answer as it came, to a path and query below `/v1/`.
    pub async fn get(&self, path: &str) -> Result<Bytes> {
        self.0.send(self.request(Method::GET, path)).await
    }

    pub async fn stop(&self) -> Result<()> {
        self.done(self.request(Method::POST, "coordinator/stop")).await
    }

    fn status_request(&self, target: Option<Target>, page: Page) -> RequestBuilder {
        let path = target.map_or_else(|| "status".to_owned(), |target| format!("status/{target}"));
        self.request(Method::GET, &path).query(&page)
    }

    async fn part(&self, attempt: AttemptId, stream: &str, offset: u64) -> Result<Bytes> {
        let get = self.request(Method::GET, &format!("attempts/{attempt}/{stream}"));
        self.0.send(get.query(&[("offset", offset)])).await
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.0.request(method, path, PATIENCE)
    }

    fn upload(&self, path: &str) -> RequestBuilder {
        self.0.request(Method::PUT, path, UPLOAD_PATIENCE)
    }

    /// The answer is not read, so a later release can put something in it.
    async fn done(&self, request: RequestBuilder) -> Result<()> {
        self.0.send(request).await.map(drop)
    }

    async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        serde_json::from_slice(&self.0.send(request).await?).map_err(|error| {
            let problem = format!(
                "the coordinator's answer cannot be read ({error}); if it is another version of \
                 Stado, run `stado coordinator stop`"
            );
            ClientError::Api(ApiError::new(ErrorCode::Unknown, problem))
        })
    }
}
