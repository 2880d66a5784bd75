//! The addresses and credentials for reaching a coordinator.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, io};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use stado_model::Enrolment;
use stado_protocol::link::{Coordinators, Identity};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use crate::data::AgentDir;
use crate::data::transfer::Peer;
use crate::error::{AgentError, BoxError};
use crate::util::{lock, read_json, warn_if_unwritten, write_json};

/// How the agent reaches its coordinator.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Route {
    /// The coordinator's Unix socket on this host.
    Socket(PathBuf),
    /// Pinned TLS, to the addresses of the enrolment in the agent's folder.
    Enrolled,
}

pub struct Endpoint {
    socket: Option<PathBuf>,
    pub enrolment: Option<Enrolment>,
    /// The coordinator can send more addresses.
    network: Mutex<Option<Network>>,
    /// Where those addresses are saved for the agent's next run.
    addresses_file: PathBuf,
}

struct Network {
    addresses: Vec<String>,
    identity: Identity,
    tls: TlsConnector,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Address {
    Socket(PathBuf),
    Tcp(String),
}

pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

impl Endpoint {
    pub fn new(route: Route, folder: &AgentDir) -> Result<Self, AgentError> {
        let addresses_file = folder.root.join("coordinators.json");
        if let Route::Socket(path) = route {
            let network = Mutex::default();
            return Ok(Self { socket: Some(path), enrolment: None, network, addresses_file });
        }
        let path = folder.root.join(Enrolment::FILE);
        let text = fs::read(&path).map_err(AgentError::file(&path))?;
        let invalid = |cause: BoxError| AgentError::Enrolment { path: path.clone(), cause };
        let enrolment: Enrolment =
            serde_json::from_slice(&text).map_err(|it| invalid(it.into()))?;
        let tls = pinned_connector(&enrolment.certificate)
            .map_err(|cause| invalid(format!("its certificate cannot be read ({cause})").into()))?;
        let network = Network {
            addresses: merge_addresses(&enrolment, read_json(&addresses_file).unwrap_or_default()),
            identity: Identity { token: enrolment.token.clone(), key: folder.key()? },
            tls,
        };
        let network = Mutex::new(Some(network));
        Ok(Self { socket: None, enrolment: Some(enrolment), network, addresses_file })
    }

    pub fn identity(&self) -> Option<Identity> {
        lock(&self.network).as_ref().map(|network| network.identity.clone())
    }

    /// Whether another coordinator may take over from the one on this host.
    pub fn has_standby(&self) -> bool {
        self.socket.is_some() && self.addresses().len() > 1
    }

    pub fn update_addresses(&self, Coordinators { addresses, pass }: Coordinators) {
        let mut network = lock(&self.network);
        if let Some((enrolment, network)) = self.enrolment.as_ref().zip(network.as_mut()) {
            warn_if_unwritten(&self.addresses_file, write_json(&self.addresses_file, &addresses));
            network.addresses = merge_addresses(enrolment, addresses);
        } else if let Some((certificate, token)) = pass {
            let identity = Identity { token, key: String::new() };
            *network =
                pinned_connector(&certificate).ok().map(|tls| Network { addresses, identity, tls });
        }
    }

    pub(super) fn addresses(&self) -> Vec<Address> {
        let network = lock(&self.network);
        let remote = network.iter().flat_map(|it| it.addresses.clone()).map(Address::Tcp);
        self.socket.clone().map(Address::Socket).into_iter().chain(remote).collect()
    }

    pub(super) fn max_retry_delay(&self) -> Duration {
        let is_remote = |address: &Address| matches!(address, Address::Tcp(it) if !is_loopback(it));
        Duration::from_millis(match (&self.socket, self.addresses().iter().any(is_remote)) {
            (Some(_), false) => 100,
            (Some(_), true) => 1000,
            // A loopback address is the near end of a tunnel, which is cheap to try.
            (None, false) => 250,
            (None, true) => 3000,
        })
    }

    pub(super) async fn dial(&self, address: &Address) -> io::Result<(Peer, Box<dyn Transport>)> {
        let address = match address {
            Address::Socket(path) => {
                return Ok((
                    Peer::Socket(path.clone()),
                    Box::new(UnixStream::connect(path).await?),
                ));
            }
            Address::Tcp(address) => address,
        };
        let tls = lock(&self.network).as_ref().map(|network| network.tls.clone());
        let tls = tls.ok_or_else(|| io::Error::other("no certificate is known"))?;
        let tcp = TcpStream::connect(address).await?;
        tcp.set_nodelay(true)?;
        let name = ServerName::try_from(Enrolment::SERVER_NAME).map_err(io::Error::other)?;
        let peer = Peer::Tls(tcp.peer_addr()?, tls.config().clone());
        Ok((peer, Box::new(tls.connect(name, tcp).await?)))
    }
}

fn merge_addresses(enrolment: &Enrolment, mut learned: Vec<String>) -> Vec<String> {
    learned.retain(|address| !enrolment.addresses.contains(address));
    [enrolment.addresses.clone(), learned].concat()
}

fn is_loopback(address: &str) -> bool {
    address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
}

fn pinned_connector(certificate: &str) -> Result<TlsConnector, BoxError> {
    let mut roots = RootCertStore::empty();
    roots.add(BASE64_STANDARD.decode(certificate)?.into())?;
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let config = builder.with_root_certificates(roots).with_no_client_auth();
    Ok(Arc::new(config).into())
}
