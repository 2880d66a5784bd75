//! A standby sends clients on to the coordinator that acts. Agents know both addresses, and are
//! only refused.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::Uri;
use axum::response::{IntoResponse, Redirect};
use stado_config::Profile;
use stado_protocol::{ApiError, ErrorCode, OWNER_TOKEN_HEADER, Token};
use stado_store::{Key, Objects};
use tokio::sync::{OnceCell, watch};

use super::{Failure, health, nowhere, stop};
use crate::coordinator::Premises;
use crate::doors::Routes;
use crate::{Result, identity, stores};

/// The host and port of the one that acts.
type Other = watch::Receiver<Option<String>>;

/// What the owner's token is made from.
struct Pass {
    pin: String,
    objects: Objects,
    key: Key,
    token: OnceCell<String>,
}

pub(crate) fn standing_by(premises: &Premises, profile: &Profile, other: Other) -> Result<Routes> {
    let Premises { deployment, home, exit, .. } = premises;
    let pass = Pass {
        pin: identity::token_pin(deployment)?,
        objects: stores::objects(home, profile),
        key: Key::sealing_key(&deployment.namespace),
        token: OnceCell::new(),
    };
    let router = |pass| {
        Router::new().fallback(send_on).with_state((other.clone(), pass)).merge(health("standby"))
    };
    let owner = router(Some(Arc::new(pass))).merge(stop(home, exit));
    Ok(Routes { owner, public: router(None), ..nowhere() })
}

async fn send_on(
    State((other, pass)): State<(Other, Option<Arc<Pass>>)>,
    uri: Uri,
) -> Result<impl IntoResponse, Failure> {
    let address = other.borrow().clone().filter(|_| !uri.path().starts_with("/v1/agent/"));
    let address = address.ok_or_else(|| {
        let problem = "this coordinator stands by, and has no acting one to send you to";
        ApiError::new(ErrorCode::InfraDown, problem)
    })?;
    let token = match pass {
        Some(pass) => Some([(OWNER_TOKEN_HEADER, pass.token().await?.clone())]),
        None => None,
    };
    let path = uri.path_and_query().map_or("/", |path| path.as_str());
    Ok((token, Redirect::temporary(&format!("https://{address}{path}"))))
}

impl Pass {
    async fn token(&self) -> std::io::Result<&String> {
        let make = async || {
            let secret = stores::owners_secret(&self.objects.read(&self.key, 0, 1024).await?);
            Ok(Token { pin: self.pin.clone(), secret }.to_string())
        };
        self.token.get_or_try_init(make).await
    }
}
