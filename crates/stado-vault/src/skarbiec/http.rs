//! HTTP requests to the Skarbiec server, and their errors.

use std::error::Error;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderValue};
use secrecy::zeroize::Zeroizing;
use serde_json::Value;
use stado_config::{Cause, Problem};
use stado_core::text;

use super::{Skarbiec, SkarbiecError};
use crate::{Result, VaultError, file};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_RESPONSE_BYTES: usize = 16 << 20;
const MAX_QUOTE_CHARS: usize = 300;

pub(super) struct Response {
    pub status: u16,
    /// The body, or null if it is not JSON.
    pub body: Value,
    token: Zeroizing<String>,
}

impl Skarbiec {
    pub(super) async fn post(
        &self,
        action: &str,
        operation: &str,
        body: &Value,
    ) -> Result<Response> {
        let url = format!("{}/v1/items/{operation}", self.origin()?);
        let token = self.token()?;
        let mut bearer = HeaderValue::from_str(&format!("Bearer {}", *token))
            .map_err(|_| self.token_error(SkarbiecError::NotOneToken))?;
        bearer.set_sensitive(true);
        let client = self.client.get_or_init(|| self.new_client()).clone()?;
        let request = client.post(url).header("X-Consumer", &self.settings.consumer);
        let no_response = |error: reqwest::Error| {
            let advice = match operation {
                "read" if !error.is_connect() && !error.is_timeout() => {
                    "it also hangs up when asked for a granted field that the item lacks"
                }
                _ => "check that it runs, and secrets.skarbiec.url",
            };
            let problem = SkarbiecError::NoResponse { cause: error, advice };
            self.in_call(action, VaultError::unavailable(problem))
        };
        let sent = request.header(AUTHORIZATION, bearer).json(body).send();
        let mut response = sent.await.map_err(no_response)?;
        let mut bytes = Zeroizing::new(Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(no_response)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_RESPONSE_BYTES {
                return Err(self.unexpected_response(action));
            }
        }
        let body = serde_json::from_slice(&bytes).unwrap_or_default();
        Ok(Response { status: response.status().as_u16(), body, token })
    }

    /// Only the server's error messages are quoted: any other body could contain a value.
    pub(super) fn failure(&self, action: &str, answer: &Response) -> VaultError {
        let messages = ["error", "detail"].iter().filter_map(|key| answer.body[key].as_str());
        let quotes = messages.map(|it| format!(": {}", quote(&text::redact(it, &answer.token))));
        let problem = SkarbiecError::Status { status: answer.status, quotes: quotes.collect() };
        let error = match answer.status {
            408 | 429 | 500.. => VaultError::unavailable(problem),
            300..400 => VaultError::unusable(SkarbiecError::Redirect(problem.into())),
            _ => VaultError::unusable(problem),
        };
        self.in_call(action, error)
    }

    pub(super) fn unexpected_response(&self, action: &str) -> VaultError {
        self.in_call(action, VaultError::unavailable(SkarbiecError::UnexpectedResponse))
    }

    fn in_call(&self, action: &str, error: VaultError) -> VaultError {
        error.within(format!("Skarbiec at {}: {action}", self.origin().unwrap_or_default()))
    }

    fn origin(&self) -> Result<String> {
        self.settings.endpoint().map(ToString::to_string).map_err(VaultError::unusable)
    }

    fn new_client(&self) -> Result<reqwest::Client> {
        let mut builder = reqwest::Client::builder()
            .timeout(TIMEOUT)
            // A redirect would carry the token to another host.
            .redirect(reqwest::redirect::Policy::none())
            // The server closes the connection after each response.
            .pool_max_idle_per_host(0);
        // The setting allows plain HTTP on loopback alone, and a proxy would take it elsewhere.
        if self.origin()?.starts_with("http:") {
            builder = builder.no_proxy().tls_certs_only([]);
        }
        builder.build().map_err(|error| VaultError::unusable(SkarbiecError::NoClient(error)))
    }

    /// The token is read for each call, so that a renewed grant needs no restart.
    fn token(&self) -> Result<Zeroizing<String>> {
        let path = &self.settings.token_file;
        let unreadable = |error| self.token_error(Problem::Unreadable(Cause::new(error)));
        let bytes = Zeroizing::new(fs::read(path).map_err(unreadable)?);
        if fs::metadata(path).map_err(unreadable)?.permissions().mode() & 0o077 != 0 {
            return Err(VaultError::file(path, SkarbiecError::TokenExposed(path.clone())));
        }
        let text = file::decode(&bytes).map_err(|cause| self.token_error(cause))?;
        let token = text.trim();
        if token.is_empty() || !token.chars().all(|c| c.is_ascii_graphic()) {
            return Err(self.token_error(SkarbiecError::NotOneToken));
        }
        Ok(token.to_owned().into())
    }

    fn token_error(&self, cause: impl Error + Send + Sync + 'static) -> VaultError {
        let consumer = self.settings.consumer.clone();
        let problem = SkarbiecError::NoToken { cause: Cause::new(cause), consumer };
        VaultError::file(&self.settings.token_file, problem)
    }
}

/// Shortens another program's message to one line.
pub(super) fn quote(message: &str) -> String {
    let plain = message.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    plain.take(MAX_QUOTE_CHARS).collect()
}
