//! Server-side TLS over any listener.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use stado_protocol::ApiError;
use stado_store::Deployment;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::server::TlsStream;

use crate::{Result, identity};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn acceptor(deployment: &Deployment) -> Result<TlsAcceptor> {
    let (certificate, key) =
        (identity::certificate(deployment)?, identity::private_key(deployment)?);
    let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|config| {
            config.with_no_client_auth().with_single_cert(vec![certificate], key.into())
        });
    Ok(Arc::new(config.map_err(ApiError::broken)?).into())
}

pub(crate) struct TlsListener<L: Listener> {
    plain: L,
    acceptor: TlsAcceptor,
    /// Handshakes run concurrently, so that a stalled caller delays no other.
    handshakes: JoinSet<Option<TlsStream<L::Io>>>,
}

impl<L: Listener> TlsListener<L> {
    pub fn new(plain: L, acceptor: TlsAcceptor) -> Self {
        Self { plain, acceptor, handshakes: JoinSet::new() }
    }
}

impl<L: Listener> Listener for TlsListener<L> {
    type Io = TlsStream<L::Io>;
    type Addr = ();

    async fn accept(&mut self) -> (Self::Io, ()) {
        loop {
            tokio::select! {
                (stream, _) = self.plain.accept() => {
                    let handshake = timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream));
                    self.handshakes.spawn(async move { handshake.await.ok()?.ok() });
                }
                Some(done) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = done {
                        return (connection, ());
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}
