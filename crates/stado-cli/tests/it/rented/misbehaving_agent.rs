//! A rented machine whose agent misbehaves. The test acts as the agent, with that machine's token.

use std::fs;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use stado_model::Bundle;
use stado_protocol::link::{self, CHUNK_BYTES, Chunk, Stream};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::fixture::{Fixture, enrolment};
use crate::support::{assert_contains, peak_mib, wait_until};

struct Agent(WebSocketStream<reqwest::Upgraded>);

fn capacity() -> Value {
    let gpu = json!({"index": 0, "name": "A10", "memory_mib": 23028, "memory_free_mib": 23028});
    json!({"cpus": 8, "cpus_busy": 0, "memory_mib": 65536, "memory_available_mib": 65536,
        "disk_mib": 500_000, "disk_free_mib": 500_000, "gpus": [gpu]})
}

fn hello(fixture: &Fixture, machine: usize, attempts: &[&str]) -> Value {
    let identity =
        json!({"token": enrolment(&fixture.vendor.history()[machine]).token, "key": "k"});
    let greeting = json!({"name": "n", "run": "r", "capacity": capacity(), "attempts": attempts, "batches": []});
    json!({"type": "hello", "version": link::VERSION, "identity": identity, "greeting": greeting})
}

fn finished(attempt: &str, outcome: Value, [log, outputs]: [u64; 2]) -> Value {
    let report = json!({"outcome": outcome, "log_bytes": log, "output_bytes": outputs});
    json!({"type": "finished", "attempt": attempt, "report": report})
}

impl Agent {
    async fn greeting(fixture: &Fixture, hello: &Value) -> Self {
        let client = reqwest::Client::builder()
            .no_proxy()
            .http1_only()
            .tls_danger_accept_invalid_certs(true);
        let request =
            (client.build().unwrap().get(format!("https://{}{}", fixture.address, link::PATH)))
                .header("connection", "upgrade")
                .header("upgrade", "websocket")
                .header("sec-websocket-version", "13")
                .header("sec-websocket-key", "c3RhZG8gc3RhZG8gc3RhZA==");
        let pipe = request.send().await.unwrap().upgrade().await.unwrap();
        let mut agent = Self(WebSocketStream::from_raw_socket(pipe, Role::Client, None).await);
        agent.send_json(hello).await;
        agent
    }

    /// Returns whether the link is still open.
    async fn send_json(&mut self, message: &Value) -> bool {
        self.0.send(Message::text(message.to_string())).await.is_ok()
    }

    async fn send(&mut self, stream: Stream, offset: u64, bytes: Vec<u8>) -> bool {
        self.0
            .send(Message::Binary(Chunk { stream, offset, bytes: bytes.into() }.encode()))
            .await
            .is_ok()
    }

    /// The next message of this type. A chunk is of the type `chunk`.
    async fn receive(&mut self, kinds: &[&str]) -> Value {
        loop {
            let frame = timeout(Duration::from_mins(1), self.0.next()).await.unwrap();
            let message = match frame.and_then(Result::ok) {
                Some(Message::Text(text)) => serde_json::from_str(&text).unwrap(),
                Some(Message::Binary(_)) => json!({"type": "chunk"}),
                Some(_) => continue,
                None => json!({"type": "closed"}),
            };
            if kinds.iter().any(|kind| message["type"] == *kind) {
                return message;
            }
            assert_ne!(message["type"], "closed", "while waiting for {kinds:?}");
        }
    }
}

/// Two machines, each with a job that has a folder and a secret of its own. Returns their starts.
async fn two_machines(fixture: &mut Fixture) -> [(Agent, Value); 2] {
    let mut agents = Vec::new();
    for (machine, name) in ["honest", "hostile"].into_iter().enumerate() {
        fs::write(fixture.stado.working_folder().join("code"), name).unwrap();
        fixture.stado.env("TOKEN", format!("secret of the {name}"));
        fixture.stado.json(&["submit", "--vram", "24", "--secret", "TOKEN", "--", "true"]);
        fixture.launched(machine);
        let mut agent = Agent::greeting(fixture, &hello(fixture, machine, &[])).await;
        let start = agent.receive(&["start"]).await;
        agents.push((agent, start));
    }
    agents.try_into().ok().unwrap()
}

#[tokio::test]
async fn an_agent_cannot_read_write_or_end_another_machines_job() {
    let mut fixture = Fixture::new();
    let [(mut honest, theirs), (_, own)] = two_machines(&mut fixture).await;
    let mut claim = hello(&fixture, 1, &["b1.0.1", "b2.0.1"]);
    claim["greeting"]["batches"] = json!(["b1"]);
    let mut hostile = Agent::greeting(&fixture, &claim).await;
    let received = hostile.receive(&["welcome"]).await["received"].take();
    assert_eq!(
        Vec::from_iter(received.as_array().unwrap().iter().map(|it| &it["attempt"])),
        ["b2.0.1"]
    );

    let other = "b1.0.1".parse().unwrap();
    let saved = Bundle { sha256: stado_core::text::sha256_hex(b"forged"), bytes: 6 };
    for stream in [Stream::Log(other), Stream::Outputs(other), Stream::Checkpoint(other, saved)] {
        hostile.send(stream, 0, b"forged".into()).await;
    }
    hostile.send_json(&finished("b1.0.1", json!({"exited": 0}), [6, 6])).await;
    for (start, answer) in [(&theirs, "no_bundle"), (&own, "chunk")] {
        hostile
            .send_json(&json!({"type": "fetch", "bundle": start["spec"]["bundle"], "offset": 0}))
            .await;
        assert_eq!(hostile.receive(&["no_bundle", "chunk", "start"]).await["type"], answer);
    }
    assert!(
        own.to_string().contains("secret of the hostile") && !own.to_string().contains("honest")
    );
    assert_eq!(fixture.job("b1")["state"], "running");
    assert!(!fixture.stado.files().into_values().flatten().any(|bytes| bytes == b"forged"));

    // Changing the number in its token does not give it the other machine's token.
    let token = claim["identity"]["token"].as_str().unwrap().replacen("m2", "m1", 1);
    claim["identity"]["token"] = json!(token);
    Agent::greeting(&fixture, &claim).await.receive(&["dismiss"]).await;
    honest.send_json(&finished("b1.0.1", json!({"exited": 3}), [0, 0])).await;
    honest.receive(&["forget"]).await;
    assert_eq!(fixture.job("b1")["exit_code"], 3);
}

#[tokio::test]
async fn an_agent_cannot_exhaust_the_disk_the_memory_or_the_database() {
    let mut fixture = Fixture::new();
    fixture.set("storage.max_log", "1MB");
    fixture.set("storage.max_outputs", "2MB");
    let [_honest, (mut hostile, _)] = two_machines(&mut fixture).await;
    let pid = fixture.stado.coordinator_pid().unwrap().as_raw_nonzero();
    let peak = || peak_mib(&fs::read_to_string(format!("/proc/{pid}/status")).unwrap()).unwrap();
    let before = peak();
    let own = "b2.0.1".parse().unwrap();

    let vast = Bundle { sha256: "0".repeat(64), bytes: 1 << 40 };
    for stream in [Stream::Log(own), Stream::Outputs(own), Stream::Checkpoint(own, vast)] {
        for offset in (0..5 << 20).step_by(CHUNK_BYTES) {
            assert!(hostile.send(stream.clone(), offset, vec![b'x'; CHUNK_BYTES]).await);
        }
    }
    // It sends requests and never reads, until the coordinator stops reading too.
    let long = "x".repeat(400_000);
    let mut wordy = capacity();
    wordy["gpus"][0]["name"] = json!(long);
    for number in 0..150 {
        let bundle = json!({"sha256": format!("{number}{long}"), "bytes": 1});
        hostile.send_json(&json!({"type": "fetch", "bundle": bundle, "offset": 0})).await;
    }
    hostile.send_json(&json!({"type": "capacity", "capacity": wordy})).await;
    hostile.send_json(&finished("b2.0.1", json!({"exited": 0}), [5 << 20, 5 << 20])).await;
    hostile.receive(&["forget"]).await;
    assert_contains(
        &fixture.job("b2")["reason"].to_string(),
        "5 MB, which is over storage.max_outputs",
    );
    let log = fixture.stado.run(&["logs", "b2"]).stdout;
    assert_eq!(log.split_at(1 << 20).1, "\nstado: the log is cut off here, at storage.max_log\n");
    let store = fixture
        .stado
        .files()
        .into_iter()
        .filter(|(path, _)| path.starts_with(fixture.stado.home().join("store")));
    assert!(
        store.filter_map(|(_, bytes)| bytes).map(|bytes| bytes.len()).sum::<usize>() < 1100 << 10
    );

    fixture.submit("true");
    hostile.receive(&["start"]).await;
    let nested = (0..124).fold(json!({"broke": long}), |inner, _| json!({"setup_failed": inner}));
    hostile.send_json(&finished("b3.0.1", nested, [0, 0])).await;
    hostile.receive(&["forget"]).await;
    assert_contains(&fixture.job("b3")["reason"].to_string(), "its agent's report makes no sense");
    hostile.send_json(&json!({"type": "unknown", "words": "x".repeat(600 << 10)})).await;
    hostile.receive(&["closed"]).await;
    wait_until("its last claim is stored", || {
        let shown = fixture.stado.json(&["instances", "list"]).to_string();
        assert!(shown.len() < 10_000, "{}", shown.len());
        shown.contains("xxx")
    });
    assert!(peak() < before + 30, "from {before} to {} MiB", peak());
}

/// Replaces one value somewhere in `message` with an awkward one.
fn corrupt(message: &mut Value, random: &mut fastrand::Rng) {
    let inner: Vec<&mut Value> = match message {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) if !items.is_empty() => items.iter_mut().collect(),
        Value::Number(_) => {
            let numbers = [0, 1, 255, i32::MAX as u64, u32::MAX.into(), i64::MAX as u64, u64::MAX];
            return *message = json!(random.choice(numbers));
        }
        _ => {
            let texts =
                ["", "\0", "../../x", "b1.0.1", "b4294967295.4294967295.4294967295", "\u{1b}[2Jé"];
            return *message = json!(random.choice(texts));
        }
    };
    random.choice(inner).into_iter().for_each(|value| corrupt(value, random));
}

#[tokio::test]
async fn malformed_messages_affect_neither_the_coordinator_nor_another_job() {
    let mut fixture = Fixture::new();
    let [(mut honest, _), _] = two_machines(&mut fixture).await;
    fixture.stado.json(&[
        "submit",
        "--vram",
        "24",
        "--array",
        "1-500",
        "--retries",
        "100",
        "--",
        "true",
    ]);
    let coordinator = fixture.stado.coordinator_pid();
    let mut random = fastrand::Rng::with_seed(11);
    for _ in 0..60 {
        let mut greeting = hello(&fixture, 1, &[]);
        corrupt(&mut greeting["greeting"], &mut random);
        if random.bool() {
            greeting = hello(&fixture, 1, &[]);
        }
        let mut hostile = Agent::greeting(&fixture, &greeting).await;
        let start =
            timeout(Duration::from_millis(150), hostile.receive(&["start", "closed"])).await;
        let start = start.unwrap_or_default();
        let attempt = start["attempt"].as_str().unwrap_or("b2.0.1");
        let transfer = json!({"done_bytes": 1, "total_bytes": 2});
        let gpu = json!({"index": 0, "name": "n", "memory_used_mib": 1, "memory_total_mib": 2});
        let activity = json!({"stage": "setup", "log_offset": 1, "gpus": [gpu]});
        let stalled = json!({"stalled": 1.5});
        let messages = [
            json!({"type": "capacity", "capacity": capacity()}),
            json!({"type": "fetch", "bundle": start["spec"]["bundle"], "offset": 0}),
            json!({"type": "activity", "attempt": attempt, "activity": activity}),
            json!({"type": "transfer", "attempt": attempt, "transfer": transfer}),
            finished(
                attempt,
                random.choice([json!({"signalled": 9}), json!({"exited": 1}), stalled]).unwrap(),
                [0, 0],
            ),
        ];
        for _ in 0..8 {
            let mut message = random.choice(&messages).unwrap().clone();
            corrupt(&mut message, &mut random);
            let mut header = json!({"stream": {"checkpoint": [attempt, {"sha256": "0".repeat(64), "bytes": 3}]}, "offset": 0});
            if random.bool() {
                header["stream"] = json!({*random.choice(&["log", "outputs"]).unwrap(): attempt});
            }
            corrupt(&mut header, &mut random);
            let frame = match random.u8(0..12) {
                0 => Message::binary(Vec::from_iter((0..20).map(|_| random.u8(..)))),
                1 | 2 => Message::binary(format!("{header}\nabc")),
                _ => Message::text(message.to_string()),
            };
            let _ = hostile.0.send(frame).await;
        }
        honest.send_json(&json!({"type": "capacity", "capacity": capacity()})).await;
    }
    for command in
        [&["status"][..], &["status", "b3"], &["cost", "--by", "job"], &["instances", "list"]]
    {
        assert!(!fixture.stado.run(command).success().stdout.contains('\u{1b}'), "{command:?}");
    }
    let jobs = fixture.stado.json(&["status", "b3"])["jobs"].take();
    assert!(
        jobs[0]["attempts"].as_u64() > Some(1),
        "no spoilt message reached the engine: {}",
        jobs[0]
    );
    honest.send_json(&finished("b1.0.1", json!({"exited": 0}), [0, 0])).await;
    honest.receive(&["forget"]).await;
    assert_eq!(
        (&fixture.job("b1")["state"], fixture.stado.coordinator_pid()),
        (&json!("succeeded"), coordinator)
    );
    let log = fs::read_to_string(fixture.stado.home().join("coordinator.log")).unwrap();
    assert!(!log.contains("panicked"), "{log}");
}

#[tokio::test]
async fn an_agent_of_an_earlier_version_delivers_its_result_gets_no_job_and_is_released() {
    let mut fixture = Fixture::new();
    let _agents = two_machines(&mut fixture).await;
    fixture.submit("true");
    let mut claim = hello(&fixture, 0, &["b1.0.1"]);
    claim["version"] = json!(1);
    let mut old = Agent::greeting(&fixture, &claim).await;
    old.receive(&["welcome"]).await;
    old.send_json(&json!({"type": "capacity", "capacity": capacity()})).await;
    old.send_json(&finished("b1.0.1", json!({"exited": 0}), [0, 0])).await;
    assert_eq!(old.receive(&["start", "dismiss"]).await["type"], "dismiss");
    assert_eq!(fixture.job("b1")["state"], "succeeded");
    fixture.launched(2);
    assert!(!fixture.billed().contains(&fixture.vendor.history()[0].id));
}

#[tokio::test]
async fn added_discard_patterns_reach_an_agent_at_once_after_each_welcome_and_in_later_starts() {
    let fixture = Fixture::new();
    fixture.stado.json(&[
        "submit",
        "--vram=24",
        "--array=1-2",
        "--parallel=1",
        "--discard=a",
        "--",
        "true",
    ]);
    fixture.launched(0);
    let mut agent = Agent::greeting(&fixture, &hello(&fixture, 0, &[])).await;
    // A machine learns the folder's name, and not where it is on the submitter's host.
    let source = json!({"path": "work", "digest": ""});
    assert_eq!(agent.receive(&["start"]).await["spec"]["source"], source);
    fixture.stado.json(&["update", "b1", "--discard=b"]);
    assert_eq!(agent.receive(&["discard_files"]).await["patterns"], json!(["a", "b"]));
    let mut agent = Agent::greeting(&fixture, &hello(&fixture, 0, &["b1.1.1"])).await;
    assert_eq!(agent.receive(&["discard_files"]).await["patterns"], json!(["a", "b"]));
    agent.send_json(&finished("b1.1.1", json!({"exited": 0}), [0, 0])).await;
    assert_eq!(agent.receive(&["start"]).await["spec"]["discard"], json!(["a", "b"]));
}

#[tokio::test]
async fn a_long_summary_is_truncated_and_a_rejected_job_is_not_retried() {
    let fixture = Fixture::new();
    fixture.stado.json(&["submit", "--vram=24", "--retries=3", "--", "true"]);
    fixture.launched(0);
    let mut agent = Agent::greeting(&fixture, &hello(&fixture, 0, &[])).await;
    agent.receive(&["start"]).await;
    let long = "x".repeat(3000);
    let mut message = finished("b1.0.1", json!({"rejected": long}), [0, 0]);
    message["report"]["summary"] = json!({
        "left_behind": vec![json!({"path": long, "bytes": 1, "reason": long}); 30],
        "largest": vec![json!({"path": long, "bytes": 1}); 30],
        "warnings": vec![&long; 30],
        "checkpoint_path": long,
    });
    agent.send_json(&message).await;
    agent.receive(&["forget"]).await;
    let job = fixture.job("b1");
    assert_eq!((&job["state"], &job["attempts"]), (&json!("failed"), &json!(1)));
    assert!(!job.to_string().contains(&"x".repeat(2001)) && job.to_string().len() < 100_000);
}
