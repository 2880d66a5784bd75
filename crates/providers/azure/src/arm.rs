//! The client for Azure Resource Manager: ids, versions, pages and operations.

use std::fmt;

use stado_core::prelude::*;

use crate::descriptor;
use crate::vendor_api::{AzureApi, POLL, Problem};

const BASE_URL: &str = "https://management.azure.com";

pub(crate) const COMPUTE_VERSION: &str = "2026-04-01";

/// The id of a resource or a collection, which is also its path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Id(Vec<String>);

impl Id {
    pub(crate) fn new(segments: &[&str]) -> Self {
        Self(Vec::new()).join(segments)
    }

    pub(crate) fn join(&self, segments: &[&str]) -> Self {
        Self(self.0.iter().cloned().chain(segments.iter().map(ToString::to_string)).collect())
    }

    /// What the resource provider `namespace` keeps at `path` within this scope.
    pub(crate) fn with_provider(&self, namespace: &str, path: &[&str]) -> Self {
        self.join(&["providers", namespace]).join(path)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|segment| write!(f, "/{segment}"))
    }
}

/// Whether the resource `id` is `scope` or lies within it. Azure varies the case of both.
pub(crate) fn is_within(id: &str, scope: &str) -> bool {
    let [id, scope] = [id, scope].map(|id| format!("{}/", id.trim_end_matches('/').to_lowercase()));
    id.starts_with(&scope)
}

pub(crate) fn last_segment(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or(id)
}

#[derive(Deserialize)]
pub(crate) struct Resource<T> {
    pub(crate) properties: T,
}

/// The progress of an asynchronous operation.
pub(crate) enum Progress {
    Running,
    Succeeded,
    Failed(Error),
    /// The operation cannot be read, so only the resource itself shows the outcome.
    Unknown,
}

#[derive(Debug)]
pub(crate) struct Arm {
    pub(crate) client: Client,
    base: Url,
}

impl Arm {
    pub(crate) fn new(common: &CommonSettings, credentials: SharedCredentials) -> Result<Self> {
        let client = Client::new(descriptor(), common, credentials, AzureApi)?;
        Ok(Self { client, base: descriptor().url(BASE_URL)? })
    }

    pub(crate) fn request(
        &self,
        operation: &'static str,
        method: Method,
        id: &Id,
        version: &str,
    ) -> Request {
        let segments: Vec<_> = id.0.iter().map(String::as_str).collect();
        Request::new(operation, method, &self.base, &segments).query("api-version", version)
    }

    pub(crate) fn get(&self, operation: &'static str, id: &Id, version: &str) -> Request {
        self.request(operation, Method::GET, id, version)
    }

    /// A `POST` with no body. Azure returns 411 if it states no length.
    pub(crate) fn action(
        &self,
        operation: &'static str,
        id: &Id,
        version: &str,
    ) -> Result<Request> {
        let request = self.request(operation, Method::POST, id, version);
        request.with_header(descriptor(), "content-length", "0")
    }

    pub(crate) fn following(&self, operation: &'static str, link: &str) -> Result<Request> {
        Request::following(descriptor(), operation, &self.base, link)
    }

    /// Every page of the list that `first` begins.
    pub(crate) async fn list<T: DeserializeOwned>(&self, first: Request) -> Result<Vec<T>> {
        let first = &first;
        let page = |link: Option<String>| async move {
            let request =
                link.map_or(Ok(first.clone()), |link| self.following(first.operation(), &link))?;
            let response = self.client.send(&request).await?;
            let entries = self.client.decode_at(&request, &response, "value")?;
            Ok((entries, self.client.decode_at(&request, &response, "nextLink")?))
        };
        self.client.pages(first.operation(), page).await
    }

    /// The link to the operation that a call began, if it is one that may be followed.
    pub(crate) fn operation_of<'a>(&self, response: &'a Response) -> Option<&'a str> {
        response.header("azure-asyncoperation").filter(|link| self.following(POLL, link).is_ok())
    }

    /// Reads an operation. `work` names it in an error, as in "create virtual machine".
    pub(crate) async fn progress(&self, work: &str, link: Option<&str>) -> Result<Progress> {
        #[derive(Deserialize)]
        struct Operation {
            status: String,
            error: Option<Problem>,
        }
        let Some(link) = link else { return Ok(Progress::Unknown) };
        let read = self.client.json_if_found(&self.following(POLL, link)?).await;
        // Operations belong to the subscription, where a role on the group may not reach.
        if read.as_ref().is_err_and(|error| error.code() == Some("AuthorizationFailed")) {
            return Ok(Progress::Unknown);
        }
        let Some(Operation { status, error }) = read? else { return Ok(Progress::Unknown) };
        Ok(match status.to_lowercase().as_str() {
            "succeeded" => Progress::Succeeded,
            "failed" | "canceled" => {
                let (kind, summary) = error.map_or((None, status), |problem| problem.meaning());
                let problem = format!("{work}: {}", self.client.quote(&summary));
                Progress::Failed(descriptor().error(kind.unwrap_or(ErrorKind::Unexpected), problem))
            }
            _ => Progress::Running,
        })
    }
}
