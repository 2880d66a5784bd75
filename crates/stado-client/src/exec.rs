//! The client's end of a shell or a forwarded port on a job's machine.

use std::io;

use futures_util::{SinkExt, StreamExt, TryStreamExt};
use reqwest::{Body, Method};
use serde::Serialize;
use stado_protocol::exec::{Control, Frame, FrameCodec, HEARTBEAT_INTERVAL, PortQuery};
use stado_protocol::{ApiError, ErrorCode, IdQuery};
use tokio::io::{AsyncRead, DuplexStream, Join};
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, FramedWrite};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::Result;
use crate::routes::Mode;
use crate::session::Session;
use crate::transport::Client;

const BUFFER_BYTES: usize = 256 << 10;
const MISSED_HEARTBEATS: u32 = 12;

type ResponseReader = Box<dyn AsyncRead + Send + Unpin>;

/// A connection to a port on the machine.
pub type RemotePort = Join<ResponseReader, DuplexStream>;

/// A login. The shell starts when [`Control::Start`] is sent, and ends when this is dropped.
pub struct RemoteShell {
    pub input: ShellInput,
    pub output: ShellOutput,
}

pub struct ShellInput(FramedWrite<DuplexStream, FrameCodec>);
pub struct ShellOutput(FramedRead<ResponseReader, FrameCodec>);

impl ShellInput {
    /// A failure is ignored, since the output reports why the session has ended.
    pub async fn send(&mut self, frame: Frame) {
        let _ = self.0.send(frame).await;
    }
}

impl ShellOutput {
    /// The next frame other than a heartbeat.
    pub async fn next(&mut self) -> Result<Frame> {
        loop {
            match timeout(HEARTBEAT_INTERVAL * MISSED_HEARTBEATS, self.0.next()).await {
                Ok(Some(Ok(Frame::Control(Control::Heartbeat)))) => {}
                Ok(Some(Ok(Frame::Control(Control::Failed { error })))) => return Err(error),
                Ok(Some(Ok(frame))) => return Ok(frame),
                _ => {
                    let problem = "the connection to the coordinator was cut";
                    return Err(ApiError::new(ErrorCode::InfraDown, problem));
                }
            }
        }
    }
}

impl Session {
    pub async fn open_shell(&self, id: &str) -> Result<RemoteShell> {
        let stream = self.open_stream("/v1/exec/shell", &IdQuery { id: id.to_owned() }).await?;
        let (reader, writer) = stream.into_inner();
        Ok(RemoteShell {
            input: ShellInput(FramedWrite::new(writer, FrameCodec::default())),
            output: ShellOutput(FramedRead::new(reader, FrameCodec::default())),
        })
    }

    pub async fn open_port(&self, query: &PortQuery) -> Result<RemotePort> {
        self.open_stream("/v1/exec/port", query).await
    }

    /// Writes go into the request's body, and reads come from the response's.
    async fn open_stream(&self, path: &str, query: &impl Serialize) -> Result<RemotePort> {
        let open = |client: Client| async move {
            let (writer, reader) = tokio::io::duplex(BUFFER_BYTES);
            let body = Body::wrap_stream(ReaderStream::with_capacity(reader, BUFFER_BYTES));
            let request = client.request(Method::POST, path, None).query(query).body(body);
            Ok((client.send(request).await?, writer))
        };
        let (response, writer) = self.send(Mode::Task, open).await?;
        let reader = StreamReader::new(response.bytes_stream().map_err(io::Error::other));
        Ok(tokio::io::join(Box::new(reader), writer))
    }
}
