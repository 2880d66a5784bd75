//! The routes that show, declare and request quota.

use axum::Json;
use axum::extract::Query;
use stado_ops::Operator;
use stado_protocol::{
    FiledRequest, FiledRequests, Partial, ProviderQuery, QuotaChange, QuotaIncrease, QuotaReport,
};

use super::JsonResult;
use super::context::respond;

pub(super) async fn show(
    operator: Operator,
    Query(ProviderQuery { provider }): Query<ProviderQuery>,
) -> JsonResult<QuotaReport> {
    respond(operator.quota(provider.as_deref()).await)
}

pub(super) async fn set(
    operator: Operator,
    Json(change): Json<QuotaChange>,
) -> JsonResult<QuotaReport> {
    respond(operator.set_quota(&change).await)
}

pub(super) async fn list_requests(
    operator: Operator,
    Query(ProviderQuery { provider }): Query<ProviderQuery>,
) -> JsonResult<Partial<FiledRequests>> {
    respond(operator.quota_requests(provider.as_deref()).await)
}

pub(super) async fn describe_request(
    operator: Operator,
    Json(increase): Json<QuotaIncrease>,
) -> JsonResult<String> {
    respond(operator.describe_quota_request(increase).await)
}

pub(super) async fn file_request(
    operator: Operator,
    Json(increase): Json<QuotaIncrease>,
) -> JsonResult<FiledRequest> {
    respond(operator.file_quota_request(increase).await)
}
