//! The routes that pass a request to an [`Operator`]: machines, quota, hosts, reports and checks.

use axum::Json;
use axum::extract::{Path, Query, State};
use stado_model::Target;
use stado_ops::{Operator, diagnose_profile_error};
use stado_protocol::{
    ApiError, Billing, Diagnosis, FiledRequest, FiledRequests, HostCleanup, HostKeyScan,
    HostKeyScanRequest, HostList, IdQuery, Instance, InstanceFilter, InstanceSelection, Inventory,
    KeyAction, KeyList, KeyReport, LaunchHistory, LaunchMachine, LaunchMachinesRequest,
    LaunchReport, LaunchTerms, MarketQuery, MarketReport, Overview, Partial, ProviderQuery,
    QuotaChange, QuotaIncrease, QuotaReport, Resources,
};

use super::context::respond;
use super::{Backend, JsonResult};

type ByProvider = Query<ProviderQuery>;

pub async fn instances(operator: Operator, query: ByProvider) -> JsonResult<Partial<Inventory>> {
    respond(operator.list_instances(query.provider.as_deref()).await)
}

pub async fn find_instance(operator: Operator, query: Query<IdQuery>) -> JsonResult<Instance> {
    respond(operator.instance(&query.id).await)
}

pub async fn select_instances(
    operator: Operator,
    filter: Json<InstanceFilter>,
) -> JsonResult<Partial<InstanceSelection>> {
    respond(operator.select_instances(&filter).await)
}

pub async fn fenced(operator: Operator, target: Path<Target>) -> JsonResult<Option<ApiError>> {
    respond(operator.fenced_machines_of(*target).await)
}

pub async fn quota(operator: Operator, query: ByProvider) -> JsonResult<QuotaReport> {
    respond(operator.quota(query.provider.as_deref()).await)
}

pub async fn set_quota(operator: Operator, change: Json<QuotaChange>) -> JsonResult<QuotaReport> {
    respond(operator.set_quota(&change).await)
}

pub async fn quota_requests(
    operator: Operator,
    query: ByProvider,
) -> JsonResult<Partial<FiledRequests>> {
    respond(operator.quota_requests(query.provider.as_deref()).await)
}

pub async fn describe_request(operator: Operator, body: Json<QuotaIncrease>) -> JsonResult<String> {
    respond(operator.describe_quota_request(body.0).await)
}

pub async fn file_request(
    operator: Operator,
    body: Json<QuotaIncrease>,
) -> JsonResult<FiledRequest> {
    respond(operator.file_quota_request(body.0).await)
}

pub async fn hosts(backend: State<Backend>, operator: Operator) -> JsonResult<HostList> {
    respond(operator.hosts(backend.has_leader().await).await)
}

pub async fn clean_up_host(operator: Operator, host: Path<String>) -> JsonResult<HostCleanup> {
    respond(operator.clean_up_host(&host).await)
}

pub async fn scan_host_key(
    operator: Operator,
    host: Path<String>,
    request: Json<HostKeyScanRequest>,
) -> JsonResult<HostKeyScan> {
    respond(operator.scan_host_key(&host, &request).await)
}

pub async fn list_keys(operator: Operator) -> JsonResult<KeyList> {
    respond(operator.key_summaries().await.map(|keys| KeyList { keys }))
}

pub async fn use_key(
    operator: Operator,
    host: Path<String>,
    Json(action): Json<KeyAction>,
) -> JsonResult<KeyReport> {
    respond(operator.run_key_action(&host, action).await)
}

pub async fn remove_keys(operator: Operator, host: Path<String>) -> JsonResult<()> {
    respond(operator.remove_keys(&host).await)
}

pub async fn market(
    operator: Operator,
    provider: Path<String>,
    Query(query): Query<MarketQuery>,
) -> JsonResult<MarketReport> {
    respond(operator.market_report(&provider, query).await)
}

pub async fn overview(
    backend: State<Backend>,
    operator: Operator,
) -> JsonResult<Partial<Overview>> {
    respond(operator.overview(backend.has_leader().await).await)
}

pub async fn billing(operator: Operator, query: ByProvider) -> JsonResult<Billing> {
    respond(operator.billing(query.provider.as_deref()).await)
}

pub async fn resources(operator: Operator, query: ByProvider) -> JsonResult<Partial<Resources>> {
    respond(operator.resources(query.provider.as_deref()).await)
}

/// A profile that does not load is a failed check, not an error.
pub async fn doctor(backend: State<Backend>, query: ByProvider) -> JsonResult<Diagnosis> {
    let provider = query.provider.as_deref();
    respond(match backend.operator() {
        Ok(operator) => operator.diagnose(provider, backend.has_leader().await).await,
        Err(error) => Ok(diagnose_profile_error(&error)),
    })
}

pub async fn launch_terms(operator: Operator, provider: Path<String>) -> JsonResult<LaunchTerms> {
    respond(operator.launch_terms(&provider))
}

pub async fn launch_machines(
    operator: Operator,
    request: Json<LaunchMachinesRequest>,
) -> JsonResult<Vec<LaunchMachine>> {
    respond(operator.launch_machines(&request).await)
}

pub async fn launch_report(
    operator: Operator,
    provider: Path<String>,
    Json(history): Json<LaunchHistory>,
) -> JsonResult<LaunchReport> {
    respond(operator.launch_report(&provider, history).await)
}
