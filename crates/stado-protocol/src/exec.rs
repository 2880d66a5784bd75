//! The messages of `stado ssh`. Both bodies of `/v1/exec/shell` are streams of [`Frame`]s.

use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_model::MachineId;
use tokio_util::codec::{Decoder, Encoder, LengthDelimitedCodec};

use crate::error::ApiError;

/// The maximum time between two frames from the coordinator.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExecRequest {
    /// A job, a batch of one job, or the name of a machine or registered host.
    pub id: String,
    /// A shell line to run in place of an interactive shell.
    pub command: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExecInfo {
    /// The name of the machine or host.
    pub name: String,
    /// Null unless it is a rented machine.
    pub machine: Option<MachineId>,
    /// The names of the job's secrets, which the shell will not have.
    pub secrets: Vec<String>,
    /// For a job on the caller's own host, the shell line that enters it.
    pub local_line: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PortQuery {
    pub id: String,
    /// The host to connect to, as the machine sees it.
    pub host: String,
    pub port: u16,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Frame {
    Control(Control),
    /// Standard input from the client, or standard output from the coordinator.
    Data(Bytes),
    Stderr(Bytes),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Control {
    // From the client:
    Start { command: Option<String>, terminal: Option<Terminal> },
    Resize { columns: u32, rows: u32 },
    EndOfInput,
    // From the coordinator:
    Heartbeat,
    Exited { code: u8 },
    Failed { error: ApiError },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Terminal {
    /// The value of `TERM`.
    pub kind: String,
    pub columns: u32,
    pub rows: u32,
}

const CONTROL: u8 = 0;
const DATA: u8 = 1;
const STDERR: u8 = 2;
const MAX_FRAME_BYTES: usize = 1 << 20;

/// A frame is a 32-bit big-endian length, a byte for its type, and JSON or raw bytes.
pub struct FrameCodec(LengthDelimitedCodec);

impl Default for FrameCodec {
    fn default() -> Self {
        Self(LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_codec())
    }
}

impl Encoder<Frame> for FrameCodec {
    type Error = io::Error;

    fn encode(&mut self, frame: Frame, buffer: &mut BytesMut) -> io::Result<()> {
        let (tag, payload) = match frame {
            Frame::Control(control) => (CONTROL, serde_json::to_vec(&control)?.into()),
            Frame::Data(bytes) => (DATA, bytes),
            Frame::Stderr(bytes) => (STDERR, bytes),
        };
        self.0.encode(Bytes::from([&[tag], &payload[..]].concat()), buffer)
    }
}

impl Decoder for FrameCodec {
    type Item = Frame;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Frame>> {
        let Some(mut payload) = self.0.decode(buffer)? else { return Ok(None) };
        Ok(Some(match payload.try_get_u8()? {
            CONTROL => Frame::Control(serde_json::from_slice(&payload)?),
            DATA => Frame::Data(payload.freeze()),
            STDERR => Frame::Stderr(payload.freeze()),
            _ => return Err(io::Error::new(io::ErrorKind::InvalidData, "unknown type of frame")),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_round_trip_and_malformed_ones_are_errors() {
        let frames = [
            Frame::Control(Control::Exited { code: 3 }),
            Frame::Data(Bytes::from_static(b"\0\xff")),
            Frame::Stderr(Bytes::new()),
        ];
        let mut codec = FrameCodec::default();
        let mut buffer = BytesMut::new();
        for frame in frames.clone() {
            codec.encode(frame, &mut buffer).unwrap();
        }
        let decoded = std::iter::from_fn(|| codec.decode(&mut buffer).unwrap());
        assert_eq!(Vec::from_iter(decoded), frames);
        for bytes in [&b"\0\0\0\0"[..], b"\0\0\0\x01\x09", b"\0\0\0\x02\0{", b"\xff\xff\xff\xff"] {
            assert!(FrameCodec::default().decode(&mut bytes.into()).is_err(), "{bytes:?}");
        }
    }
}
