//! The identity platform: client secrets, codes with PKCE, device codes and refresh tokens.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use url::Url;

use super::{Azure, CLIENT, Call, OPERATOR_EMAIL, PRINCIPAL, TENANT, text};
use crate::server::reply;

const SCOPE: &str = "https://management.azure.com/.default";
const CODE: &str = "secret-authorization-code";
const DEVICE_CODE: &str = "secret-device-code";

#[derive(Default)]
pub(super) struct Sessions {
    /// The challenge and the redirect of the code that is out.
    code: Option<(String, String)>,
    /// The first poll for a device code comes before the operator has entered it.
    device_was_polled: bool,
    /// Only the latest one is good.
    refresh_tokens: u32,
}

pub(super) enum Holder {
    /// With its key in the vendor's model.
    Principal(String),
    Operator,
}

impl Holder {
    pub(super) fn of(token: &str) -> Option<Self> {
        let payload = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
        let claims: Value = serde_json::from_slice(&payload).ok()?;
        Some(match text(&claims, "/upn") {
            OPERATOR_EMAIL => Self::Operator,
            _ => Self::Principal(claims["key"].as_str()?.to_owned()),
        })
    }
}

impl Azure {
    /// The operator consents at once.
    pub(super) fn authorize(&self, call: &Call) -> Response {
        let redirect = call.query("redirect_uri");
        let back = Url::parse(redirect).ok().filter(|url| url.host_str() == Some("localhost"));
        let Some(mut back) = back.filter(|_| call.query("code_challenge_method") == "S256") else {
            return denied(400, "invalid_request", "AADSTS50011: The redirect is not registered.");
        };
        let challenge = call.query("code_challenge").to_owned();
        self.books().sign_ins.code = Some((challenge, redirect.to_owned()));
        back.query_pairs_mut().append_pair("code", CODE).append_pair("state", call.query("state"));
        Redirect::to(back.as_str()).into_response()
    }

    pub(super) fn oauth(&self, call: &Call, tenant: &str, endpoint: &str) -> Response {
        let form: BTreeMap<_, _> = url::form_urlencoded::parse(&call.body).collect();
        let field = |name: &str| form.get(name).map_or("", |value| value.as_ref());
        let scopes: Vec<_> = field("scope").split(' ').collect();
        if ![TENANT, "organizations"].contains(&tenant) {
            return denied(400, "invalid_request", "AADSTS90002: The tenant was not found.");
        } else if !scopes.contains(&SCOPE) {
            return denied(400, "invalid_scope", "AADSTS70011: The scope is not valid.");
        }
        let sessions = &mut self.books().sign_ins;
        let is_proven = match (endpoint, field("grant_type")) {
            ("devicecode", _) => {
                sessions.device_was_polled = false;
                let issued = json!({
                    "device_code": DEVICE_CODE,
                    "user_code": "WDJB-MJHT",
                    "verification_uri": "https://microsoft.com/devicelogin",
                    "interval": 1,
                    "expires_in": 900,
                });
                return reply(200, issued);
            }
            ("token", "client_credentials") => {
                let key = field("client_secret");
                if field("client_id") != CLIENT || self.vendor.api(key).account().is_err() {
                    let words = format!("AADSTS7000215: The client secret {key} is not valid.");
                    return denied(401, "invalid_client", &words);
                }
                let token = jwt(&json!({"oid": PRINCIPAL, "tid": TENANT, "key": key}));
                return reply(200, json!({"access_token": token, "expires_in": 3599}));
            }
            ("token", "authorization_code") => {
                let challenge =
                    URL_SAFE_NO_PAD.encode(digest(&SHA256, field("code_verifier").as_bytes()));
                field("code") == CODE
                    && sessions.code.take() == Some((challenge, field("redirect_uri").to_owned()))
            }
            ("token", "urn:ietf:params:oauth:grant-type:device_code") => {
                if !std::mem::replace(&mut sessions.device_was_polled, true) {
                    return denied(400, "authorization_pending", "AADSTS70016: Not entered yet.");
                }
                field("device_code") == DEVICE_CODE
            }
            ("token", "refresh_token") => field("refresh_token") == sessions.refresh_token(),
            _ => false,
        };
        if !is_proven {
            return denied(400, "invalid_grant", "AADSTS70000: The grant is not valid.");
        }
        sessions.refresh_tokens += 1;
        let mut tokens =
            json!({"access_token": jwt(&json!({"upn": OPERATOR_EMAIL})), "expires_in": 3599});
        if scopes.contains(&"offline_access") {
            tokens["refresh_token"] = json!(sessions.refresh_token());
        }
        if scopes.contains(&"openid") {
            tokens["id_token"] =
                json!(jwt(&json!({"tid": TENANT, "preferred_username": OPERATOR_EMAIL})));
        }
        reply(200, tokens)
    }
}

impl Sessions {
    fn refresh_token(&self) -> String {
        format!("secret-refresh-token-{}", self.refresh_tokens)
    }
}

fn jwt(claims: &Value) -> String {
    format!("e30.{}.secret-signature", URL_SAFE_NO_PAD.encode(claims.to_string()))
}

fn denied(status: u16, error: &str, description: &str) -> Response {
    reply(status, json!({"error": error, "error_description": description}))
}
