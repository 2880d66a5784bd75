//! Connects a remote shell to this process's terminal and standard streams.

use std::convert::Infallible;
use std::io::{self, IsTerminal};

use anyhow::Result;
use rustix::termios::{self, OptionalActions, Termios};
use stado_client::{RemoteShell, ShellInput};
use stado_protocol::exec::{Control, Frame, Terminal};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{Signal, SignalKind, signal};

const READ_BYTES: usize = 32 << 10;

/// Runs `command`, or a login shell, and returns its exit code. It gets a terminal if this process
/// has one.
pub async fn run(shell: RemoteShell, command: Option<String>) -> Result<u8> {
    let RemoteShell { mut input, mut output } = shell;
    let terminal = (io::stdin().is_terminal() && io::stdout().is_terminal()).then(|| {
        let kind = std::env::var("TERM").unwrap_or_else(|_| "xterm".to_owned());
        let (columns, rows) = size();
        Terminal { kind, columns, rows }
    });
    let has_terminal = terminal.is_some();
    // In raw mode, keys such as Ctrl-C go to the machine.
    let make_raw = || TerminalMode::set(OptionalActions::Now, Termios::make_raw);
    let _raw_mode = has_terminal.then(make_raw).transpose()?;
    let resizes = signal(SignalKind::window_change())?;
    input.send(Frame::Control(Control::Start { command, terminal })).await;
    let show_output = async {
        loop {
            let written = match output.next().await? {
                Frame::Data(bytes) => write(tokio::io::stdout(), &bytes).await,
                Frame::Stderr(bytes) => write(tokio::io::stderr(), &bytes).await,
                Frame::Control(Control::Exited { code }) => return Ok(code),
                Frame::Control(_) => continue,
            };
            // A closed pipe, as after `head`, is not an error.
            if written.is_err() {
                return Ok(0);
            }
        }
    };
    tokio::select! {
        code = show_output => code,
        never = send_input(&mut input, resizes, has_terminal) => match never {},
    }
}

async fn send_input(input: &mut ShellInput, mut resizes: Signal, has_terminal: bool) -> Infallible {
    let mut stdin = tokio::io::stdin();
    let mut buffer = vec![0; READ_BYTES];
    let mut is_open = true;
    loop {
        let frame = tokio::select! {
            read = stdin.read(&mut buffer), if is_open => match read {
                Ok(length @ 1..) => Frame::Data(buffer[..length].to_vec().into()),
                _ => {
                    is_open = false;
                    Frame::Control(Control::EndOfInput)
                }
            },
            Some(()) = resizes.recv(), if has_terminal => {
                let (columns, rows) = size();
                Frame::Control(Control::Resize { columns, rows })
            }
            else => std::future::pending().await,
        };
        input.send(frame).await;
    }
}

async fn write(mut to: impl AsyncWrite + Unpin, bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).await?;
    to.flush().await
}

fn size() -> (u32, u32) {
    termios::tcgetwinsize(io::stdout())
        .map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()))
}

/// Restores the terminal's previous mode when it is dropped.
pub struct TerminalMode {
    previous: Termios,
    when: OptionalActions,
}

impl TerminalMode {
    pub fn set(when: OptionalActions, change: impl FnOnce(&mut Termios)) -> io::Result<Self> {
        let previous = termios::tcgetattr(io::stdin())?;
        let mut mode = previous.clone();
        change(&mut mode);
        termios::tcsetattr(io::stdin(), when, &mode)?;
        Ok(Self { previous, when })
    }
}

impl Drop for TerminalMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), self.when, &self.previous);
    }
}
