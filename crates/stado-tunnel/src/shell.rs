//! A shell or a command on the machine, as streams of input and output.

use bytes::Bytes;
use russh::client::Msg;
use russh::{ChannelMsg, ChannelReadHalf, ChannelWriteHalf};

use crate::connection::Connection;
use crate::{Result, SshError};

pub struct Terminal {
    /// The value of `TERM`.
    pub kind: String,
    pub columns: u32,
    pub rows: u32,
}

pub struct ShellInput(ChannelWriteHalf<Msg>);

pub struct Shell {
    channel: ChannelReadHalf,
    exit_code: Option<u8>,
}

pub enum ShellOutput {
    Stdout(Bytes),
    Stderr(Bytes),
    /// This comes last. The code is 255 after a signal.
    Exited(u8),
}

impl Connection {
    /// Starts `command`, or a login shell.
    pub async fn start_shell(
        &self,
        command: Option<&str>,
        terminal: Option<Terminal>,
    ) -> Result<(ShellInput, Shell)> {
        let (reader, writer) = self.handle.channel_open_session().await?.split();
        if let Some(Terminal { kind, columns, rows }) = terminal {
            writer.request_pty(false, &kind, columns, rows, 0, 0, &[]).await?;
        }
        match command {
            Some(command) => writer.exec(false, command).await?,
            None => writer.request_shell(false).await?,
        }
        Ok((ShellInput(writer), Shell { channel: reader, exit_code: None }))
    }
}

impl ShellInput {
    pub async fn write(&self, bytes: &[u8]) -> Result<()> {
        Ok(self.0.data(bytes).await?)
    }

    pub async fn close(&self) -> Result<()> {
        Ok(self.0.eof().await?)
    }

    pub async fn resize(&self, columns: u32, rows: u32) -> Result<()> {
        Ok(self.0.window_change(columns, rows, 0, 0).await?)
    }
}

impl Shell {
    pub async fn next(&mut self) -> Result<ShellOutput> {
        while let Some(message) = self.channel.wait().await {
            match message {
                ChannelMsg::Data { data } => return Ok(ShellOutput::Stdout(data)),
                ChannelMsg::ExtendedData { data, .. } => return Ok(ShellOutput::Stderr(data)),
                ChannelMsg::ExitStatus { exit_status } => {
                    self.exit_code = Some(u8::try_from(exit_status).unwrap_or(u8::MAX));
                }
                ChannelMsg::ExitSignal { .. } => self.exit_code = Some(u8::MAX),
                _ => {}
            }
        }
        let lost = || SshError::Connection("it was lost".to_owned());
        self.exit_code.map(ShellOutput::Exited).ok_or_else(lost)
    }
}
