//! The operator's routes, which need no engine. Call them through `Session::operate`.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use stado_model::Target;
use stado_protocol::*;

use crate::transport::{CallResult, Client, ClientError};

/// These routes wait for vendors and hosts, each under its own timeout.
const TIMEOUT: Duration = Duration::from_mins(10);

impl Client {
    pub async fn instances(&self, provider: Option<&str>) -> CallResult<Partial<Inventory>> {
        self.json(self.for_provider("instances", provider)).await
    }

    pub async fn instance(&self, id: &str) -> CallResult<Instance> {
        self.json(self.operation(Method::GET, "instances/find").query(&[("id", id)])).await
    }

    pub async fn select_instances(
        &self,
        filter: &InstanceFilter,
    ) -> CallResult<Partial<InstanceSelection>> {
        self.json(self.operation(Method::POST, "instances/select").json(filter)).await
    }

    /// The fence's refusal to release a machine that runs `target` or was rented for it.
    pub async fn fenced(&self, target: Target) -> CallResult<Option<ApiError>> {
        self.json(self.operation(Method::GET, &format!("status/{target}/fenced"))).await
    }

    pub async fn quota(&self, provider: Option<&str>) -> CallResult<QuotaReport> {
        self.json(self.for_provider("quota", provider)).await
    }

    pub async fn set_quota(&self, change: &QuotaChange) -> CallResult<QuotaReport> {
        self.json(self.operation(Method::PUT, "quota").json(change)).await
    }

    pub async fn quota_requests(
        &self,
        provider: Option<&str>,
    ) -> CallResult<Partial<FiledRequests>> {
        self.json(self.for_provider("quota/requests", provider)).await
    }

    pub async fn describe_quota_request(&self, increase: &QuotaIncrease) -> CallResult<String> {
        self.json(self.operation(Method::POST, "quota/requests/describe").json(increase)).await
    }

    /// Not safe to repeat.
    pub async fn file_quota_request(&self, increase: &QuotaIncrease) -> CallResult<FiledRequest> {
        self.send_once(self.operation(Method::POST, "quota/requests").json(increase)).await
    }

    pub async fn hosts(&self) -> CallResult<HostList> {
        self.json(self.operation(Method::GET, "hosts")).await
    }

    pub async fn clean_up_host(&self, host: &str) -> CallResult<HostCleanup> {
        self.json(self.operation(Method::POST, &format!("hosts/{}/clean-up", checked(host)?))).await
    }

    pub async fn scan_host_key(
        &self,
        host: &str,
        scan: &HostKeyScanRequest,
    ) -> CallResult<HostKeyScan> {
        let path = format!("hosts/{}/scan", checked(host)?);
        self.json(self.operation(Method::POST, &path).json(scan)).await
    }

    pub async fn host_keys(&self) -> CallResult<KeyList> {
        self.json(self.operation(Method::GET, "host-keys")).await
    }

    /// A rotation that is sent twice could race with itself, so no action is repeated.
    pub async fn use_host_key(&self, host: &str, action: &KeyAction) -> CallResult<KeyReport> {
        let path = format!("host-keys/{}", checked(host)?);
        self.send_once(self.operation(Method::POST, &path).json(action)).await
    }

    pub async fn remove_host_keys(&self, host: &str) -> CallResult<()> {
        self.call(self.operation(Method::DELETE, &format!("host-keys/{}", checked(host)?))).await
    }

    /// `provider` is an id, here and in the launch check's routes.
    pub async fn market(&self, provider: &str, query: MarketQuery) -> CallResult<MarketReport> {
        self.json(self.operation(Method::GET, &format!("markets/{provider}")).query(&query)).await
    }

    pub async fn overview(&self) -> CallResult<Partial<Overview>> {
        self.json(self.operation(Method::GET, "overview")).await
    }

    pub async fn billing(&self, provider: Option<&str>) -> CallResult<Billing> {
        self.json(self.for_provider("billing", provider)).await
    }

    pub async fn resources(&self, provider: Option<&str>) -> CallResult<Partial<Resources>> {
        self.json(self.for_provider("resources", provider)).await
    }

    pub async fn doctor(&self, provider: Option<&str>) -> CallResult<Diagnosis> {
        self.json(self.for_provider("doctor", provider)).await
    }

    pub(crate) async fn launch_terms(&self, provider: &str) -> CallResult<LaunchTerms> {
        self.json(self.operation(Method::GET, &format!("launch-check/{provider}"))).await
    }

    pub(crate) async fn launch_machines(
        &self,
        request: &LaunchMachinesRequest,
    ) -> CallResult<Vec<LaunchMachine>> {
        self.json(self.operation(Method::POST, "launch-check").json(request)).await
    }

    pub(crate) async fn launch_report(
        &self,
        provider: &str,
        history: &LaunchHistory,
    ) -> CallResult<LaunchReport> {
        let path = format!("launch-check/{provider}");
        self.json(self.operation(Method::POST, &path).json(history)).await
    }

    pub(crate) fn operation(&self, method: Method, path: &str) -> RequestBuilder {
        self.request(method, &format!("/v1/{path}"), Some(TIMEOUT))
    }

    fn for_provider(&self, path: &str, provider: Option<&str>) -> RequestBuilder {
        self.operation(Method::GET, path).query(&[("provider", provider)])
    }
}

/// Refuses a host's name that cannot go into a path as it is.
pub(crate) fn checked(host: &str) -> CallResult<&str> {
    check_host_name(host).map(|()| host).map_err(ClientError::Api)
}
