//! The routes behind `stado ssh`. The handler logs in to the machine and relays a shell or a port
//! through the bodies of the request and the response, so no SSH key reaches the caller.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use futures_util::{SinkExt, Stream, StreamExt, TryStreamExt};
use stado_ops::{ExecTarget, Operator, SshLogin};
use stado_protocol::exec::{
    Control, ExecInfo, ExecRequest, Frame, FrameCodec, HEARTBEAT_INTERVAL, PortQuery,
};
use stado_protocol::{ApiError, ErrorCode, IdQuery};
use stado_store::Store;
use stado_tunnel::{ShellInput, ShellOutput, SshError, Terminal};
use tokio::io::{AsyncRead, DuplexStream};
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, FramedWrite};
use tokio_util::io::{ReaderStream, StreamReader};

use super::context::respond;
use super::{Backend, Caller, JsonResult};
use crate::Result;
use crate::http_error::HttpError;
use crate::storage::Records;

const BUFFER_BYTES: usize = 256 << 10;
const REVOCATION_CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub async fn describe(
    operator: Operator,
    caller: Caller,
    request: Json<ExecRequest>,
) -> JsonResult<ExecInfo> {
    let target = find_target(&operator, &caller, &request.id).await?;
    respond(target.info(request.command.as_deref()))
}

pub async fn shell(
    State(backend): State<Backend>,
    operator: Operator,
    records: Records,
    caller: Caller,
    Query(IdQuery { id }): Query<IdQuery>,
    body: Body,
) -> Result<Body, HttpError> {
    let target = find_target(&operator, &caller, &id).await?;
    let login = backend.logins.open(&operator, &target).await.map_err(HttpError::upstream)?;
    let (to_client, response) = response_pipe();
    let (sender, frames) = mpsc::channel(4);
    tokio::spawn(async move {
        let session = async {
            let input = FramedRead::new(body_reader(body), FrameCodec::default());
            let mut result = tokio::select! {
                result = run_shell(&login, &target, input, &sender) => result,
                error = revocation(&records.store, &caller) => Err(error),
            };
            // A machine that shuts down may kill the shell before it drops the connection.
            if result != Ok(0)
                && let Some(error) = operator.release_error(&target).await
            {
                result = Err(error);
            }
            let last = match result {
                Ok(code) => Control::Exited { code },
                Err(error) => Control::Failed { error },
            };
            let _ = sender.send(Frame::Control(last)).await;
            drop(sender);
            std::future::pending().await
        };
        // The session is dropped as soon as the client has gone.
        tokio::select! {
            _ = write_frames(frames, to_client) => {}
            () = session => {}
        }
    });
    Ok(response)
}

pub async fn port(
    State(backend): State<Backend>,
    operator: Operator,
    records: Records,
    caller: Caller,
    Query(PortQuery { id, host, port }): Query<PortQuery>,
    body: Body,
) -> Result<Body, HttpError> {
    let target = find_target(&operator, &caller, &id).await?;
    let login = backend.logins.share(&operator, &target).await.map_err(HttpError::upstream)?;
    let mut service = login.connection.dial(&host, port).await.map_err(|_| {
        ApiError::refused(format!("nothing answers at {host}:{port} on the machine"))
    })?;
    let (to_client, response) = response_pipe();
    tokio::spawn(async move {
        let _keep_open = login;
        let mut client = tokio::io::join(body_reader(body), to_client);
        tokio::select! {
            _ = tokio::io::copy_bidirectional(&mut client, &mut service) => {}
            _ = revocation(&records.store, &caller) => {}
        }
    });
    Ok(response)
}

/// A shell can read a job's secrets, so even an admin's token opens only its holder's own jobs.
async fn find_target(
    operator: &Operator,
    caller: &Caller,
    id: &str,
) -> Result<ExecTarget, HttpError> {
    let target = operator.exec_target(id).await.map_err(HttpError::upstream)?;
    if caller.user.is_some() && target.user != caller.user {
        return Err(HttpError::forbidden(format!(
            "a token opens a shell only in its holder's own jobs and machines, and {id} is not one \
             of {}'s",
            caller.name()
        )));
    }
    if target.is_this_host() && !caller.is_on_this_host {
        return Err(HttpError::forbidden(format!("{id} ran on the coordinator's own host")));
    }
    Ok(target)
}

/// Waits for the client's `Start`, relays the shell and returns its exit code. A client that only
/// forwards ports sends no `Start`, and gets an error when the connection ends.
async fn run_shell(
    login: &Arc<SshLogin>,
    target: &ExecTarget,
    mut input: impl Stream<Item = io::Result<Frame>> + Unpin,
    output: &mpsc::Sender<Frame>,
) -> Result<u8> {
    let first = tokio::select! {
        first = input.next() => first,
        () = login.connection.closed() => {
            let problem = format!("the connection to {} was cut", target.name);
            return Err(ApiError::new(ErrorCode::Unknown, problem));
        }
    };
    let Some(Ok(Frame::Control(Control::Start { command, terminal }))) = first else {
        return Err(ApiError::refused("the first message must be `start`"));
    };
    let terminal =
        terminal.map(|it| Terminal { kind: it.kind, columns: it.columns, rows: it.rows });
    let line = target.shell_line(command.as_deref())?;
    let ssh_error = |error: SshError| ApiError::new(ErrorCode::Unknown, error);
    let started = login.connection.start_shell(line.as_deref(), terminal).await;
    let (stdin, mut shell) = started.map_err(ssh_error)?;
    let relay_output = async {
        loop {
            let frame = match shell.next().await.map_err(ssh_error)? {
                ShellOutput::Stdout(bytes) => Frame::Data(bytes),
                ShellOutput::Stderr(bytes) => Frame::Stderr(bytes),
                ShellOutput::Exited(code) => return Ok(code),
            };
            output.send(frame).await.map_err(ApiError::internal)?;
        }
    };
    tokio::select! {
        result = relay_output => result,
        error = relay_input(input, stdin) => Err(error),
    }
}

/// Returns once the client has gone. The command may exit without reading its input, so a failed
/// write is ignored.
async fn relay_input(
    mut input: impl Stream<Item = io::Result<Frame>> + Unpin,
    stdin: ShellInput,
) -> ApiError {
    while let Some(Ok(frame)) = input.next().await {
        let _ = match frame {
            Frame::Data(bytes) => stdin.write(&bytes).await,
            Frame::Control(Control::EndOfInput) => stdin.close().await,
            Frame::Control(Control::Resize { columns, rows }) => stdin.resize(columns, rows).await,
            _ => Ok(()),
        };
    }
    ApiError::refused("the request ended before the shell did")
}

/// Heartbeats reveal a client that has gone without closing its connection.
async fn write_frames(mut frames: mpsc::Receiver<Frame>, to: DuplexStream) -> io::Result<()> {
    let mut sink = FramedWrite::new(to, FrameCodec::default());
    loop {
        match tokio::time::timeout(HEARTBEAT_INTERVAL, frames.recv()).await {
            Ok(Some(frame)) => sink.send(frame).await?,
            Ok(None) => return Ok(()),
            Err(_) => sink.send(Frame::Control(Control::Heartbeat)).await?,
        }
    }
}

/// Completes once the caller's token has been revoked or replaced. It never does for the owner.
async fn revocation(store: &Store, caller: &Caller) -> ApiError {
    let Some(digest) = &caller.token_digest else { return std::future::pending().await };
    loop {
        tokio::time::sleep(REVOCATION_CHECK_INTERVAL).await;
        let user = store.user_with_token(digest).await;
        if user.is_ok_and(|user| user.is_none_or(|user| user.revoked_at.is_some())) {
            return ApiError::new(ErrorCode::Auth, "the token has been revoked");
        }
    }
}

fn body_reader(body: Body) -> impl AsyncRead + Unpin + Send {
    StreamReader::new(body.into_data_stream().map_err(io::Error::other))
}

/// What is written to the stream becomes the response's body.
fn response_pipe() -> (DuplexStream, Body) {
    let (writer, reader) = tokio::io::duplex(BUFFER_BYTES);
    (writer, Body::from_stream(ReaderStream::with_capacity(reader, BUFFER_BYTES)))
}
