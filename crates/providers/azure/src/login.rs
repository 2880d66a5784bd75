//! An operator's own sign-in, for work that the coordinator has no permission to do.

use std::collections::BTreeMap;
use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::*;
use stado_core::credential::NoCredentials;
use stado_core::prelude::*;
use tokio::time::{sleep, timeout};

use crate::descriptor;
use crate::vendor_api::{AzureApi, Claims, LOGIN_URL, SCOPE, oauth};

const LOGIN_TIMEOUT: Duration = Duration::from_mins(15);

/// The name that an operator's sign-in is stored under.
pub const CREDENTIAL_NAME: &str = "stado-azure-operator";
pub const CREDENTIAL_FIELDS: [&str; 4] = ["tenant_id", "client_id", "refresh_token", "login_email"];
/// The public application that Microsoft registers in every tenant for its command line.
pub const PUBLIC_CLIENT_ID: &str = "04b07795-8ddb-461a-bbee-02f9e1bf7b46";

#[derive(Debug)]
pub struct Operator {
    /// The [`CREDENTIAL_FIELDS`] to store, instead of any earlier ones. `login_email` may be empty.
    pub credential: Credential,
    pub(crate) token: Credential,
}

/// The sign-in flows for one tenant.
#[derive(Debug)]
pub struct Login {
    client: Client,
    /// The origin of the sign-in pages.
    origin: String,
    tenant: String,
    client_id: String,
}

impl Login {
    /// `tenant` is an id, a domain, or `organizations` for the operator's home tenant.
    pub fn new(common: &CommonSettings, tenant: &str, client_id: &str) -> Result<Self> {
        Ok(Self {
            client: Client::new(descriptor(), common, Arc::new(NoCredentials), AzureApi)?,
            origin: common.endpoint.as_ref().map_or(LOGIN_URL.to_owned(), ToString::to_string),
            tenant: tenant.trim().to_owned(),
            client_id: client_id.trim().to_owned(),
        })
    }

    /// Signs in with a stored refresh token. Azure replaces the token, so store the new one.
    pub async fn refresh(common: &CommonSettings, stored: &Credential) -> Result<Operator> {
        let hint = "run `stado azure login`";
        let [tenant, client_id, refresh_token, _] =
            CREDENTIAL_FIELDS.map(|field| stored.expose(field));
        if [tenant, client_id, refresh_token].contains(&"") {
            return Err(refused(format!("no operator is signed in; {hint}")));
        }
        let login = Self::new(common, tenant, client_id)?;
        let redeemed = login.redeem("refresh_token", stored, &["refresh_token"]).await;
        redeemed.map_err(|error| match error.kind() {
            ErrorKind::CredentialRefused => error.adding(hint),
            _ => error,
        })
    }

    /// Signs in with PKCE, in a browser on this host that is redirected to the loopback `port`.
    ///
    /// `await_redirect` is given the URL to open and a `state`, and returns the redirect's query.
    /// Any page or local program can connect to the port, so `await_redirect` must ignore a request
    /// with another `state`. This waits for 15 minutes at most.
    pub async fn in_browser(
        &self,
        port: u16,
        await_redirect: impl AsyncFnOnce(&str, &str) -> BTreeMap<String, String>,
    ) -> Result<Operator> {
        // The public application is registered for this name alone, on any port.
        let redirect = format!("http://localhost:{port}");
        let verifier = random_token()?;
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()));
        let state = random_token()?;
        let page = oauth("sign in", &self.tenant, "authorize")?
            .query("client_id", &self.client_id)
            .query("response_type", "code")
            .query("redirect_uri", &redirect)
            .query("scope", &scopes())
            .query("state", &state)
            .query("code_challenge", &challenge)
            .query("code_challenge_method", "S256")
            .query("prompt", "select_account");
        let address = format!("{}{}", self.origin, &page.url()[url::Position::BeforePath..]);
        let query = timeout(LOGIN_TIMEOUT, await_redirect(&address, &state))
            .await
            .map_err(|_| timed_out())?;
        if query.get("state") != Some(&state) {
            return Err(refused(
                "the browser's redirect is for another sign-in (its OAuth state differs); start again",
            ));
        }
        let Some(code) = query.get("code") else {
            let summary = query.get("error_description").or(query.get("error"));
            let summary = self.client.quote(summary.map_or("no reason was given", String::as_str));
            return Err(refused(format!("the sign-in was refused: {summary}")));
        };
        let grant_params = Credential::new("this sign-in")
            .with_field("code", code)
            .with_field("code_verifier", &verifier)
            .with_field("redirect_uri", &redirect);
        self.redeem("authorization_code", &grant_params, &["code", "code_verifier", "redirect_uri"])
            .await
    }

    /// Signs in on another device. `show` is given the address to visit and the code to enter
    /// there. This waits for 15 minutes at most.
    pub async fn by_device_code(&self, show: impl FnOnce(&str, &str)) -> Result<Operator> {
        #[derive(Deserialize)]
        struct Issued {
            device_code: String,
            user_code: String,
            verification_uri: String,
            interval: Option<Number>,
        }
        const GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";
        const POLL_INTERVAL: Duration = Duration::from_secs(5);
        let request = oauth("ask for a device code", &self.tenant, "devicecode")?
            .form(&[("client_id", &self.client_id), ("scope", &scopes())]);
        let issued: Issued = self.client.json(&request).await?;
        show(&issued.verification_uri, &issued.user_code);

        let grant_params =
            Credential::new("this sign-in").with_field("device_code", &issued.device_code);
        let mut pause = issued
            .interval
            .map_or(POLL_INTERVAL, |it| Duration::from_secs_f64(it.0.clamp(1., 60.)));
        let poll = async {
            loop {
                sleep(pause).await;
                match self.redeem(GRANT, &grant_params, &["device_code"]).await {
                    Err(error) if error.code() == Some("slow_down") => pause += POLL_INTERVAL,
                    Err(error) if error.code() == Some("authorization_pending") => {}
                    Err(error) if error.retry() != Retry::Never => {}
                    result => return result,
                }
            }
        };
        timeout(LOGIN_TIMEOUT, poll).await.map_err(|_| timed_out())?
    }

    /// Exchanges the `fields` of `grant_params` for tokens.
    async fn redeem(
        &self,
        grant_type: &str,
        grant_params: &Credential,
        fields: &[&str],
    ) -> Result<Operator> {
        #[derive(Deserialize)]
        struct Tokens {
            access_token: String,
            refresh_token: Option<String>,
            id_token: Option<String>,
        }
        let scopes = scopes();
        let mut form =
            vec![("grant_type", grant_type), ("client_id", &self.client_id), ("scope", &scopes)];
        form.extend(fields.iter().map(|field| (*field, grant_params.expose(field))));
        let request =
            oauth("sign in", &self.tenant, "token")?.form(&form).carrying(Some(grant_params));
        let tokens: Tokens = self.client.json(&request).await?;

        let claims = Claims::parse(&tokens.id_token.unwrap_or_default());
        let or_earlier =
            |new: Option<String>, field| new.unwrap_or(grant_params.expose(field).to_owned());
        let refresh_token = or_earlier(tokens.refresh_token, "refresh_token");
        if refresh_token.is_empty() {
            return Err(refused("the sign-in cannot be kept: Azure gave no refresh token"));
        }
        let credential = Credential::new(CREDENTIAL_NAME)
            .with_field("tenant_id", claims.tid.as_ref().unwrap_or(&self.tenant))
            .with_field("client_id", &self.client_id)
            .with_field("refresh_token", &refresh_token)
            .with_field("login_email", &or_earlier(claims.preferred_username, "login_email"));
        let token = Credential::new(CREDENTIAL_NAME).with_field(Grant::TOKEN, &tokens.access_token);
        Ok(Operator { credential, token })
    }
}

fn scopes() -> String {
    format!("{SCOPE} offline_access openid profile")
}

fn random_token() -> Result<String> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes)
        .map_err(|_| descriptor().unexpected("the system gave no random bytes"))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

fn refused(problem: impl fmt::Display) -> Error {
    descriptor().error(ErrorKind::CredentialRefused, problem)
}

fn timed_out() -> Error {
    refused("nobody signed in within 15 minutes; start again")
}
