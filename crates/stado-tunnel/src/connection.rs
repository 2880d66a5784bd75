use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use russh::client::{self, ChannelOpenHandle, Handle, Msg, Session};
use russh::keys::{PrivateKeyWithHashAlg, PublicKeyOrCertificate};
use russh::{Channel, ChannelMsg};
use stado_core::gpu_cloud::SshAddress;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{HostKey, Key, Result, SshError};

/// For a login, and for each request after it.
const PATIENCE: Duration = Duration::from_secs(20);
/// Well under the time after which gateways and NAT drop a quiet connection.
const KEEPALIVE: Duration = Duration::from_secs(10);
/// One less than OpenSSH allows on a connection.
const NEW_KEY_OFFERS: u32 = 5;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_OUTPUT: usize = 16 << 10;

/// A forwarded connection.
pub trait Pipe: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Pipe for T {}

pub enum Login {
    Key(Key),
    /// A key that the machine may be about to install. It is offered several times on one
    /// connection, since servers hold each connection that fails against its address.
    NewKey(Key),
    Password(String),
}

/// Which server to accept.
pub enum Trust {
    /// For a connection that carries nothing but TLS with a pinned certificate.
    Anyone,
    Only(Vec<HostKey>),
}

/// A logged-in SSH connection. Dropping it ends everything that it carries.
pub struct Connection {
    pub(crate) handle: Handle<Server>,
    incoming: mpsc::Receiver<Box<dyn Pipe>>,
    _socket: Socket,
}

/// How a command ended.
pub struct Finished {
    pub succeeded: bool,
    /// The start of its standard output and error.
    pub output: String,
}

/// The library's task lives as long as any of its channels, unless the socket is closed under it.
struct Socket(std::net::TcpStream);

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

pub(crate) struct Server {
    trust: Trust,
    incoming: mpsc::Sender<Box<dyn Pipe>>,
}

impl client::Handler for Server {
    type Error = SshError;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool> {
        let key = HostKey(match shown {
            PublicKeyOrCertificate::PublicKey { key, .. } => key.clone(),
            PublicKeyOrCertificate::Certificate(certificate) => {
                certificate.public_key().clone().into()
            }
        });
        match &self.trust {
            Trust::Only(known) if !known.contains(&key) => {
                Err(SshError::UnknownHostKey(key.into()))
            }
            _ => Ok(true),
        }
    }

    async fn server_channel_open_forwarded_tcpip(
        &mut self,
        channel: Channel<Msg>,
        _: &str,
        _: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<()> {
        if let Ok(place) = self.incoming.try_reserve() {
            reply.accept().await;
            place.send(Box::new(channel.into_stream()));
        }
        Ok(())
    }
}

/// The key that a server shows. Nothing is sent to it but the key exchange.
pub async fn host_key_of(address: &SshAddress) -> Result<HostKey> {
    let nobody = Login::Password(String::new());
    match Connection::open(address, &nobody, Trust::Only(Vec::new())).await {
        Err(SshError::UnknownHostKey(key)) => Ok(*key),
        Err(error) => Err(error),
        Ok(_) => Err(SshError::Connection("it showed no host key".to_owned())),
    }
}

impl Connection {
    pub async fn open(address: &SshAddress, login: &Login, trust: Trust) -> Result<Self> {
        patiently(async {
            let tcp = connect(address).await?.into_std()?;
            tcp.set_nodelay(true)?;
            let socket = Socket(tcp.try_clone()?);
            let config =
                client::Config { keepalive_interval: Some(KEEPALIVE), ..Default::default() };
            let (sender, incoming) = mpsc::channel(16);
            let server = Server { trust, incoming: sender };
            let mut handle =
                client::connect_stream(Arc::new(config), TcpStream::from_std(tcp)?, server).await?;
            let mut offers_left =
                if matches!(login, Login::NewKey(_)) { NEW_KEY_OFFERS } else { 1 };
            let answer = loop {
                let next_offer = sleep(RETRY_INTERVAL);
                let answer = match login {
                    Login::Key(key) | Login::NewKey(key) => {
                        let key = PrivateKeyWithHashAlg::new(key.0.clone(), None);
                        handle.authenticate_publickey(&address.user, key).await?
                    }
                    Login::Password(word) => {
                        handle.authenticate_password(&address.user, word).await?
                    }
                };
                offers_left -= 1;
                if answer.success() || offers_left == 0 || handle.is_closed() {
                    break answer;
                }
                next_offer.await;
            };
            // A connection that drops during the login reads as a refusal too.
            match (answer.success(), handle.is_closed()) {
                (true, _) => Ok(Self { handle, incoming, _socket: socket }),
                (false, true) => Err(SshError::Connection("it hung up during the login".into())),
                (false, false) => Err(SshError::LoginRefused(address.user.clone())),
            }
        })
        .await
    }

    /// Listens on the machine's loopback, at the first of `ports` that is free. An earlier
    /// connection that hung keeps its port until the server notices.
    pub async fn listen(&self, ports: impl IntoIterator<Item = u16>) -> Result<()> {
        for port in ports {
            let asked = async { Ok(self.handle.tcpip_forward("127.0.0.1", port.into()).await) };
            match patiently(asked).await? {
                Err(russh::Error::RequestDenied) => {}
                answer => return Ok(answer.map(drop)?),
            }
        }
        Err(SshError::ForwardRefused)
    }

    /// The next connection to the port that it [listens](Self::listen) on; none once it has ended.
    pub async fn accept(&mut self) -> Option<Box<dyn Pipe>> {
        self.incoming.recv().await
    }

    /// Returns within a second of its end.
    pub async fn closed(&self) {
        while !self.handle.is_closed() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Connects from the machine to `host`.
    pub async fn dial(&self, host: &str, port: u16) -> Result<Box<dyn Pipe>> {
        let open = self.handle.channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0);
        Ok(Box::new(patiently(async { Ok(open.await?) }).await?.into_stream()))
    }

    /// Runs a short script with `sh`, whatever the user's shell. It is sent as standard input, so
    /// no process list shows it.
    pub async fn run_script(&self, script: &str) -> Result<Finished> {
        let mut output = Vec::<u8>::new();
        let keep = |_, data: &[u8]| output.extend(data.iter().take(LONGEST_OUTPUT - output.len()));
        let succeeded = self.exec("sh -s", script.as_bytes(), keep).await?;
        Ok(Finished { succeeded, output: String::from_utf8_lossy(&output).trim().to_owned() })
    }

    /// Runs `line` with the user's shell, and `input` as its standard input. Returns whether it
    /// succeeded, with its standard output and its standard error.
    pub async fn run_line(&self, line: &str, input: &[u8]) -> Result<(bool, [Vec<u8>; 2])> {
        let mut printed = [Vec::new(), Vec::new()];
        let keep = |is_error, data: &[u8]| printed[usize::from(is_error)].extend_from_slice(data);
        Ok((self.exec(line, input, keep).await?, printed))
    }

    /// `keep` is given what it prints, and whether that is on standard error.
    async fn exec(
        &self,
        line: &str,
        input: &[u8],
        mut keep: impl FnMut(bool, &[u8]),
    ) -> Result<bool> {
        patiently(async {
            let mut channel = self.handle.channel_open_session().await?;
            channel.exec(false, line).await?;
            channel.data(input).await?;
            channel.eof().await?;
            let mut status = None;
            while let Some(message) = channel.wait().await {
                match message {
                    ChannelMsg::Data { data } => keep(false, &data),
                    ChannelMsg::ExtendedData { data, .. } => keep(true, &data),
                    ChannelMsg::ExitStatus { exit_status } => status = Some(exit_status),
                    _ => {}
                }
            }
            Ok(status == Some(0))
        })
        .await
    }
}

/// Starts another attempt each second. A machine that is still booting drops packets, and TCP would
/// send them again only after ever longer pauses.
async fn connect(address: &SshAddress) -> Result<TcpStream> {
    let targets = Vec::from_iter(lookup_host((address.host.as_str(), address.port)).await?);
    let mut attempts = JoinSet::new();
    loop {
        let targets = targets.clone();
        attempts
            .spawn(timeout(CONNECT_TIMEOUT, async move { TcpStream::connect(&*targets).await }));
        let next_attempt = Instant::now() + RETRY_INTERVAL;
        while let Ok(Some(ended)) = timeout_at(next_attempt, attempts.join_next()).await {
            if let Ok(Ok(answer)) = ended {
                return Ok(answer?);
            }
        }
    }
}

async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(PATIENCE, work).await.map_err(|_| SshError::Connection("it does not answer".into()))?
}
