//! The three listeners: the owner's socket, the public port and the tunnels. They stay open while a
//! coordinator switches between leader and standby, and only their routes change.

mod tls;

use std::fmt::Debug;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::{fs, io};

use axum::Router;
use axum::extract::Request;
use axum::serve::{Listener, ListenerExt};
use stado_protocol::{ApiError, ErrorCode};
use stado_store::Deployment;
use stado_tunnel::Pipe;
use tokio::net::{TcpListener, UnixListener};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, mpsc, watch};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;

use self::tls::TlsListener;
use crate::Result;
use crate::http_error::HttpError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ListenerKind {
    OwnerSocket,
    Public,
    Tunnel,
}

/// The routes of each listener.
pub(crate) struct Routes {
    pub owner: Router,
    pub public: Router,
    pub tunnel: Router,
}

impl Routes {
    /// Answers every request with 503.
    pub fn unavailable() -> Self {
        let error = ApiError::new(ErrorCode::InfraDown, "the coordinator is starting or stopping");
        let router = Router::new().fallback(async move || HttpError::from(error.clone()));
        Self { owner: router.clone(), public: router.clone(), tunnel: router }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {source}; change coordinator.listen")]
pub(crate) struct ListenError {
    address: SocketAddr,
    source: io::Error,
}

type Server = AbortOnDropHandle<()>;

pub(crate) struct Listeners {
    /// Tunnels send here the connections that they carry.
    pub tunnel_connections: mpsc::Sender<Box<dyn Pipe>>,
    routes: watch::Sender<Routes>,
    workers: Handle,
    acceptor: TlsAcceptor,
    socket_path: PathBuf,
    socket: parking_lot::Mutex<Option<Server>>,
    public: Mutex<Option<(SocketAddr, Server)>>,
    tunnels: Option<Server>,
}

impl Listeners {
    pub fn new(deployment: &Deployment, socket_path: PathBuf, workers: Handle) -> Result<Self> {
        let (tunnel_connections, received) = mpsc::channel(64);
        let mut this = Self {
            tunnel_connections,
            routes: watch::Sender::new(Routes::unavailable()),
            workers,
            acceptor: tls::acceptor(deployment)?,
            socket_path,
            socket: Default::default(),
            public: Default::default(),
            tunnels: None,
        };
        let listener = TlsListener::new(TunnelListener(received), this.acceptor.clone());
        this.tunnels = Some(this.serve(listener, |routes| &routes.tunnel));
        Ok(this)
    }

    /// The new routes also apply to connections that are already open.
    pub fn set_routes(&self, routes: Routes) {
        self.routes.send_replace(routes);
    }

    pub fn open_socket(&self) -> io::Result<()> {
        // Any file there was left by a coordinator that no longer holds the lock.
        let _ = fs::remove_file(&self.socket_path);
        let _on_workers = self.workers.enter();
        let listener = UnixListener::bind(&self.socket_path)?;
        *self.socket.lock() = Some(self.serve(listener, |routes| &routes.owner));
        Ok(())
    }

    pub fn close_socket(&self) {
        if self.stop_serving_socket() {
            let _ = fs::remove_file(&self.socket_path);
        }
    }

    /// Keeps the socket's path, which may be another coordinator's. Returns whether it was served.
    pub fn stop_serving_socket(&self) -> bool {
        self.socket.lock().take().is_some()
    }

    /// Moves the public port to `address`, or closes it if the port is 0. The previous port is free
    /// once this returns.
    pub async fn listen(&self, address: SocketAddr) -> Result<(), ListenError> {
        let mut public = self.public.lock().await;
        if let Some((_, server)) = public.take_if(|(bound, _)| *bound != address) {
            server.abort();
            let _ = server.await;
        }
        if public.is_some() || address.port() == 0 {
            return Ok(());
        }
        let bound = self.workers.spawn(TcpListener::bind(address)).await;
        let tcp = bound.map_err(io::Error::from).flatten();
        let tcp = tcp.map_err(|source| ListenError { address, source })?;
        tracing::info!("listening on {address}");
        let tcp = tcp.tap_io(|stream| _ = stream.set_nodelay(true));
        let listener = TlsListener::new(tcp, self.acceptor.clone());
        *public = Some((address, self.serve(listener, |routes| &routes.public)));
        Ok(())
    }

    pub async fn close(&self) {
        self.set_routes(Routes::unavailable());
        self.close_socket();
        let _ = self.listen(SocketAddr::from(([0; 4], 0))).await;
    }

    /// Serves each request on the worker threads, with the routes that are set at that time.
    fn serve(
        &self,
        listener: impl Listener<Addr: Debug>,
        select: fn(&Routes) -> &Router,
    ) -> Server {
        let routes = self.routes.subscribe();
        let current = Router::new().fallback(move |request: Request| {
            let router = select(&routes.borrow()).clone();
            router.oneshot(request)
        });
        AbortOnDropHandle::new(
            self.workers.spawn(async { _ = axum::serve(listener, current).await }),
        )
    }
}

/// Accepts the connections that tunnels carry. They need no port on this host.
struct TunnelListener(mpsc::Receiver<Box<dyn Pipe>>);

impl Listener for TunnelListener {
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
