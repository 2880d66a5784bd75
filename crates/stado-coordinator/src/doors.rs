//! The two ways in for an agent on another machine: a public port, and the tunnels.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::serve::{Listener, ListenerExt};
use stado_store::Deployment;
use stado_tunnel::Pipe;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::hub::Hub;
use crate::tls::{self, TlsListener};
use crate::{Result, http};

pub(crate) struct Doors {
    hub: Arc<Hub>,
    acceptor: TlsAcceptor,
    public: Option<(SocketAddr, AbortOnDropHandle<()>)>,
    _tunnelled: AbortOnDropHandle<()>,
}

/// The connections that tunnels bring. They need no port on this host.
struct Tunnelled(mpsc::Receiver<Box<dyn Pipe>>);

impl Doors {
    pub fn new(
        hub: Arc<Hub>,
        deployment: &Deployment,
        tunnelled: mpsc::Receiver<Box<dyn Pipe>>,
    ) -> Result<Self> {
        let acceptor = tls::acceptor(deployment)?;
        let listener = TlsListener::new(Tunnelled(tunnelled), acceptor.clone());
        let _tunnelled = http::serve(listener, http::for_machines(&hub));
        Ok(Self { hub, acceptor, public: None, _tunnelled })
    }

    /// Listens on `address` and no other. An earlier port is free once this returns.
    pub async fn set_public(&mut self, address: Option<SocketAddr>) -> Result<(), String> {
        if let Some((_, server)) = self.public.take_if(|(bound, _)| Some(*bound) != address) {
            server.abort();
            let _ = server.await;
        }
        let Some(address) = address.filter(|_| self.public.is_none()) else { return Ok(()) };
        let tcp = TcpListener::bind(address).await;
        let tcp = tcp.map_err(|error| {
            format!("cannot listen on {address}: {error}; change coordinator.listen")
        })?;
        tracing::info!("listening for agents on {address}");
        let tcp = tcp.tap_io(|stream| drop(stream.set_nodelay(true)));
        let server = http::serve(
            TlsListener::new(tcp, self.acceptor.clone()),
            http::for_machines(&self.hub),
        );
        self.public = Some((address, server));
        Ok(())
    }
}

impl Listener for Tunnelled {
    type Io = Box<dyn Pipe>;
    type Addr = ();

    async fn accept(&mut self) -> (Self::Io, ()) {
        match self.0.recv().await {
            Some(pipe) => (pipe, ()),
            None => std::future::pending().await,
        }
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}
