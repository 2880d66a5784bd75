//! Authentication by token, and the checks of what a caller may do.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use stado_model::{Batch, Role, User};
use stado_protocol::{ApiError, ErrorCode, Token, bearer_token};

use crate::http_error::HttpError;
use crate::state::AppState;

#[derive(Clone)]
pub(super) struct Caller {
    /// None for the owner.
    pub user: Option<String>,
    pub token_digest: Option<String>,
    pub role: Role,
    /// False also for a standby's owner, who was redirected here.
    pub is_on_this_host: bool,
}

impl Caller {
    pub fn owner(is_on_this_host: bool) -> Self {
        Self { user: None, token_digest: None, role: Role::Admin, is_on_this_host }
    }

    pub fn name(&self) -> &str {
        self.user.as_deref().unwrap_or(User::OWNER)
    }

    pub fn check_role(&self, needed: Role) -> Result<(), HttpError> {
        if self.role >= needed {
            return Ok(());
        }
        Err(HttpError::forbidden(format!(
            "this needs a token with the role {}, and that of {} has {}; ask an admin",
            needed.as_str(),
            self.name(),
            self.role.as_str()
        )))
    }

    pub fn check_may_change(&self, batch: &Batch) -> Result<(), HttpError> {
        if self.role == Role::Admin || batch.spec.user == self.user {
            return Ok(());
        }
        let submitter = batch.spec.user.as_deref().unwrap_or("the owner");
        let problem = format!("{} was submitted by {submitter}; ask them, or an admin", batch.id);
        Err(HttpError::forbidden(problem))
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, HttpError> {
        let caller = parts.extensions.get().cloned();
        caller.ok_or_else(|| ApiError::internal("the request was not authenticated").into())
    }
}

/// Middleware that runs before any of the request's body is read.
pub(super) async fn require_token(
    State((state, role)): State<(Arc<AppState>, Role)>,
    mut request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let caller = authenticate(&state, bearer_token(request.headers())).await?;
    caller.check_role(role)?;
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

async fn authenticate(state: &AppState, token: Option<&str>) -> Result<Caller, HttpError> {
    let refuse = |problem: &str| HttpError::from(ApiError::new(ErrorCode::Auth, problem));
    let token =
        token.ok_or_else(|| refuse("this needs a token, which `stado token create` makes"))?;
    let token: Token = token.parse().map_err(|error| refuse(&format!("the token: {error}")))?;
    // Only digests are compared, so the timing reveals nothing about a secret.
    let digest = Token::digest_of(&token.secret);
    if state.owner_token_digest.get() == Some(&digest) {
        return Ok(Caller::owner(false));
    }
    match state.records.store.user_with_token(&digest).await? {
        Some(User { name, role, revoked_at: None, .. }) => Ok(Caller {
            user: Some(name),
            token_digest: Some(digest),
            role,
            is_on_this_host: false,
        }),
        Some(_) => Err(refuse("the token has been revoked; ask an admin for another")),
        None => Err(refuse("the token is unknown, or has been replaced; ask an admin for another")),
    }
}
