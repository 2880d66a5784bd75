//! SSH to a machine: reverse forward, shell and port forward.
//!
//! This crate is internal to Stado, and has no stable API.
//!
//! No OpenSSH file, agent or program is used, and no type of the SSH library leaves this crate.
#![doc(hidden)]

mod connection;
mod key;
mod shell;

pub use connection::{Connection, Finished, Login, Pipe, Trust, host_key_of};
pub use key::{Key, PublicKey};
pub use shell::{Shell, ShellInput, ShellOutput, Terminal};

#[derive(Debug, thiserror::Error)]
pub enum SshError {
    #[error("no SSH connection: {0}")]
    Connection(String),
    #[error("its host key {} is not the one on record", .0.fingerprint())]
    UnknownHostKey(Box<PublicKey>),
    #[error("it refused the SSH login as {0}")]
    LoginRefused(String),
    #[error("its SSH server forwards no port; it needs `AllowTcpForwarding yes`")]
    ForwardRefused,
    #[error("that is not {0}")]
    NotAKey(&'static str),
}

impl From<russh::Error> for SshError {
    fn from(error: russh::Error) -> Self {
        Self::Connection(error.to_string())
    }
}

impl From<std::io::Error> for SshError {
    fn from(error: std::io::Error) -> Self {
        Self::Connection(error.to_string())
    }
}

type Result<T> = std::result::Result<T, SshError>;
