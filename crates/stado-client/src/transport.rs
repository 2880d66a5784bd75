//! How a request reaches a coordinator, and how its answer is read.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::LOCATION;
use reqwest::redirect::Policy;
use reqwest::{Method, RequestBuilder, Response, Url};
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{self, ClientConfig, DigitallySignedStruct, SignatureScheme};

use stado_protocol::{ApiError, ErrorCode, OWNER_TOKEN_HEADER, Token};

use crate::ClientError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const WRONG_PIN: &str = "its certificate is not the one that the token names";

#[derive(Clone)]
pub(crate) struct Transport {
    http: reqwest::Client,
    origin: String,
    /// None on the socket.
    token: Option<Token>,
}

impl Transport {
    pub fn over_socket(path: &Path) -> Result<Self, ApiError> {
        // Without roots, which take longer to load than a command takes to run.
        let http = reqwest::Client::builder().unix_socket(path).tls_certs_only([]).no_proxy();
        let http = http.redirect(Policy::none()).build().map_err(ApiError::broken)?;
        Ok(Self { http, origin: "http://stado".to_owned(), token: None })
    }

    pub fn over_tls(address: &str, token: Token) -> Result<Self, ApiError> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let tls = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(ApiError::broken)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Pinned {
                pin: token.pin.clone(),
                algorithms,
            }))
            .with_no_client_auth();
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        let is_loopback = ["127.", "localhost:", "[::1]"].iter().any(|it| address.starts_with(it));
        let http = if is_loopback { http.no_proxy() } else { http };
        let http = http.build().map_err(ApiError::broken)?;
        Ok(Self { http, origin: format!("https://{address}"), token: Some(token) })
    }

    /// `patience` applies on the network, where another coordinator may be taking over from one
    /// that hangs.
    pub fn request(&self, method: Method, path: &str, patience: Duration) -> RequestBuilder {
        let request = self.http.request(method, format!("{}/v1/{path}", self.origin));
        match &self.token {
            Some(token) => request.bearer_auth(token).timeout(patience),
            None => request,
        }
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Bytes, ClientError> {
        let response = request.send().await.map_err(|error| self.unanswered(&error))?;
        let status = response.status();
        if status.is_redirection() {
            return Err(self.moved(&response).unwrap_or(ClientError::Unreachable));
        }
        let body = response.bytes().await.map_err(|_| ClientError::Unreachable)?;
        if status.is_success() {
            return Ok(body);
        }
        let error = serde_json::from_slice(&body).unwrap_or_else(|_| {
            let words = String::from_utf8_lossy(&body);
            ApiError::refused(format!("the coordinator answered {status}: {words}"))
        });
        Err(if status == 503 { ClientError::Unavailable(error) } else { ClientError::Api(error) })
    }

    fn moved(&self, response: &Response) -> Option<ClientError> {
        let header = |name| response.headers().get(name)?.to_str().ok();
        let url = Url::parse(header(LOCATION.as_str())?).ok()?;
        Some(ClientError::Moved {
            address: format!("{}:{}", url.host_str()?, url.port_or_known_default()?),
            token: self.token.clone().or_else(|| header(OWNER_TOKEN_HEADER)?.parse().ok())?,
        })
    }

    fn unanswered(&self, error: &reqwest::Error) -> ClientError {
        let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
        if !causes.any(|cause| cause.to_string().contains(WRONG_PIN)) {
            return ClientError::Unreachable;
        }
        let problem = format!(
            "{}: {WRONG_PIN}, so the token was not sent; check that STADO_SERVER and STADO_TOKEN \
             are of one deployment, and that no proxy ends TLS on the way",
            self.origin
        );
        ClientError::Api(ApiError::new(ErrorCode::Auth, problem))
    }
}

/// Accepts one certificate, under any name.
#[derive(Debug)]
struct Pinned {
    pin: String,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let is_ours = Token::pin_of(certificate) == self.pin;
        is_ours.then(ServerCertVerified::assertion).ok_or(rustls::Error::General(WRONG_PIN.into()))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
