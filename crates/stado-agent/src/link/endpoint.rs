use std::fs;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::future::select_ok;
use stado_api::link::Identity;
use stado_model::Enrolment;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use crate::folder::Folder;
use crate::{AgentError, Route};

/// Where the coordinator is, and all that is needed to reach it.
#[derive(Clone)]
pub enum Endpoint {
    Socket(PathBuf),
    Enrolled { enrolment: Enrolment, key: String, tls: TlsConnector },
}

pub trait Pipe: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Pipe for T {}

impl Endpoint {
    pub fn new(route: Route, folder: &Folder) -> Result<Self, AgentError> {
        if let Route::Socket(path) = route {
            return Ok(Self::Socket(path));
        }
        let path = folder.root().join(Enrolment::FILE);
        let text = fs::read(&path).map_err(AgentError::file(&path))?;
        let invalid = |reason| AgentError::Enrolment { path: path.clone(), reason };
        let enrolment: Enrolment =
            serde_json::from_slice(&text).map_err(|error| invalid(error.to_string()))?;
        let tls = pinned_to(&enrolment.certificate)
            .map_err(|error| invalid(format!("its certificate cannot be read ({error})")))?;
        Ok(Self::Enrolled { enrolment, key: folder.key()?, tls })
    }

    pub fn enrolment(&self) -> Option<&Enrolment> {
        let Self::Enrolled { enrolment, .. } = self else { return None };
        Some(enrolment)
    }

    pub fn identity(&self) -> Option<Identity> {
        let Self::Enrolled { enrolment, key, .. } = self else { return None };
        Some(Identity { token: enrolment.token.clone(), key: key.clone() })
    }

    pub(super) fn longest_pause(&self) -> Duration {
        match self {
            Self::Socket(_) => Duration::from_millis(100),
            // Trying the near end of a tunnel costs nobody anything.
            Self::Enrolled { enrolment, .. }
                if enrolment.addresses.iter().all(|a| is_loopback(a)) =>
            {
                Duration::from_millis(250)
            }
            Self::Enrolled { .. } => Duration::from_secs(3),
        }
    }

    pub(super) async fn dial(&self) -> io::Result<Box<dyn Pipe>> {
        match self {
            Self::Socket(path) => Ok(Box::new(UnixStream::connect(path).await?)),
            Self::Enrolled { enrolment, tls, .. } => {
                // At once, since the port of a tunnel that hung accepts and never answers.
                let dials =
                    enrolment.addresses.iter().map(|address| Box::pin(dial_pinned(address, tls)));
                if enrolment.addresses.is_empty() {
                    return Err(io::Error::other("the enrolment names no address"));
                }
                Ok(select_ok(dials).await?.0)
            }
        }
    }
}

fn is_loopback(address: &str) -> bool {
    address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
}

async fn dial_pinned(address: &str, tls: &TlsConnector) -> io::Result<Box<dyn Pipe>> {
    let tcp = TcpStream::connect(address).await?;
    tcp.set_nodelay(true)?;
    let name = ServerName::try_from(Enrolment::SERVER_NAME).map_err(io::Error::other)?;
    Ok(Box::new(tls.connect(name, tcp).await?))
}

fn pinned_to(certificate: &str) -> Result<TlsConnector, Box<dyn std::error::Error>> {
    let mut roots = RootCertStore::empty();
    roots.add(BASE64_STANDARD.decode(certificate)?.into())?;
    let config =
        ClientConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
    Ok(Arc::new(config).into())
}
