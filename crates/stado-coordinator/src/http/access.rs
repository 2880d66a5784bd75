//! Who is calling, and what they may do.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::Response;
use stado_model::{Batch, Role, User};
use stado_protocol::{ApiError, ErrorCode, Token};

use super::Failure;
use crate::hub::Hub;

#[derive(Clone)]
pub(super) struct Caller {
    /// None for the owner.
    pub user: Option<String>,
    role: Role,
    /// False also for the owner of a standby, who was sent on.
    pub is_on_this_host: bool,
}

impl Caller {
    pub fn owner(is_on_this_host: bool) -> Self {
        Self { user: None, role: Role::Admin, is_on_this_host }
    }

    pub fn name(&self) -> &str {
        self.user.as_deref().unwrap_or(User::OWNER)
    }

    pub fn check_role(&self, needed: Role) -> Result<(), Failure> {
        if self.role >= needed {
            return Ok(());
        }
        let (name, has, needs) = (self.name(), self.role.word(), needed.word());
        Err(Failure::forbidden(format!(
            "this needs a token with the role {needs}, and that of {name} has {has}; ask an admin"
        )))
    }

    pub fn check_may_change(&self, batch: &Batch) -> Result<(), Failure> {
        if self.role == Role::Admin || batch.spec.user == self.user {
            return Ok(());
        }
        let (id, whose) = (batch.id, batch.spec.user.as_deref().unwrap_or("the owner"));
        Err(Failure::forbidden(format!("{id} was submitted by {whose}; ask them, or an admin")))
    }
}

/// This runs before any of a request's body is read.
pub(super) async fn admit(
    State((hub, role)): State<(Arc<Hub>, Role)>,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let caller = identify(&hub, bearer(request.headers())).await?;
    caller.check_role(role)?;
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

async fn identify(hub: &Hub, presented: Option<&str>) -> Result<Caller, Failure> {
    let refuse = |problem: &str| Failure::from(ApiError::new(ErrorCode::Auth, problem));
    let presented =
        presented.ok_or_else(|| refuse("this needs a token, which `stado token create` makes"))?;
    let token: Token = presented.parse().map_err(|it| refuse(&format!("the token: {it}")))?;
    // Digests are compared, so the time that it takes tells nothing of a secret.
    let digest = Token::digest_of(&token.secret);
    if hub.owners_digest.get() == Some(&digest) {
        return Ok(Caller::owner(false));
    }
    match hub.records.store.user_with_token(&digest).await? {
        Some(User { name, role, revoked_at: None, .. }) => {
            Ok(Caller { user: Some(name), role, is_on_this_host: false })
        }
        Some(_) => Err(refuse("the token has been revoked; ask an admin for another")),
        None => Err(refuse("the token is unknown, or has been replaced; ask an admin for another")),
    }
}
