//! The routes that manage tokens and return the certificate.

use axum::Json;
use axum::extract::{Path, State};
use stado_engine::{Request, TokenChange};
use stado_protocol::{
    ApiError, ErrorCode, TokenBudget, TokenList, TokenMade, TokenRequest, user_name,
};

use super::JsonResult;
use super::context::Leader;
use crate::storage::Records;
use crate::{Result, identity};

pub(super) async fn list(records: Records) -> JsonResult<TokenList> {
    let tokens = records.store.users().await?.into_iter().map(Into::into).collect();
    Ok(Json(TokenList { tokens }))
}

pub(super) async fn create(
    State(leader): State<Leader>,
    Path(name): Path<String>,
    Json(TokenRequest { role, daily_budget, digest }): Json<TokenRequest>,
) -> JsonResult<TokenMade> {
    if digest.len() != 64 || !digest.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
    {
        let problem = "digest must be a SHA-256 in lower-case hexadecimal";
        return Err(ApiError::refused(problem).into());
    }
    change_token(&leader, &name, TokenChange::Create { role, daily_budget, token_digest: digest })
        .await?;
    Ok(Json(TokenMade { pin: identity::token_pin(&leader.state.deployment)? }))
}

pub(super) async fn set_budget(
    State(leader): State<Leader>,
    Path(name): Path<String>,
    Json(TokenBudget { daily_budget }): Json<TokenBudget>,
) -> JsonResult<()> {
    Ok(Json(change_token(&leader, &name, TokenChange::Budget(daily_budget)).await?))
}

pub(super) async fn revoke(
    State(leader): State<Leader>,
    Path(name): Path<String>,
) -> JsonResult<()> {
    Ok(Json(change_token(&leader, &name, TokenChange::Revoke).await?))
}

/// Returns the certificate in PEM.
pub(super) async fn certificate(records: Records) -> JsonResult<String> {
    let deployment = records.store.deployment().await?.ok_or_else(|| {
        let problem =
            "there is no certificate until a coordinator has run; run `stado coordinator`";
        ApiError::new(ErrorCode::NotFound, problem)
    })?;
    let lines = deployment.certificate.as_bytes().chunks(64).map(String::from_utf8_lossy);
    let lines = Vec::from_iter(lines).join("\n");
    Ok(Json(format!("-----BEGIN CERTIFICATE-----\n{lines}\n-----END CERTIFICATE-----")))
}

async fn change_token(leader: &Leader, name: &str, order: TokenChange) -> Result<()> {
    leader.state.request(Request::Token { name: user_name(name)?, order }).await.map(|_| ())
}
