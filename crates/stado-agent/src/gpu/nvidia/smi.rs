//! Runs `nvidia-smi`, with a timeout.

use std::io;
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::process::{Command, Stdio};
use std::time::Duration;

use stado_model::Outcome;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::time::timeout;

use crate::runtime::{Children, Execution, ProcessTree};

/// Without persistence mode, the driver takes a second or more to wake each GPU.
const TIMEOUT: Duration = Duration::from_secs(20);
/// `PATH` is tried first. WSL and Kubernetes keep the program where an SSH login does not look.
const PROGRAMS: [&str; 3] =
    ["nvidia-smi", "/usr/lib/wsl/lib/nvidia-smi", "/usr/local/nvidia/bin/nvidia-smi"];

pub struct Smi {
    children: Children,
    /// A run that could not be killed stays here, so that such runs do not pile up.
    running: Option<ProcessTree>,
}

pub struct Output {
    pub text: String,
    pub succeeded: bool,
}

impl Smi {
    pub fn new(children: Children) -> Self {
        Self { children, running: None }
    }

    /// Prints a row of these fields for each GPU.
    pub async fn query(&mut self, fields: &str) -> io::Result<Output> {
        self.run(&[&format!("--query-gpu={fields}"), "--format=csv,noheader,nounits"]).await
    }

    /// Fails with `NotFound` where it is not installed.
    pub async fn run(&mut self, arguments: &[&str]) -> io::Result<Output> {
        if let Some(tree) = &mut self.running
            && !tree.is_gone_within(Duration::ZERO).await
        {
            return Err(io::Error::other("it hangs"));
        }
        let (tree, reader) = self.spawn(arguments)?;
        let tree = self.running.insert(tree);
        let mut output = Receiver::from_owned_fd(reader.into())?.take(1 << 20);
        let mut text = Vec::new();
        let finished = async { (output.read_to_end(&mut text).await, tree.wait().await) };
        let Ok((read, status)) = timeout(TIMEOUT, finished).await else {
            tree.kill().await;
            return Err(io::Error::other("it hangs"));
        };
        self.running = None;
        read?;
        let text = String::from_utf8_lossy(&text).into_owned();
        Ok(Output { text, succeeded: status == Outcome::Exited(0) })
    }

    fn spawn(&self, arguments: &[&str]) -> io::Result<(ProcessTree, io::PipeReader)> {
        for program in PROGRAMS {
            let (reader, writer) = io::pipe()?;
            let mut command = Command::new(program);
            command.args(arguments).stdin(Stdio::null()).stdout(writer).stderr(Stdio::null());
            match self.children.spawn(command) {
                Err(error) if matches!(error.kind(), NotFound | PermissionDenied) => {}
                spawned => return Ok((spawned?, reader)),
            }
        }
        Err(io::Error::new(NotFound, "it is not installed"))
    }

    pub async fn close(&mut self) {
        if let Some(mut tree) = self.running.take() {
            tree.kill().await;
        }
    }
}
