//! The routes for jobs, the queue and tokens.

use std::io::SeekFrom;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use reqwest::{Method, RequestBuilder};
use stado_core::Money;
use stado_model::{
    AttemptId, BatchId, Bundle, JobId, MachineId, MarketOrder, Preview, QueueState, Target, Update,
};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio_util::io::ReaderStream;

use crate::operator_requests::checked;
use crate::transport::{CallResult, Client, ClientError};
use stado_content::table::PackedTable;
use stado_content::{Body, Part};
use stado_protocol::{
    ApiError, CostQuery, CostReport, FleetRequest, Health, Page, QueueRequest, REVISION_TIMEOUT,
    ReleaseRequest, Releasing, RerunRequest, ResultNotes, SpendReport, Status, SubmitRequest,
    Submitted, TokenBudget, TokenList, TokenMade, TokenRequest, TokenStatus,
};

const TIMEOUT: Duration = Duration::from_mins(1);
const UPLOAD_TIMEOUT: Duration = Duration::from_hours(24);

impl Client {
    /// Checks whether `submit` would be refused, before a working folder is uploaded.
    pub async fn check(&self, request: &SubmitRequest) -> CallResult<()> {
        self.call(self.api(Method::POST, "batches/check").json(request)).await
    }

    /// For each bundle, None if the coordinator has all of it, or else the offset to resume from.
    pub async fn bundle_progress(&self, bundles: &[&Bundle]) -> CallResult<Vec<Option<u64>>> {
        self.json(self.api(Method::POST, "bundles/progress").json(bundles)).await
    }

    /// Sends a part from `offset` on. Returns false if the stored bytes have another hash.
    pub async fn put_bundle(
        &self,
        Part { bundle, body, .. }: &Part,
        offset: u64,
        on_sent: impl Fn(u64) + Send + Sync + 'static,
    ) -> CallResult<bool> {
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

    pub async fn put_table(&self, PackedTable { table, bytes }: &PackedTable) -> CallResult<()> {
        self.call(self.upload(&format!("tables/{}", table.object.sha256)).body(bytes.clone())).await
    }

    pub async fn rerun(&self, request: &RerunRequest) -> CallResult<Submitted> {
        self.json(self.api(Method::POST, "batches/rerun").json(request)).await
    }

    pub async fn submit(&self, request: &SubmitRequest) -> CallResult<Submitted> {
        self.json(self.api(Method::POST, "batches").json(request)).await
    }

    /// What `submit` would rent. It is not refused for a job that nothing could run.
    pub async fn preview(&self, request: &SubmitRequest) -> CallResult<Preview> {
        self.json(self.api(Method::POST, "batches/preview").json(request)).await
    }

    pub async fn update(&self, batch: BatchId, update: Update) -> CallResult<()> {
        self.call(self.api(Method::PATCH, &format!("batches/{batch}")).json(&update)).await
    }

    pub async fn status(&self, target: Option<Target>, page: Page) -> CallResult<Status> {
        self.json(self.status_request(target, page)).await
    }

    /// The status without the jobs' costs and checkpoints, which are slow to read.
    pub async fn progress(&self, target: Option<Target>, page: Page) -> CallResult<Status> {
        self.json(self.status_request(target, page).query(&[("costs", false)])).await
    }

    /// The status with only the jobs that return large results or cannot save their checkpoint.
    pub async fn notable(&self, target: Target) -> CallResult<Status> {
        self.json(self.api(Method::GET, &format!("status/{target}/notable"))).await
    }

    /// What the first `limit` jobs left behind, or all of them.
    pub async fn result_notes(
        &self,
        target: Target,
        limit: Option<u32>,
    ) -> CallResult<ResultNotes> {
        let get = self.api(Method::GET, &format!("status/{target}/result-notes"));
        self.json(get.query(&[("limit", limit)])).await
    }

    pub async fn cost(&self, query: CostQuery) -> CallResult<CostReport> {
        self.json(self.api(Method::GET, "cost").query(&query)).await
    }

    /// Returns the present revision of jobs, machines and logs, once it differs from `seen` or a
    /// few seconds have passed.
    pub async fn next_revision(&self, seen: Option<u64>) -> CallResult<u64> {
        let get = self.request(Method::GET, "/v1/revision", Some(REVISION_TIMEOUT * 2));
        self.json(get.query(&[("seen", seen)])).await
    }

    pub async fn cancel(&self, target: Target) -> CallResult<()> {
        self.call(self.api(Method::POST, &format!("cancel/{target}"))).await
    }

    /// The next part of an attempt's log; empty at its present end.
    pub async fn log(&self, attempt: AttemptId, offset: u64) -> CallResult<Bytes> {
        self.part(attempt, "log", offset).await
    }

    /// The next part of the archive of an attempt's outputs; empty at its end.
    pub async fn outputs(&self, attempt: AttemptId, offset: u64) -> CallResult<Bytes> {
        self.part(attempt, "outputs", offset).await
    }

    /// The next part of a job's checkpoint. It is not found once a newer one has replaced it.
    pub async fn checkpoint(&self, job: JobId, archive: &Bundle, offset: u64) -> CallResult<Bytes> {
        let get = self.api(Method::GET, &format!("jobs/{job}/checkpoints/{}", archive.sha256));
        self.bytes(get.query(&[("offset", offset)])).await
    }

    /// Records the order, and returns the machines to watch for its confirmation.
    pub async fn release(&self, request: &ReleaseRequest) -> CallResult<Releasing> {
        self.json(self.api(Method::POST, "machines/release").json(request)).await
    }

    /// Keeps a machine from counting as idle for the next ten seconds.
    pub async fn report_login(&self, machine: MachineId) -> CallResult<()> {
        self.json(self.api(Method::POST, &format!("machines/{}/use", machine.0))).await
    }

    pub async fn change_fleet(&self, host: &str, request: &FleetRequest) -> CallResult<()> {
        self.call(self.api(Method::POST, &format!("hosts/{}", checked(host)?)).json(request)).await
    }

    pub async fn set_queue(&self, state: QueueState) -> CallResult<()> {
        self.call(self.api(Method::PUT, "queue").json(&QueueRequest { state })).await
    }

    /// `provider` is an id. This returns once the marketplace has answered.
    pub async fn order_market(&self, provider: &str, order: MarketOrder) -> CallResult<()> {
        self.call(self.api(Method::POST, &format!("markets/{provider}")).json(&order)).await
    }

    /// `name` must have passed [`user_name`](stado_protocol::user_name), here and below.
    pub async fn create_token(&self, name: &str, request: &TokenRequest) -> CallResult<TokenMade> {
        self.json(self.api(Method::PUT, &format!("tokens/{name}")).json(request)).await
    }

    pub async fn set_token_budget(
        &self,
        name: &str,
        daily_budget: Option<Money>,
    ) -> CallResult<()> {
        self.call(
            self.api(Method::PUT, &format!("tokens/{name}/budget"))
                .json(&TokenBudget { daily_budget }),
        )
        .await
    }

    pub async fn revoke_token(&self, name: &str) -> CallResult<()> {
        self.call(self.api(Method::DELETE, &format!("tokens/{name}"))).await
    }

    pub async fn tokens(&self) -> CallResult<Vec<TokenStatus>> {
        Ok(self.json::<TokenList>(self.api(Method::GET, "tokens")).await?.tokens)
    }

    pub async fn spend(&self) -> CallResult<SpendReport> {
        self.json(self.api(Method::GET, "spend")).await
    }

    /// The coordinators' certificate, in PEM.
    pub async fn certificate(&self) -> CallResult<String> {
        self.json(self.api(Method::GET, "certificate")).await
    }

    /// The raw response to a GET of a path and query below `/v1/`.
    pub async fn get(&self, path: &str) -> CallResult<Bytes> {
        self.bytes(self.api(Method::GET, path)).await
    }

    pub(crate) async fn health(&self) -> CallResult<Health> {
        self.json(self.request(Method::GET, "/healthz", Some(TIMEOUT))).await
    }

    pub async fn stop(&self) -> CallResult<()> {
        self.call(self.api(Method::POST, "coordinator/stop")).await
    }

    fn status_request(&self, target: Option<Target>, page: Page) -> RequestBuilder {
        let path = target.map_or_else(|| "status".to_owned(), |target| format!("status/{target}"));
        self.api(Method::GET, &path).query(&page)
    }

    async fn part(&self, attempt: AttemptId, stream: &str, offset: u64) -> CallResult<Bytes> {
        let get = self.api(Method::GET, &format!("attempts/{attempt}/{stream}"));
        self.bytes(get.query(&[("offset", offset)])).await
    }

    fn api(&self, method: Method, path: &str) -> RequestBuilder {
        self.request(method, &format!("/v1/{path}"), Some(TIMEOUT))
    }

    fn upload(&self, path: &str) -> RequestBuilder {
        self.api(Method::PUT, path).timeout(UPLOAD_TIMEOUT)
    }
}
