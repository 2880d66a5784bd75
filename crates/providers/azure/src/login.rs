//! An operator's own sign-in, for work that the coordinator has no permission to do.

use std::collections::BTreeMap;
use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::*;
use stado_core::credential::NoCredentials;
use stado_core::prelude::*;
use tokio::time::{sleep, timeout};

use crate::auth::{AzureApi, Claims, LOGIN_URL, SCOPE, oauth};
use crate::descriptor;

const LOGIN_TIMEOUT: Duration = Duration::from_mins(15);

/// The name that an operator's sign-in is stored under.
pub const ITEM: &str = "stado-azure-operator";
/// The fields of that item.
pub const ITEM_FIELDS: [&str; 4] = ["tenant_id", "client_id", "refresh_token", "login_email"];
/// The public application that Microsoft registers in every tenant for its command line.
pub const PUBLIC_CLIENT_ID: &str = "04b07795-8ddb-461a-bbee-02f9e1bf7b46";

/// An operator who has signed in.
#[derive(Debug)]
pub struct Operator {
    /// The [`ITEM_FIELDS`] to store, instead of any earlier ones. The address may be empty.
    pub item: Credential,
    pub(crate) token: Credential,
}

/// A way to sign in to one tenant.
pub struct Login {
    client: Client,
    /// The origin of the sign-in pages.
    origin: String,
    tenant: String,
    client_id: String,
}

impl Login {
    /// `tenant` is an id, a domain, or `organizations` for the operator's own. This makes no call.
    pub fn new(common: &CommonSettings, tenant: &str, client_id: &str) -> Result<Self> {
        Ok(Self {
            client: Client::new(descriptor(), common, Arc::new(NoCredentials), AzureApi)?,
            origin: common.endpoint.as_ref().map_or(LOGIN_URL.to_owned(), ToString::to_string),
            tenant: tenant.trim().to_owned(),
            client_id: client_id.trim().to_owned(),
        })
    }

    /// Signs in with a stored item. Azure renews its refresh token, so store the item again.
    pub async fn resume(common: &CommonSettings, item: &Credential) -> Result<Operator> {
        let again = "run `stado azure login`";
        let [tenant, client_id, refresh_token, _] = ITEM_FIELDS.map(|field| item.expose(field));
        if [tenant, client_id, refresh_token].contains(&"") {
            return Err(refused(format!("no operator is signed in; {again}")));
        }
        let login = Self::new(common, tenant, client_id)?;
        let redeemed = login.redeem("refresh_token", item, &["refresh_token"]).await;
        redeemed.map_err(|error| match error.kind() {
            ErrorKind::CredentialRefused => error.adding(again),
            _ => error,
        })
    }

    /// Signs in with PKCE, by a browser on this host that comes back to the loopback `port`.
    ///
    /// `visit` is given the address to open and a `state`, and returns the query that the port is
    /// called with. Any page or local program can call it, so it must skip a query without
    /// that `state`. This waits for 15 minutes at most.
    pub async fn in_browser(
        &self,
        port: u16,
        visit: impl AsyncFnOnce(&str, &str) -> BTreeMap<String, String>,
    ) -> Result<Operator> {
        // The public application is registered for this name alone, on any port.
        let redirect = format!("http://localhost:{port}");
        let verifier = random_token()?;
        let state = random_token()?;
        let page = oauth("sign in", &self.tenant, "authorize")?
            .query("client_id", &self.client_id)
            .query("response_type", "code")
            .query("redirect_uri", &redirect)
            .query("scope", &scopes())
            .query("state", &state)
            .query(
                "code_challenge",
                &BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes())),
            )
            .query("code_challenge_method", "S256")
            .query("prompt", "select_account");
        let address = format!("{}{}", self.origin, &page.url()[url::Position::BeforePath..]);
        let answer =
            timeout(LOGIN_TIMEOUT, visit(&address, &state)).await.map_err(|_| timed_out())?;
        if answer.get("state") != Some(&state) {
            return Err(refused("the browser did not come back from this sign-in; start again"));
        }
        let Some(code) = answer.get("code") else {
            let summary = answer.get("error_description").or(answer.get("error"));
            let summary = self.client.quote(summary.map_or("no reason was given", String::as_str));
            return Err(refused(format!("the sign-in was refused: {summary}")));
        };
        let proof = Credential::new("this sign-in")
            .with_field("code", code)
            .with_field("code_verifier", &verifier)
            .with_field("redirect_uri", &redirect);
        self.redeem("authorization_code", &proof, &["code", "code_verifier", "redirect_uri"]).await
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
        const STEP: Duration = Duration::from_secs(5);
        let request = oauth("ask for a device code", &self.tenant, "devicecode")?
            .form(&[("client_id", &self.client_id), ("scope", &scopes())]);
        let issued: Issued = self.client.json(&request).await?;
        show(&issued.verification_uri, &issued.user_code);

        let proof = Credential::new("this sign-in").with_field("device_code", &issued.device_code);
        let mut pause =
            issued.interval.map_or(STEP, |it| Duration::from_secs_f64(it.0.clamp(1., 60.)));
        let poll = async {
            loop {
                sleep(pause).await;
                match self.redeem(GRANT, &proof, &["device_code"]).await {
                    Err(error) if error.code() == Some("slow_down") => pause += STEP,
                    Err(error) if error.code() == Some("authorization_pending") => {}
                    Err(error) if error.retry() != Retry::Never => {}
                    settled => return settled,
                }
            }
        };
        timeout(LOGIN_TIMEOUT, poll).await.map_err(|_| timed_out())?
    }

    /// Exchanges the `fields` of `proof` for tokens.
    async fn redeem(&self, grant: &str, proof: &Credential, fields: &[&str]) -> Result<Operator> {
        #[derive(Deserialize)]
        struct Tokens {
            access_token: String,
            refresh_token: Option<String>,
            id_token: Option<String>,
        }
        let scopes = scopes();
        let mut form =
            vec![("grant_type", grant), ("client_id", &self.client_id), ("scope", &scopes)];
        form.extend(fields.iter().map(|field| (*field, proof.expose(field))));
        let request = oauth("sign in", &self.tenant, "token")?.form(&form).carrying(Some(proof));
        let tokens: Tokens = self.client.json(&request).await?;

        let claims = Claims::of(&tokens.id_token.unwrap_or_default());
        let or_earlier = |new: Option<String>, field| new.unwrap_or(proof.expose(field).to_owned());
        let refresh_token = or_earlier(tokens.refresh_token, "refresh_token");
        if refresh_token.is_empty() {
            return Err(refused("the sign-in cannot be kept: Azure gave no refresh token"));
        }
        let item = Credential::new(ITEM)
            .with_field("tenant_id", claims.tid.as_ref().unwrap_or(&self.tenant))
            .with_field("client_id", &self.client_id)
            .with_field("refresh_token", &refresh_token)
            .with_field("login_email", &or_earlier(claims.preferred_username, "login_email"));
        let token = Credential::new(ITEM).with_field(Grant::TOKEN, &tokens.access_token);
        Ok(Operator { item, token })
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").field("tenant", &self.tenant).finish_non_exhaustive()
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
