//! The extra SSH connections of a tunnel that carries files.
//!
//! One TCP connection moves at most its socket's buffer in a round trip, which on Linux is 4 MiB.
//! The agent spreads its chunks over these instead, which also keeps them away from its link.

use std::convert::Infallible;

use futures_util::future::try_join_all;
use stado_core::gpu_cloud::SshAddress;
use stado_model::Enrolment;
use stado_tunnel::{Connection, Login, Pipe, SshError, Trust};
use tokio::sync::mpsc;

use super::error::TunnelError;

/// A tunnel gets none until it has carried this much, which is well over the agent's download.
pub(super) const MIN_TRAFFIC_BYTES: u64 = 6 << 20;

/// All that it takes to log in to a machine.
pub(super) struct Destination {
    pub address: SshAddress,
    pub login: Login,
    pub trust: Trust,
}

impl Destination {
    pub async fn open(&self) -> Result<Connection, SshError> {
        Connection::open(&self.address, &self.login, self.trust.clone()).await
    }
}

/// Forwards the data ports of the tunnel at `tunnel_port`. If one connection drops, the tunnel must
/// be dialled again, since only a new link makes the agent give up its requests at once.
pub(super) async fn forward(
    destination: &Destination,
    tunnel_port: u16,
    pipes: &mpsc::Sender<Box<dyn Pipe>>,
) -> Result<Infallible, TunnelError> {
    let ports = Enrolment::data_ports(tunnel_port).into_iter();
    try_join_all(ports.map(|port| forward_port(destination, port, pipes))).await?;
    std::future::pending().await
}

/// Returns `Ok` if the machine does not allow it. The tunnel then works without, only more slowly.
async fn forward_port(
    destination: &Destination,
    port: u16,
    pipes: &mpsc::Sender<Box<dyn Pipe>>,
) -> Result<(), TunnelError> {
    let listen = async {
        let connection = destination.open().await?;
        // OpenSSH sets TCP_NODELAY only once it has run a command. Until then each renewal of a
        // channel's window waits a round trip longer.
        let (listening, _) = tokio::join!(connection.listen([port]), connection.run_script(""));
        listening.map(|_| connection)
    };
    let mut connection = match listen.await {
        Ok(connection) => connection,
        Err(error) => {
            tracing::debug!(port, "a tunnel's data connection cannot be opened: {error}");
            return Ok(());
        }
    };
    loop {
        let pipe = connection.accept().await.ok_or(TunnelError::Cut)?;
        pipes.send(pipe).await.map_err(|_| TunnelError::Stopping)?;
    }
}
