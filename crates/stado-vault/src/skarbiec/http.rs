//! HTTP requests to the Skarbiec server, and their errors.

use std::error::Error;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderValue};
use secrecy::zeroize::Zeroizing;
use serde_json::Value;
use stado_core::text;

use super::Skarbiec;
use crate::{VaultError, file};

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
    ) -> Result<Response, VaultError> {
        let url = format!("{}/v1/items/{operation}", self.origin()?);
        let token = self.token()?;
        let mut bearer = HeaderValue::from_str(&format!("Bearer {}", *token))
            .map_err(|_| self.token_error("it holds no token"))?;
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
            let problem = format!("it does not answer ({}); {advice}", root_cause(&error));
            VaultError::Unavailable(self.describe(action, &problem))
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

    /// Only the server's error messages are quoted: any other body could hold a value.
    pub(super) fn failure(&self, action: &str, answer: &Response) -> VaultError {
        let mut problem = format!("HTTP {}", answer.status);
        for message in ["error", "detail"].iter().filter_map(|key| answer.body[key].as_str()) {
            problem += &format!(": {}", quote(&text::redact(message, &answer.token)));
        }
        let problem = self.describe(action, &problem);
        match answer.status {
            408 | 429 | 500.. => VaultError::Unavailable(problem),
            300..400 => VaultError::Unusable(problem).with_advice(
                "a redirect is not followed, so set secrets.skarbiec.url to where it leads",
            ),
            _ => VaultError::Unusable(problem),
        }
    }

    pub(super) fn unexpected_response(&self, action: &str) -> VaultError {
        let problem = "its answer is not Skarbiec's; check secrets.skarbiec.url";
        VaultError::Unavailable(self.describe(action, problem))
    }

    fn describe(&self, action: &str, problem: &str) -> String {
        format!("Skarbiec at {}: {action}: {problem}", self.origin().unwrap_or_default())
    }

    fn origin(&self) -> Result<String, VaultError> {
        let endpoint = self.settings.endpoint();
        endpoint
            .map(ToString::to_string)
            .map_err(|problem| VaultError::Unusable(problem.to_string()))
    }

    fn new_client(&self) -> Result<reqwest::Client, VaultError> {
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
        builder.build().map_err(|error| {
            VaultError::Unusable(format!("no HTTPS client could be built: {}", root_cause(&error)))
        })
    }

    /// The token is read for each call, so that a renewed grant needs no restart.
    fn token(&self) -> Result<Zeroizing<String>, VaultError> {
        let path = &self.settings.token_file;
        let unreadable = |error| self.token_error(&format!("cannot read it: {error}"));
        let bytes = Zeroizing::new(fs::read(path).map_err(unreadable)?);
        if fs::metadata(path).map_err(unreadable)?.permissions().mode() & 0o077 != 0 {
            let problem = format!(
                "other users can access the Skarbiec token; run `chmod 600 {}`",
                path.display()
            );
            return Err(VaultError::file(path, problem));
        }
        let text = file::decode(&bytes).map_err(|cause| self.token_error(&cause.to_string()))?;
        let token = text.trim();
        if token.is_empty() || !token.chars().all(|c| c.is_ascii_graphic()) {
            return Err(self.token_error("it does not hold one token"));
        }
        Ok(token.to_owned().into())
    }

    fn token_error(&self, cause: &str) -> VaultError {
        let problem = format!(
            "{cause}; save the token of the Skarbiec consumer {} there, alone and owner-only, or \
             set secrets.skarbiec.token_file",
            self.settings.consumer
        );
        VaultError::file(&self.settings.token_file, problem)
    }
}

/// Shortens another program's message to one line.
pub(super) fn quote(message: &str) -> String {
    let plain = message.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    plain.take(MAX_QUOTE_CHARS).collect()
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
