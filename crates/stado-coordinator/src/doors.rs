//! The ways in: the owner's socket, a public port, and the tunnels. They stay open while a
//! coordinator goes from acting to standing by, and only what is behind them changes.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::PoisonError;

use axum::Router;
use axum::extract::Request;
use axum::serve::{Listener, ListenerExt};
use stado_store::Deployment;
use stado_tunnel::Pipe;
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::{Mutex, mpsc, watch};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;

use crate::tls::{self, TlsListener};
use crate::{Result, http};

/// Where a connection came in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Door {
    OwnerSocket,
    Public,
    Tunnel,
}

/// What is behind each door.
pub(crate) struct Routes {
    pub owner: Router,
    pub public: Router,
    pub tunnel: Router,
}

pub(crate) struct Doors {
    /// Where tunnels hand on the connections that they bring.
    pub tunnelled: mpsc::Sender<Box<dyn Pipe>>,
    routes: watch::Sender<Routes>,
    acceptor: TlsAcceptor,
    socket_path: PathBuf,
    socket: std::sync::Mutex<Option<AbortOnDropHandle<()>>>,
    public: Mutex<Option<(SocketAddr, AbortOnDropHandle<()>)>>,
    _tunnels: AbortOnDropHandle<()>,
}

/// The connections that tunnels bring. They need no port on this host.
struct Tunnelled(mpsc::Receiver<Box<dyn Pipe>>);

impl Doors {
    pub fn new(deployment: &Deployment, socket_path: PathBuf) -> Result<Self> {
        let (acceptor, routes) = (tls::acceptor(deployment)?, watch::Sender::new(http::nowhere()));
        let (tunnelled, from_tunnels) = mpsc::channel(64);
        let listener = TlsListener::new(Tunnelled(from_tunnels), acceptor.clone());
        let _tunnels = http::serve(listener, present(&routes, |routes| &routes.tunnel));
        let (socket, public) = Default::default();
        Ok(Self { tunnelled, routes, acceptor, socket_path, socket, public, _tunnels })
    }

    /// Also for the connections that are open already.
    pub fn lead_to(&self, routes: Routes) {
        self.routes.send_replace(routes);
    }

    pub fn open_socket(&self) -> io::Result<()> {
        // Whatever is there was left by a coordinator that no longer holds the lock.
        let _ = fs::remove_file(&self.socket_path);
        let listener = UnixListener::bind(&self.socket_path)?;
        let server = http::serve(listener, present(&self.routes, |routes| &routes.owner));
        *self.socket.lock().unwrap_or_else(PoisonError::into_inner) = Some(server);
        Ok(())
    }

    pub fn close_socket(&self) {
        if self.stop_serving_socket() {
            let _ = fs::remove_file(&self.socket_path);
        }
    }

    /// Leaves its path alone, which may be another coordinator's. Returns whether it was served.
    pub fn stop_serving_socket(&self) -> bool {
        self.socket.lock().unwrap_or_else(PoisonError::into_inner).take().is_some()
    }

    /// Listens on `address` and no other, or with port 0 nowhere. An earlier port is free once this
    /// returns.
    pub async fn listen(&self, address: SocketAddr) -> Result<(), String> {
        let mut public = self.public.lock().await;
        if let Some((_, server)) = public.take_if(|(bound, _)| *bound != address) {
            server.abort();
            let _ = server.await;
        }
        if public.is_some() || address.port() == 0 {
            return Ok(());
        }
        let tcp = TcpListener::bind(address).await.map_err(|error| {
            format!("cannot listen on {address}: {error}; change coordinator.listen")
        })?;
        tracing::info!("listening on {address}");
        let tcp = tcp.tap_io(|stream| drop(stream.set_nodelay(true)));
        let listener = TlsListener::new(tcp, self.acceptor.clone());
        *public = Some((address, http::serve(listener, present(&self.routes, |it| &it.public))));
        Ok(())
    }

    pub async fn close(&self) {
        self.lead_to(http::nowhere());
        self.close_socket();
        let _ = self.listen(SocketAddr::from(([0; 4], 0))).await;
    }
}

/// Hands each request to whatever is behind a door at the time.
fn present(routes: &watch::Sender<Routes>, door: fn(&Routes) -> &Router) -> Router {
    let routes = routes.subscribe();
    Router::new().fallback(move |request: Request| {
        let router = door(&routes.borrow()).clone();
        router.oneshot(request)
    })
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
