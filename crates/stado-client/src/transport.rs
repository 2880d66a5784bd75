//! Sends a request over the owner's socket, over pinned TLS or to a router in this process.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use bytes::Bytes;
use reqwest::header::LOCATION;
use reqwest::redirect::Policy;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use stado_protocol::{ApiError, ErrorCode, OWNER_TOKEN_HEADER, Token};
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    self, CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme,
};
use tower::ServiceExt;

use crate::routes::Route;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const WRONG_CERTIFICATE: rustls::Error =
    rustls::Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure);

/// A connection to one coordinator.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    origin: String,
    transport: Transport,
}

#[derive(Clone)]
enum Transport {
    Socket,
    Tls(Token),
    InProcess(Router),
}

#[derive(Debug)]
pub enum ClientError {
    /// No coordinator listens, or it went away before it had answered.
    Unreachable,
    /// The coordinator is stopping, is waiting for its database, or knows no leader.
    Unavailable(ApiError),
    /// The coordinator is a standby, and the leader is at this host and port.
    Moved { address: String, token: Token },
    /// The request was refused or failed. It is not retried.
    Api(ApiError),
}

pub(crate) type CallResult<T> = Result<T, ClientError>;

impl Client {
    pub fn over_socket(path: &Path) -> Result<Self, ApiError> {
        Self::local(reqwest::Client::builder().unix_socket(path), Transport::Socket)
    }

    pub(crate) fn in_process(router: Router) -> Result<Self, ApiError> {
        Self::local(reqwest::Client::builder(), Transport::InProcess(router))
    }

    fn local(builder: reqwest::ClientBuilder, transport: Transport) -> Result<Self, ApiError> {
        // Root certificates take longer to load than a command takes to run.
        let builder = builder.tls_certs_only([]).no_proxy().redirect(Policy::none());
        let http = builder.build().map_err(ApiError::internal)?;
        Ok(Self { http, origin: "http://stado".to_owned(), transport })
    }

    /// `address` is a host and port.
    pub(crate) fn over_tls(address: &str, token: Token) -> Result<Self, ApiError> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = PinnedCertificate { pin: token.pin.clone(), algorithms };
        let tls = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(ApiError::internal)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        if ["127.", "localhost:", "[::1]"].iter().any(|it| address.starts_with(it)) {
            builder = builder.no_proxy();
        }
        let http = builder.build().map_err(ApiError::internal)?;
        Ok(Self { http, origin: format!("https://{address}"), transport: Transport::Tls(token) })
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.transport, Transport::Tls(_))
    }

    /// `timeout` applies only over the network, where a standby may replace a leader that hangs.
    pub(crate) fn request(
        &self,
        method: Method,
        path: &str,
        timeout: Option<Duration>,
    ) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.origin));
        match (&self.transport, timeout) {
            (Transport::Tls(token), Some(timeout)) => request.bearer_auth(token).timeout(timeout),
            (Transport::Tls(token), None) => request.bearer_auth(token),
            _ => request,
        }
    }

    /// Returns a successful response, whose body has not been read yet.
    pub(crate) async fn send(&self, request: RequestBuilder) -> CallResult<Response> {
        let response = self.execute(request).await.map_err(|error| self.connect_error(&error))?;
        self.check_status(response).await
    }

    pub async fn call<I: Serialize, O>(&self, route: &Route<I, O>, input: &I) -> CallResult<O> {
        let path = format!("/v1/{}", route.path);
        let request = self.request(route.method.clone(), &path, Some(route.timeout));
        let request = match route.method {
            // The input is `()`.
            _ if size_of::<I>() == 0 => request,
            Method::GET => request.query(input),
            _ => request.json(input),
        };
        let classify = |error: reqwest::Error| {
            if route.is_idempotent || error.is_connect() {
                return self.connect_error(&error);
            }
            let problem = "the coordinator's answer was lost, so it may have done what was asked; \
                           check before you try again";
            ClientError::Api(ApiError::new(ErrorCode::Unknown, problem))
        };
        let response = self.execute(request).await.map_err(classify)?;
        (route.decode)(self.check_status(response).await?.bytes().await.map_err(classify)?)
    }

    pub(crate) async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> CallResult<T> {
        parse_json(self.send(request).await?.bytes().await.map_err(|_| ClientError::Unreachable)?)
    }

    async fn execute(&self, request: RequestBuilder) -> reqwest::Result<Response> {
        let Transport::InProcess(router) = &self.transport else { return request.send().await };
        let request = http::Request::try_from(request.build()?)?;
        let Ok(response) = router.clone().oneshot(request).await;
        Ok(response.map(|body| reqwest::Body::wrap_stream(body.into_data_stream())).into())
    }

    async fn check_status(&self, response: Response) -> CallResult<Response> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        if status.is_redirection() {
            return Err(self.redirect(&response).unwrap_or(ClientError::Unreachable));
        }
        let body = response.bytes().await.map_err(|_| ClientError::Unreachable)?;
        let error = serde_json::from_slice(&body).unwrap_or_else(|_| {
            let text = String::from_utf8_lossy(&body);
            ApiError::refused(format!("the coordinator answered {status}: {text}"))
        });
        Err(match status {
            StatusCode::SERVICE_UNAVAILABLE => ClientError::Unavailable(error),
            _ => ClientError::Api(error),
        })
    }

    fn redirect(&self, response: &Response) -> Option<ClientError> {
        let header = |name| response.headers().get(name)?.to_str().ok();
        let url = Url::parse(header(LOCATION.as_str())?).ok()?;
        let address = format!("{}:{}", url.host_str()?, url.port_or_known_default()?);
        let token = match &self.transport {
            Transport::Tls(token) => token.clone(),
            _ => header(OWNER_TOKEN_HEADER)?.parse().ok()?,
        };
        Some(ClientError::Moved { address, token })
    }

    fn connect_error(&self, error: &reqwest::Error) -> ClientError {
        if !is_wrong_certificate(error) {
            return ClientError::Unreachable;
        }
        let problem = format!(
            "{}: its certificate is not the one that the token names, so the token was not sent; \
             check that STADO_SERVER and STADO_TOKEN are of one deployment, and that no proxy ends \
             TLS on the way",
            self.origin
        );
        ClientError::Api(ApiError::new(ErrorCode::Auth, problem))
    }
}

fn is_wrong_certificate(error: &(dyn Error + 'static)) -> bool {
    // `io::Error::source` skips the error that it wraps.
    let inner = match error.downcast_ref::<std::io::Error>() {
        Some(io_error) => io_error.get_ref().map(|inner| inner as _),
        None => error.source(),
    };
    error.downcast_ref() == Some(&WRONG_CERTIFICATE) || inner.is_some_and(is_wrong_certificate)
}

pub(crate) fn parse_json<T: DeserializeOwned>(body: Bytes) -> CallResult<T> {
    serde_json::from_slice(&body).map_err(|error| {
        let problem = format!(
            "the coordinator's answer cannot be read ({error}); if it is another version of \
             Stado, run `stado coordinator stop`"
        );
        ClientError::Api(ApiError::new(ErrorCode::Unknown, problem))
    })
}

/// Accepts one certificate, under any name.
#[derive(Debug)]
struct PinnedCertificate {
    pin: String,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for PinnedCertificate {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let is_ours = Token::pin_of(certificate) == self.pin;
        is_ours.then(ServerCertVerified::assertion).ok_or(WRONG_CERTIFICATE)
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
