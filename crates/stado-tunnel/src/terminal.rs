//! A shell on the machine, joined to this process's standard streams.

use std::io::{self, IsTerminal};

use russh::ChannelMsg;
use rustix::termios::{self, OptionalActions, Termios};
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};

use crate::{Connection, Result, SshError};

impl Connection {
    /// Runs `command`, or a login shell, and returns its exit code. It gets a terminal if this
    /// process has one.
    pub async fn shell(&self, command: Option<&str>) -> Result<u8> {
        let (mut from_machine, to_machine) = self.handle.channel_open_session().await?.split();
        let mut raw_mode = None;
        if io::stdin().is_terminal() && io::stdout().is_terminal() {
            let kind = std::env::var("TERM").unwrap_or_else(|_| "xterm".to_owned());
            let (columns, rows) = size();
            to_machine.request_pty(false, &kind, columns, rows, 0, 0, &[]).await?;
            raw_mode = Some(RawMode::enter()?);
        }
        match command {
            Some(command) => to_machine.exec(false, command).await?,
            None => to_machine.request_shell(false).await?,
        }

        let typing = async {
            let _ = to_machine.data(tokio::io::stdin()).await;
            let _ = to_machine.eof().await;
        };
        let mut resizes = signal(SignalKind::window_change())?;
        let resizing = async {
            while raw_mode.is_some() && resizes.recv().await.is_some() {
                let (columns, rows) = size();
                let _ = to_machine.window_change(columns, rows, 0, 0).await;
            }
        };
        let showing = async {
            let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
            let mut code = None;
            while let Some(message) = from_machine.wait().await {
                let shown = match message {
                    ChannelMsg::Data { data } => {
                        stdout.write_all(&data).await.and(stdout.flush().await)
                    }
                    ChannelMsg::ExtendedData { data, .. } => {
                        stderr.write_all(&data).await.and(stderr.flush().await)
                    }
                    ChannelMsg::ExitStatus { exit_status } => {
                        code = Some(u8::try_from(exit_status).unwrap_or(u8::MAX));
                        continue;
                    }
                    ChannelMsg::ExitSignal { .. } => {
                        code = Some(u8::MAX);
                        continue;
                    }
                    _ => continue,
                };
                // A reader that has gone, as `head` does, is not an error.
                if shown.is_err() {
                    return Ok(0);
                }
            }
            code.ok_or_else(|| SshError::Connection("it was cut".to_owned()))
        };
        tokio::select! {
            code = showing => code,
            (_, _, never) = async { tokio::join!(typing, resizing, std::future::pending()) } => never,
        }
    }
}

fn size() -> (u32, u32) {
    termios::tcgetwinsize(io::stdout())
        .map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()))
}

/// Keys such as Ctrl-C go to the machine until this is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
