use std::io::SeekFrom;
use std::path::Path;

use bytes::Bytes;
use futures_util::TryStreamExt;
use reqwest::{RequestBuilder, Response};
use serde::de::DeserializeOwned;
use stado_model::{
    AttemptId, BatchId, Bundle, MachineId, MarketOrder, Preview, QueueState, Target, Update,
};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio_util::io::ReaderStream;

use crate::archive::{Body, Part};
use crate::table::PackedTable;
use crate::{
    ApiError, CostQuery, CostReport, ErrorCode, FleetRequest, Page, ReleaseRequest, RerunRequest,
    Status, SubmitRequest, Submitted,
};

/// The job API. Every call is safe to repeat.
#[derive(Clone)]
pub struct Client(reqwest::Client);

#[derive(Debug)]
pub enum ClientError {
    /// No coordinator listens, or it went away before it had answered.
    Unreachable,
    Api(ApiError),
}

type Result<T> = std::result::Result<T, ClientError>;

impl Client {
    pub fn over_socket(path: &Path) -> std::result::Result<Self, ApiError> {
        // Without roots, which take longer to load than a command takes to run.
        let client = reqwest::Client::builder().unix_socket(path).tls_certs_only([]).no_proxy();
        client.build().map(Self).map_err(|error| ApiError::new(ErrorCode::Unknown, error))
    }

    /// Says whether `submit` would be refused, before a working folder is sent for nothing.
    pub async fn check(&self, request: &SubmitRequest) -> Result<()> {
        json(self.0.post(url("batches/check")).json(request)).await
    }

    /// For each, nothing if the coordinator has all of it, or else where to go on from.
    pub async fn bundle_progress(&self, bundles: &[&Bundle]) -> Result<Vec<Option<u64>>> {
        json(self.0.post(url("bundles/progress")).json(bundles)).await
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
                    ClientError::Api(ApiError::new(ErrorCode::Refused, problem))
                };
                let mut file = tokio::fs::File::open(path).await.map_err(unreadable)?;
                file.seek(SeekFrom::Start(offset)).await.map_err(unreadable)?;
                let rest = ReaderStream::with_capacity(file.take(bundle.bytes - offset), 256 << 10);
                reqwest::Body::wrap_stream(rest.inspect_ok(move |read| on_sent(read.len() as u64)))
            }
        };
        let put = self.0.put(url(&format!("bundles/{}", bundle.sha256)));
        json(put.query(&[("offset", offset), ("bytes", bundle.bytes)]).body(body)).await
    }

    pub async fn put_table(&self, PackedTable { table, bytes }: &PackedTable) -> Result<()> {
        json(self.0.put(url(&format!("tables/{}", table.object.sha256))).body(bytes.clone())).await
    }

    pub async fn rerun(&self, request: &RerunRequest) -> Result<Submitted> {
        json(self.0.post(url("batches/rerun")).json(request)).await
    }

    pub async fn submit(&self, request: &SubmitRequest) -> Result<Submitted> {
        json(self.0.post(url("batches")).json(request)).await
    }

    /// What `submit` would rent. It is not refused for a job that nothing could run.
    pub async fn preview(&self, request: &SubmitRequest) -> Result<Preview> {
        json(self.0.post(url("batches/preview")).json(request)).await
    }

    pub async fn update(&self, batch: BatchId, update: Update) -> Result<()> {
        json(self.0.patch(url(&format!("batches/{batch}"))).json(&update)).await
    }

    pub async fn status(&self, target: Option<Target>, page: Page) -> Result<Status> {
        json(self.status_request(target, page)).await
    }

    /// The status without the jobs' costs, which take a reading of all that their machines ran.
    pub async fn progress(&self, target: Option<Target>, page: Page) -> Result<Status> {
        json(self.status_request(target, page).query(&[("costs", false)])).await
    }

    pub async fn cost(&self, query: CostQuery) -> Result<CostReport> {
        json(self.0.get(url("cost")).query(&query)).await
    }

    /// Returns the present revision of jobs, machines and logs, once it differs from `seen` or a
    /// few seconds have passed.
    pub async fn next_revision(&self, seen: Option<u64>) -> Result<u64> {
        json(self.0.get(url("revision")).query(&[("seen", seen)])).await
    }

    pub async fn cancel(&self, target: Target) -> Result<()> {
        json(self.0.post(url(&format!("cancel/{target}")))).await
    }

    /// The next part of an attempt's log; empty at its present end.
    pub async fn log(&self, attempt: AttemptId, offset: u64) -> Result<Bytes> {
        self.part(attempt, "log", offset).await
    }

    /// The next part of the archive of an attempt's outputs; empty at its end.
    pub async fn outputs(&self, attempt: AttemptId, offset: u64) -> Result<Bytes> {
        self.part(attempt, "outputs", offset).await
    }

    /// Records the order, and returns the machines to watch for its confirmation.
    pub async fn release(&self, request: &ReleaseRequest) -> Result<Vec<MachineId>> {
        json(self.0.post(url("machines/release")).json(request)).await
    }

    /// `host` must have passed [`check_host_name`](crate::check_host_name).
    pub async fn change_fleet(&self, host: &str, request: &FleetRequest) -> Result<()> {
        json(self.0.post(url(&format!("hosts/{host}"))).json(request)).await
    }

    pub async fn set_queue(&self, state: QueueState) -> Result<()> {
        json(self.0.put(url("queue")).json(&state)).await
    }

    /// `provider` is an id. This returns once the marketplace has answered.
    pub async fn order_market(&self, provider: &str, order: MarketOrder) -> Result<()> {
        json(self.0.post(url(&format!("markets/{provider}"))).json(&order)).await
    }

    pub async fn stop(&self) -> Result<()> {
        json(self.0.post(url("coordinator/stop"))).await
    }

    fn status_request(&self, target: Option<Target>, page: Page) -> RequestBuilder {
        let path = target.map_or_else(|| "status".to_owned(), |target| format!("status/{target}"));
        self.0.get(url(&path)).query(&page)
    }

    async fn part(&self, attempt: AttemptId, stream: &str, offset: u64) -> Result<Bytes> {
        let get = self.0.get(url(&format!("attempts/{attempt}/{stream}")));
        body(get.query(&[("offset", offset)])).await
    }
}

fn url(path: &str) -> String {
    format!("http://stado/v1/{path}")
}

async fn body(request: RequestBuilder) -> Result<Bytes> {
    let response: Response = request.send().await.map_err(|_| ClientError::Unreachable)?;
    let status = response.status();
    let body = response.bytes().await.map_err(|_| ClientError::Unreachable)?;
    match status.as_u16() {
        200..300 => Ok(body),
        // The coordinator is on its way out.
        503 => Err(ClientError::Unreachable),
        _ => Err(ClientError::Api(serde_json::from_slice(&body).unwrap_or_else(|_| {
            let words = String::from_utf8_lossy(&body);
            ApiError::new(ErrorCode::Refused, format!("the coordinator answered {status}: {words}"))
        }))),
    }
}

async fn json<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    serde_json::from_slice(&body(request).await?).map_err(|error| {
        let problem = format!(
            "the coordinator's answer cannot be read ({error}); if it is another version of \
             Stado, run `stado coordinator stop`"
        );
        ClientError::Api(ApiError::new(ErrorCode::Unknown, problem))
    })
}
