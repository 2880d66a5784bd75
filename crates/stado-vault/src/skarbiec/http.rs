//! One exchange with the server.

use std::error::Error;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderValue};
use secrecy::zeroize::Zeroizing;
use serde_json::Value;
use stado_core::text;

use super::Skarbiec;
use crate::VaultError;

const TIMEOUT: Duration = Duration::from_secs(15);
const LARGEST_ANSWER: usize = 16 << 20;
const LONGEST_QUOTE: usize = 300;

pub(super) struct Answer {
    pub status: u16,
    /// Null unless it is JSON.
    pub body: Value,
    token: Zeroizing<String>,
}

impl Skarbiec {
    pub(super) async fn post(
        &self,
        doing: &str,
        operation: &str,
        body: &Value,
    ) -> Result<Answer, VaultError> {
        let url = format!("{}/v1/items/{operation}", self.origin()?);
        let token = self.token()?;
        let mut bearer = HeaderValue::from_str(&format!("Bearer {}", *token))
            .map_err(|_| self.token_error("it holds no token"))?;
        bearer.set_sensitive(true);
        let client = self.client.get_or_init(|| self.new_client()).clone()?;
        let request = client.post(url).header("X-Consumer", &self.settings.consumer);
        let unanswered = |error: reqwest::Error| {
            let advice = match operation {
                "read" if !error.is_connect() && !error.is_timeout() => {
                    "it also hangs up when asked for a granted field that the item lacks"
                }
                _ => "check that it runs, and secrets.skarbiec.url",
            };
            let problem = format!("it does not answer ({}); {advice}", last_cause(&error));
            VaultError::Unavailable(self.during(doing, &problem))
        };
        let sent = request.header(AUTHORIZATION, bearer).json(body).send();
        let mut response = sent.await.map_err(unanswered)?;
        let mut bytes = Zeroizing::new(Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(unanswered)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > LARGEST_ANSWER {
                return Err(self.unreadable(doing));
            }
        }
        let body = serde_json::from_slice(&bytes).unwrap_or_default();
        Ok(Answer { status: response.status().as_u16(), body, token })
    }

    /// Only the server's own sentences are quoted: any other body could hold a value.
    pub(super) fn failure(&self, doing: &str, answer: &Answer) -> VaultError {
        let mut problem = format!("HTTP {}", answer.status);
        for words in ["error", "detail"].iter().filter_map(|key| answer.body[key].as_str()) {
            problem += &format!(": {}", quote(&text::redact(words, &answer.token)));
        }
        let problem = self.during(doing, &problem);
        match answer.status {
            408 | 429 | 500.. => VaultError::Unavailable(problem),
            300..400 => VaultError::Unusable(problem).adding(
                "a redirect is not followed, so set secrets.skarbiec.url to where it leads",
            ),
            _ => VaultError::Unusable(problem),
        }
    }

    pub(super) fn unreadable(&self, doing: &str) -> VaultError {
        let problem = "its answer is not Skarbiec's; check secrets.skarbiec.url";
        VaultError::Unavailable(self.during(doing, problem))
    }

    fn during(&self, doing: &str, problem: &str) -> String {
        format!("Skarbiec at {}: {doing}: {problem}", self.origin().unwrap_or_default())
    }

    fn origin(&self) -> Result<String, VaultError> {
        let endpoint = self.settings.endpoint();
        endpoint.map(ToString::to_string).map_err(|problem| VaultError::Unusable(problem.into()))
    }

    fn new_client(&self) -> Result<reqwest::Client, VaultError> {
        let mut builder = reqwest::Client::builder()
            .timeout(TIMEOUT)
            // A redirect would carry the token to another host.
            .redirect(reqwest::redirect::Policy::none())
            // The server closes after each answer.
            .pool_max_idle_per_host(0);
        // The setting allows plain HTTP on loopback alone, and a proxy would take it elsewhere.
        if self.origin()?.starts_with("http:") {
            builder = builder.no_proxy().tls_certs_only([]);
        }
        builder.build().map_err(|error| {
            VaultError::Unusable(format!("no HTTPS client could be built: {}", last_cause(&error)))
        })
    }

    /// Read for each call, so that a renewed grant needs no restart.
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
        let token = str::from_utf8(&bytes).map(|text| text.trim_start_matches('\u{feff}').trim());
        match token {
            Ok(token) if !token.is_empty() && token.chars().all(|c| c.is_ascii_graphic()) => {
                Ok(token.to_owned().into())
            }
            _ => Err(self.token_error("it does not hold one token in UTF-8")),
        }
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

/// Another program's words, as one short line.
pub(super) fn quote(words: &str) -> String {
    let plain = words.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    plain.take(LONGEST_QUOTE).collect()
}

fn last_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), last_cause)
}
