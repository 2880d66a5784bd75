//! A standby sends clients on to the coordinator that acts. Agents know both addresses, and are
//! only refused.

use axum::Router;
use axum::extract::State;
use axum::http::Uri;
use axum::response::{IntoResponse, Redirect, Response};
use stado_api::{ApiError, ErrorCode, OWNER_TOKEN_HEADER, Token};
use stado_engine::secrets;
use tokio::sync::watch;

use super::{Failure, health, nowhere, stop};
use crate::coordinator::Premises;
use crate::doors::Routes;
use crate::{Result, identity};

/// The host and port of the one that acts.
type Other = watch::Receiver<Option<String>>;

pub(crate) fn standing_by(premises: &Premises, other: Other) -> Result<Routes> {
    let Premises { deployment, home, exit, .. } = premises;
    let secret = secrets::owners_secret(&deployment.secret);
    let token = Token { pin: identity::token_pin(deployment)?, secret };
    let router = |token| {
        Router::new().fallback(send_on).with_state((other.clone(), token)).merge(health("standby"))
    };
    let owner = router(Some(token.to_string())).merge(stop(home, exit));
    Ok(Routes { owner, public: router(None), ..nowhere() })
}

async fn send_on(State((other, token)): State<(Other, Option<String>)>, uri: Uri) -> Response {
    let address = other.borrow().clone().filter(|_| !uri.path().starts_with("/v1/agent/"));
    let Some(address) = address else {
        let problem = "this coordinator stands by, and has no acting one to send you to";
        return Failure::from(ApiError::new(ErrorCode::InfraDown, problem)).into_response();
    };
    let path = uri.path_and_query().map_or("/", |path| path.as_str());
    let token = token.map(|token| [(OWNER_TOKEN_HEADER, token)]);
    (token, Redirect::temporary(&format!("https://{address}{path}"))).into_response()
}
