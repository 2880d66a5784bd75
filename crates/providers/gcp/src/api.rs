//! The addresses of Google's services, and the paging of their lists.

use std::collections::BTreeMap;

use stado_core::prelude::*;

use crate::vendor_api::GoogleApi;
use crate::wire::last_segment;
use crate::{Config, descriptor};

#[derive(Debug)]
pub(crate) struct Api {
    pub(crate) client: Client,
    project: String,
    compute: Url,
    quotas: Url,
    pub(crate) billing: Url,
    pub(crate) budgets: Url,
    pub(crate) bigquery: Url,
    pub(crate) assets: Url,
}

/// One zone's part of a list over all zones.
pub(crate) struct Zone<T> {
    pub(crate) name: String,
    /// None if the zone could not be read.
    pub(crate) items: Option<Vec<T>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    #[serde(default = "Vec::new", rename = "results")]
    #[serde(alias = "skus", alias = "budgets", alias = "quotaPreferences")]
    items: Vec<T>,
    #[serde(default)]
    unreachable: Vec<String>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AggregatedPage<T> {
    /// Empty lists are omitted, so only this field distinguishes an empty project from other JSON.
    #[serde(rename = "kind")]
    _kind: String,
    #[serde(default = "BTreeMap::new")]
    items: BTreeMap<String, Scope<T>>,
    #[serde(default)]
    unreachables: Vec<String>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct Scope<T> {
    #[serde(default = "Vec::new", alias = "machineTypes", alias = "acceleratorTypes")]
    instances: Vec<T>,
    warning: Option<Warning>,
}

#[derive(Deserialize)]
struct Warning {
    #[serde(default)]
    code: String,
}

impl Api {
    pub(crate) fn new(config: &Config, credentials: SharedCredentials) -> Result<Self> {
        let service =
            |name, path| descriptor().url(&format!("https://{name}.googleapis.com/{path}"));
        Ok(Self {
            client: Client::new(descriptor(), &config.common, credentials, GoogleApi)?,
            project: config.project.clone(),
            compute: service("compute", "compute/v1/projects")?,
            quotas: service("cloudquotas", "v1/projects")?,
            billing: service("cloudbilling", "v1")?,
            budgets: service("billingbudgets", "v1")?,
            bigquery: service("bigquery", "bigquery/v2/projects")?,
            assets: service("cloudasset", "v1/projects")?,
        })
    }

    /// A call to Compute Engine, at `path` under the project.
    pub(crate) fn compute(
        &self,
        operation: &'static str,
        method: Method,
        path: &[&str],
    ) -> Request {
        Request::new(operation, method, &self.compute, &[&[&*self.project], path].concat())
    }

    /// A call to Cloud Quotas, at `path` under the project.
    pub(crate) fn quotas(&self, operation: &'static str, method: Method, path: &[&str]) -> Request {
        let path = [&[&*self.project, "locations", "global"], path].concat();
        Request::new(operation, method, &self.quotas, &path)
    }

    /// Every page of a list of a service other than Compute Engine.
    pub(crate) async fn all<T: DeserializeOwned>(&self, request: &Request) -> Result<Vec<T>> {
        let page = |token: Option<String>| async move {
            let page: Page<T> =
                self.client.json(&request.clone().query_opt("pageToken", token)).await?;
            if !page.unreachable.is_empty() {
                return Err(self.partial(request, &page.unreachable.join(", ")));
            }
            Ok((page.items, page.next_page_token))
        };
        self.client.pages(request.operation(), page).await
    }

    /// Every page of a list over all zones. A zone can come more than once.
    pub(crate) async fn by_zone<T: DeserializeOwned>(
        &self,
        request: &Request,
    ) -> Result<Vec<Zone<T>>> {
        let page = |token: Option<String>| async move {
            let page: AggregatedPage<T> =
                self.client.json(&request.clone().query_opt("pageToken", token)).await?;
            let scopes = page.items.into_iter().map(|(scope, Scope { instances, warning })| {
                let code = warning.map(|warning| warning.code);
                let is_complete =
                    !matches!(code.as_deref(), Some("UNREACHABLE" | "PARTIAL_SUCCESS"));
                (scope, is_complete.then_some(instances))
            });
            let scopes = scopes.chain(page.unreachables.into_iter().map(|scope| (scope, None)));
            let zone =
                |(scope, items): (String, _)| Zone { name: last_segment(&scope).into(), items };
            Ok((scopes.map(zone).collect(), page.next_page_token))
        };
        self.client.pages(request.operation(), page).await
    }

    pub(crate) fn partial(&self, request: &Request, place: &str) -> Error {
        let operation = request.operation();
        let place = self.client.quote(place);
        let problem = format!("{operation}: the list is partial, as Google cannot reach {place}");
        descriptor().unexpected(problem)
    }
}
