//! The routes that manage tokens and return the certificate.

use axum::Json;
use axum::extract::Path;
use stado_engine::{Request, TokenChange};
use stado_protocol::{
    ApiError, ErrorCode, TokenBudget, TokenList, TokenMade, TokenRequest, user_name,
};

use super::{JsonResult, Leader};
use crate::identity;
use crate::storage::Records;

pub async fn list(records: Records) -> JsonResult<TokenList> {
    let tokens = records.store.users().await?.into_iter().map(Into::into).collect();
    Ok(Json(TokenList { tokens }))
}

pub async fn create(
    leader: Leader,
    Path(name): Path<String>,
    Json(TokenRequest { role, daily_budget, digest }): Json<TokenRequest>,
) -> JsonResult<TokenMade> {
    if digest.len() != 64 || !digest.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
    {
        let problem = "digest must be a SHA-256 in lower-case hexadecimal";
        return Err(ApiError::refused(problem).into());
    }
    let order = TokenChange::Create { role, daily_budget, token_digest: digest };
    leader.state.request(Request::Token { name: user_name(&name)?, order }).await?;
    Ok(Json(TokenMade { pin: identity::token_pin(&leader.state.deployment)? }))
}

pub async fn set_budget(
    leader: Leader,
    name: Path<String>,
    body: Json<TokenBudget>,
) -> JsonResult<()> {
    let order = TokenChange::Budget(body.daily_budget);
    leader.apply(Request::Token { name: user_name(&name)?, order }).await
}

pub async fn revoke(leader: Leader, name: Path<String>) -> JsonResult<()> {
    leader.apply(Request::Token { name: user_name(&name)?, order: TokenChange::Revoke }).await
}

pub async fn certificate(records: Records) -> JsonResult<String> {
    let deployment = records.store.deployment().await?.ok_or_else(|| {
        let problem =
            "there is no certificate until a coordinator has run; run `stado coordinator`";
        ApiError::new(ErrorCode::NotFound, problem)
    })?;
    let lines = deployment.certificate.as_bytes().chunks(64).map(String::from_utf8_lossy);
    let lines = Vec::from_iter(lines).join("\n");
    Ok(Json(format!("-----BEGIN CERTIFICATE-----\n{lines}\n-----END CERTIFICATE-----")))
}
