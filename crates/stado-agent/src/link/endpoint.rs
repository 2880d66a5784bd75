use std::fs;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use stado_model::Enrolment;
use stado_protocol::link::{Coordinators, Identity};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use crate::folder::Folder;
use crate::{AgentError, Route};

/// Where the coordinator may be, and all that is needed to reach it.
#[derive(Clone)]
pub struct Endpoint {
    socket: Option<PathBuf>,
    enrolment: Option<Enrolment>,
    /// Shared with the task that dials, since the coordinator adds to it.
    network: Arc<Mutex<Option<Network>>>,
    /// Where what it has added is kept for the agent's next run.
    told: PathBuf,
}

#[derive(Clone)]
struct Network {
    addresses: Vec<String>,
    identity: Identity,
    tls: TlsConnector,
}

/// One way to a coordinator.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Place {
    Socket(PathBuf),
    Address(String),
}

pub trait Pipe: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Pipe for T {}

impl Endpoint {
    pub fn new(route: Route, folder: &Folder) -> Result<Self, AgentError> {
        let told = folder.root().join("coordinators.json");
        if let Route::Socket(path) = route {
            return Ok(Self { socket: Some(path), enrolment: None, network: Arc::default(), told });
        }
        let path = folder.root().join(Enrolment::FILE);
        let text = fs::read(&path).map_err(AgentError::file(&path))?;
        let invalid = |reason| AgentError::Enrolment { path: path.clone(), reason };
        let enrolment: Enrolment =
            serde_json::from_slice(&text).map_err(|error| invalid(error.to_string()))?;
        let tls = pinned_to(&enrolment.certificate)
            .map_err(|error| invalid(format!("its certificate cannot be read ({error})")))?;
        let earlier = fs::read(&told).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let network = Network {
            addresses: with_own(&enrolment, earlier.unwrap_or_default()),
            identity: Identity { token: enrolment.token.clone(), key: folder.key()? },
            tls,
        };
        let network = Arc::new(Some(network).into());
        Ok(Self { socket: None, enrolment: Some(enrolment), network, told })
    }

    pub fn enrolment(&self) -> Option<&Enrolment> {
        self.enrolment.as_ref()
    }

    pub fn identity(&self) -> Option<Identity> {
        self.network().as_ref().map(|network| network.identity.clone())
    }

    /// Whether another coordinator may take over from the one on this host.
    pub fn has_standby(&self) -> bool {
        self.socket.is_some() && self.places().len() > 1
    }

    pub fn learn(&self, Coordinators { addresses, pass }: Coordinators) {
        let mut network = self.network();
        if let Some((enrolment, network)) = self.enrolment.as_ref().zip(network.as_mut()) {
            if let Err(error) = fs::write(&self.told, serde_json::json!(addresses).to_string()) {
                tracing::warn!("cannot write {}: {error}", self.told.display());
            }
            network.addresses = with_own(enrolment, addresses);
        } else if let Some((certificate, token)) = pass {
            let identity = Identity { token, key: String::new() };
            *network = pinned_to(&certificate).ok().map(|tls| Network { addresses, identity, tls });
        }
    }

    pub(super) fn places(&self) -> Vec<Place> {
        let addresses = self.network().as_ref().map(|it| it.addresses.clone()).unwrap_or_default();
        let socket = self.socket.clone().map(Place::Socket);
        socket.into_iter().chain(addresses.into_iter().map(Place::Address)).collect()
    }

    pub(super) fn longest_pause(&self) -> Duration {
        let is_far = |place: &Place| matches!(place, Place::Address(it) if !is_loopback(it));
        Duration::from_millis(match (&self.socket, self.places().iter().any(is_far)) {
            (Some(_), false) => 100,
            (Some(_), true) => 1000,
            // Trying the near end of a tunnel costs nobody anything.
            (None, false) => 250,
            (None, true) => 3000,
        })
    }

    pub(super) async fn dial(&self, place: &Place) -> io::Result<Box<dyn Pipe>> {
        let tls = self.network().as_ref().map(|network| network.tls.clone());
        match (place, tls) {
            (Place::Socket(path), _) => Ok(Box::new(UnixStream::connect(path).await?)),
            (Place::Address(address), Some(tls)) => dial_pinned(address, &tls).await,
            (Place::Address(_), None) => Err(io::Error::other("no certificate is known")),
        }
    }

    fn network(&self) -> MutexGuard<'_, Option<Network>> {
        self.network.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn with_own(enrolment: &Enrolment, mut told: Vec<String>) -> Vec<String> {
    told.retain(|address| !enrolment.addresses.contains(address));
    [enrolment.addresses.clone(), told].concat()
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
