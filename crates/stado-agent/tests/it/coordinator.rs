//! The coordinator's end of one connection, which checks the order of what it is sent.

use std::collections::HashMap;
use std::fs;
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Instant;

use stado_content::unpack_checkpoint;
use stado_model::{AgentInfo, AttemptId, Bundle, Capacity, Outcome};
use stado_protocol::link::AgentJob;
use stado_protocol::link::{self, Chunk, Identity, Received, Stream, ToAgent, ToCoordinator};
use tempfile::TempDir;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use crate::harness::{DEADLINE, id};

pub trait Pipe: Read + Write {}
impl<T: Read + Write> Pipe for T {}

pub struct Link {
    socket: WebSocket<Box<dyn Pipe>>,
    pub greeting: AgentInfo,
    pub identity: Option<Identity>,
    pub capacity: Capacity,
    pub fetches: Vec<(Bundle, u64)>,
    pub arrived: HashMap<AttemptId, Arrived>,
}

/// What has arrived of an attempt.
#[derive(Default)]
pub struct Arrived {
    pub log: Vec<u8>,
    pub outputs: Vec<u8>,
    /// Each checkpoint that the agent began to send, with the bytes that arrived.
    pub checkpoints: Vec<(Bundle, Vec<u8>)>,
    pub outcome: Option<Outcome>,
    pub summary: stado_model::ResultSummary,
    pub is_handed_back: bool,
}

impl Link {
    pub fn accept(pipe: Box<dyn Pipe>) -> Result<Self, Box<dyn std::error::Error>> {
        let mut socket = tungstenite::accept(pipe).map_err(|error| error.to_string())?;
        let hello = serde_json::from_slice(&socket.read().unwrap().into_data()).unwrap();
        let ToCoordinator::Hello { version: link::VERSION, identity, greeting } = hello else {
            panic!("the first message is not a greeting");
        };
        let capacity = greeting.capacity.clone();
        Ok(Self {
            socket,
            greeting,
            identity,
            capacity,
            fetches: Vec::new(),
            arrived: HashMap::new(),
        })
    }

    pub fn welcome(self) -> Self {
        self.resume(HashMap::new())
    }

    pub fn resume(mut self, arrived: HashMap<AttemptId, Arrived>) -> Self {
        self.arrived = arrived;
        let received = self.greeting.attempts.iter().map(|&attempt| {
            let arrived = self.arrived.entry(attempt).or_default();
            arrived.outcome = None;
            let log_bytes = arrived.log.len() as u64;
            let output_bytes = arrived.outputs.len() as u64;
            let last = arrived.checkpoints.last();
            let checkpoint = last.map(|(archive, bytes)| (archive.clone(), bytes.len() as u64));
            Received { attempt, log_bytes, output_bytes, checkpoint }
        });
        let received = received.collect();
        self.send(&ToAgent::Welcome { version: link::VERSION, received });
        self
    }

    /// Closes the connection, losing whatever is in flight.
    pub fn disconnect(self) -> HashMap<AttemptId, Arrived> {
        self.arrived
    }

    pub fn send(&mut self, message: &ToAgent) {
        self.socket.send(Message::text(serde_json::to_string(message).unwrap())).unwrap();
    }

    pub fn start(&mut self, attempt: &str, spec: AgentJob) {
        self.start_from(attempt, spec, None);
    }

    pub fn start_from(&mut self, attempt: &str, spec: AgentJob, checkpoint: Option<Bundle>) {
        let spec = Arc::new(spec);
        let gpus = Vec::new();
        let secrets = Default::default();
        self.send(&ToAgent::Start(stado_protocol::link::StartOrder {
            max_result_bytes: u64::MAX,
            attempt: id(attempt),
            spec,
            gpus,
            secrets,
            checkpoint,
            max_running: None,
        }));
    }

    pub fn prefetch(&mut self, attempt: &str, spec: AgentJob, max_running: u32) {
        let attempt = id(attempt);
        let spec = Arc::new(spec);
        let max_running = Some(max_running);
        let (gpus, secrets, checkpoint) = Default::default();
        self.send(&ToAgent::Start(stado_protocol::link::StartOrder {
            attempt,
            spec,
            gpus,
            secrets,
            checkpoint,
            max_running,
            max_result_bytes: u64::MAX,
        }));
    }

    pub fn serve(&mut self, bundle: &Bundle, mut offset: u64, bytes: &[u8]) {
        for part in bytes.chunks(link::CHUNK_BYTES) {
            let stream = Stream::Bundle(bundle.clone());
            let chunk = Chunk { stream, offset, bytes: part.to_vec().into() };
            self.socket.send(Message::Binary(chunk.encode())).unwrap();
            offset += part.len() as u64;
        }
    }

    pub fn read_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let began = Instant::now();
        while !done(self) {
            assert!(self.read(), "the agent hung up");
            assert!(began.elapsed() < DEADLINE, "gave up waiting for the agent");
        }
    }

    pub fn read_to_end(&mut self) {
        while self.read() {}
    }

    pub fn of(&mut self, attempt: &str) -> &mut Arrived {
        self.arrived.entry(id(attempt)).or_default()
    }

    pub fn finish(&mut self, attempt: &str) -> (Outcome, String) {
        self.read_until(|link| link.of(attempt).outcome.is_some());
        let arrived = self.of(attempt);
        (arrived.outcome.clone().unwrap(), String::from_utf8_lossy(&arrived.log).into_owned())
    }

    pub fn run(&mut self, attempt: &str, spec: AgentJob) -> (Outcome, String) {
        self.start(attempt, spec);
        self.finish(attempt)
    }

    pub fn output(&mut self, attempt: &str, name: &str) -> Vec<u8> {
        file_in(&self.of(attempt).outputs, name)
    }

    /// The file `name` in each checkpoint that has arrived whole.
    pub fn saves(&mut self, attempt: &str, name: &str) -> Vec<String> {
        let checkpoints = self.of(attempt).checkpoints.iter();
        let whole = checkpoints.filter(|(archive, bytes)| archive.bytes == bytes.len() as u64);
        whole.map(|(_, bytes)| String::from_utf8(file_in(bytes, name)).unwrap()).collect()
    }

    fn read(&mut self) -> bool {
        match self.socket.read() {
            Ok(Message::Binary(frame)) => self.receive_chunk(Chunk::decode(&frame).unwrap()),
            Ok(Message::Text(text)) => self.receive_message(serde_json::from_str(&text).unwrap()),
            _ => return false,
        }
        true
    }

    fn receive_chunk(&mut self, chunk: Chunk) {
        let stream = match chunk.stream {
            Stream::Log(attempt) => &mut self.arrived.entry(attempt).or_default().log,
            Stream::Outputs(attempt) => &mut self.arrived.entry(attempt).or_default().outputs,
            Stream::Checkpoint(attempt, archive) => {
                let arrived = self.arrived.entry(attempt).or_default();
                if chunk.offset == 0 {
                    arrived.checkpoints.push((archive.clone(), Vec::new()));
                }
                let (last, bytes) = arrived.checkpoints.last_mut().unwrap();
                assert_eq!((&*last, &arrived.outcome), (&archive, &None));
                bytes
            }
            Stream::Bundle(_) => panic!("the agent sent a bundle"),
        };
        assert_eq!(chunk.offset, stream.len() as u64);
        assert!((1..=link::CHUNK_BYTES).contains(&chunk.bytes.len()));
        stream.extend_from_slice(&chunk.bytes);
    }

    fn receive_message(&mut self, message: ToCoordinator) {
        match message {
            ToCoordinator::Capacity { capacity } => self.capacity = capacity,
            ToCoordinator::Fetch { bundle, offset } => self.fetches.push((bundle, offset)),
            ToCoordinator::Finished { attempt, report } => {
                let arrived = self.arrived.entry(attempt).or_default();
                assert_eq!(report.log_bytes, arrived.log.len() as u64);
                assert_eq!(report.output_bytes, arrived.outputs.len() as u64);
                assert_eq!(arrived.outcome.replace(report.outcome), None, "a result came twice");
                arrived.summary = report.summary;
            }
            ToCoordinator::HandBack { attempt } => {
                self.arrived.entry(attempt).or_default().is_handed_back = true;
            }
            ToCoordinator::RestartOutputs { attempt } => {
                self.arrived.entry(attempt).or_default().outputs.clear();
            }
            ToCoordinator::Activity { .. } | ToCoordinator::Transfer { .. } => {}
            ToCoordinator::Hello { .. } | ToCoordinator::Unknown => panic!("an unexpected message"),
        }
    }
}

fn file_in(packed: &[u8], name: &str) -> Vec<u8> {
    let dir = TempDir::new().unwrap();
    unpack_checkpoint(packed, dir.path(), "".as_ref(), stado_content::DEFAULT_MAX_OUTPUTS).unwrap();
    fs::read(dir.path().join(name)).unwrap()
}
