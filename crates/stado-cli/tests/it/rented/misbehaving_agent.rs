//! A rented machine whose agent misbehaves. The test acts as the agent, with that machine's token.

use std::fs;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use stado_content::{Chunk, HashCache, Listing, Manifest, StoredChunk, frames};
use stado_protocol::content::AGENT_PATH;
use stado_protocol::link::{self, SEGMENT_BYTES, Segment, Stream};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::fixture::{Fixture, enrolment};
use crate::support::{assert_contains, peak_mib, wait_until};

struct Agent {
    socket: WebSocketStream<reqwest::Upgraded>,
    http: reqwest::Client,
    content_url: String,
    /// The token of the last `Welcome`.
    token: String,
}

/// A manifest of one file, and its chunks.
fn file_of(bytes: &[u8]) -> (Vec<u8>, Vec<StoredChunk>) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("code"), bytes).unwrap();
    let mut chunks = Vec::new();
    let mut keep = |Chunk { id, .. }, data: Option<_>| {
        chunks.push(StoredChunk { id, data: data.unwrap() });
        Ok(())
    };
    let listing = Listing::of_tree(folder.path(), |_, _| true).unwrap();
    let manifest = listing.split(&HashCache::default(), &mut keep).unwrap().manifest;
    (manifest.encode().unwrap().into(), chunks)
}

/// Large enough to be stored as a chunk.
fn code_of(name: &str) -> Vec<u8> {
    name.repeat(60_000).into_bytes()
}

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
        let http = client.build().unwrap();
        let request = (http.get(format!("https://{}{}", fixture.address, link::PATH)))
            .header("connection", "upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", "c3RhZG8gc3RhZG8gc3RhZA==");
        let pipe = request.send().await.unwrap().upgrade().await.unwrap();
        let socket = WebSocketStream::from_raw_socket(pipe, Role::Client, None).await;
        let content_url = format!("https://{}{AGENT_PATH}", fixture.address);
        let mut agent = Self { socket, http, content_url, token: String::new() };
        agent.send_json(hello).await;
        agent
    }

    /// Returns whether the link is still open.
    async fn send_json(&mut self, message: &Value) -> bool {
        self.socket.send(Message::text(message.to_string())).await.is_ok()
    }

    async fn send(&mut self, stream: Stream, offset: u64, bytes: Vec<u8>) -> bool {
        self.socket
            .send(Message::Binary(Segment { stream, offset, bytes: bytes.into() }.encode()))
            .await
            .is_ok()
    }

    async fn request(&self, method: Method, path: &str, body: Vec<u8>) -> (StatusCode, Vec<u8>) {
        let request = self.http.request(method, format!("{}/{path}", self.content_url));
        let request = request.bearer_auth(&self.token).header("content-type", "application/json");
        let response = request.body(body).send().await.unwrap();
        (response.status(), response.bytes().await.unwrap().into())
    }

    async fn put_chunks(&self, target: &str, chunks: &[StoredChunk]) -> StatusCode {
        self.request(
            Method::PUT,
            &format!("attempts/{target}/chunks"),
            frames::encode(chunks).concat(),
        )
        .await
        .0
    }

    /// Returns how many chunks are missing, unless the manifest is refused.
    async fn commit(&self, target: &str, manifest: &[u8]) -> Result<usize, StatusCode> {
        let path = format!("attempts/{target}/manifest?number=1");
        let (status, answer) = self.request(Method::PUT, &path, manifest.into()).await;
        let answer: Value = serde_json::from_slice(&answer).unwrap();
        answer["missing"].as_array().map(Vec::len).ok_or(status)
    }

    /// The next message of one of these types.
    async fn receive(&mut self, kinds: &[&str]) -> Value {
        loop {
            let frame = timeout(Duration::from_mins(1), self.socket.next()).await.unwrap();
            let message: Value = match frame.and_then(Result::ok) {
                Some(Message::Text(text)) => serde_json::from_str(&text).unwrap(),
                Some(_) => continue,
                None => json!({"type": "closed"}),
            };
            if let Some(token) = message["token"].as_str() {
                self.token = token.to_owned();
            }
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
        fs::write(fixture.stado.working_folder().join("code"), code_of(name)).unwrap();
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
    hostile.send(Stream::Log(other), 0, b"forged".into()).await;
    let (forged, _) = file_of(b"forged");
    for target in ["b1.0.1/outputs", "b1.0.1/checkpoint"] {
        assert_eq!(hostile.commit(target, &forged).await, Err(StatusCode::NOT_FOUND));
    }
    hostile.send_json(&finished("b1.0.1", json!({"exited": 0}), [6, 6])).await;

    // It knows every hash of the other job's folder, and can read none of it.
    let (stolen, their_chunks) = file_of(&code_of("honest"));
    let given =
        |start: &Value| format!("given/{}", start["spec"]["bundle"]["sha256"].as_str().unwrap());
    assert_eq!(
        hostile.request(Method::GET, &given(&theirs), vec![]).await.0,
        StatusCode::NOT_FOUND
    );
    let own_manifest =
        Manifest::decode(&hostile.request(Method::GET, &given(&own), vec![]).await.1).unwrap();
    let own_id = own_manifest.stored_chunks().next().unwrap().id;
    let query = json!({"chunks": [their_chunks[0].id, own_id]}).to_string().into_bytes();
    let read = async |start| {
        hostile.request(Method::POST, &format!("{}/chunks", given(start)), query.clone()).await
    };
    assert_eq!(read(&theirs).await.0, StatusCode::NOT_FOUND);
    let served = frames::decode(read(&own).await.1.into()).unwrap();
    assert_eq!(Vec::from_iter(served.iter().map(|chunk| chunk.id)), [own_id]);
    // Nor can it find out that the store has it, name it, or put other bytes in its place.
    let (_, answer) =
        hostile.request(Method::POST, "attempts/b2.0.1/outputs/missing", query.clone()).await;
    assert_eq!(
        serde_json::from_slice::<Value>(&answer).unwrap(),
        json!({"missing": [their_chunks[0].id]})
    );
    assert_eq!(hostile.commit("b2.0.1/outputs", &stolen).await, Ok(1));
    let wrong = StoredChunk { data: "forged".into(), ..their_chunks[0].clone() };
    assert_eq!(
        hostile.put_chunks("b2.0.1/outputs", &[wrong]).await,
        StatusCode::UNPROCESSABLE_ENTITY
    );
    assert_eq!(hostile.commit("b2.0.1/outputs", &stolen).await, Ok(1));
    assert_eq!(hostile.commit("b2.0.1/outputs", &own_manifest.encode().unwrap()).await, Ok(0));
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

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_gets_urls_only_for_the_listed_files_of_its_own_job() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/file", listener.local_addr().unwrap());
    let server = axum::serve(listener, axum::Router::new().fallback(async || "content"));
    tokio::spawn(server.into_future());
    let fixture = Fixture::new();
    let mut agents = Vec::new();
    for (machine, flag) in [&format!("--input=a={url}"), "--no-workdir"].into_iter().enumerate() {
        fixture.stado.json(&["submit", "--vram=24", flag, "--", "true"]);
        fixture.launched(machine);
        let mut agent = Agent::greeting(&fixture, &hello(&fixture, machine, &[])).await;
        let start = agent.receive(&["start"]).await;
        agents.push((agent, start));
    }
    let [(own, start), (other, _)] = agents.try_into().ok().unwrap();
    let ask = async |agent: &Agent, path: &str, body: Value| {
        let (_, answer) = agent.request(Method::POST, path, body.to_string().into()).await;
        serde_json::from_slice::<Value>(&answer).unwrap()
    };
    let given = format!("given/{}", start["spec"]["inputs"]["a"]["sha256"].as_str().unwrap());
    let urls = format!("{given}/urls");
    assert_eq!(ask(&own, &urls, json!([""])).await["Ok"][0]["direct"]["url"], url);
    assert!(ask(&own, &urls, json!(["other"])).await["Err"].is_object());
    assert!(ask(&other, &urls, json!([""])).await["Err"].is_object());

    // A manifest that it uploads is one that it may read, but has no source.
    let listed = own.request(Method::GET, &given, vec![]).await.1;
    assert_eq!(other.commit("b2.0.1/checkpoint", &listed).await, Ok(0));
    assert_eq!(other.request(Method::GET, &given, vec![]).await.0, StatusCode::OK);
    assert!(ask(&other, &urls, json!([""])).await["Err"].is_object());
    for target in ["outputs", "checkpoint", "mount-0"] {
        let begin = format!("attempts/b1.0.1/{target}/bucket/begin");
        assert!(ask(&own, &begin, json!([{"path": "a", "bytes": 1}])).await["Err"].is_object());
    }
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

    for offset in (0..5 << 20).step_by(SEGMENT_BYTES) {
        assert!(hostile.send(Stream::Log(own), offset, vec![b'x'; SEGMENT_BYTES]).await);
    }
    let (too_large, chunks) = file_of(&vec![0; 5 << 20]);
    let compress = |chunk: &StoredChunk| StoredChunk::encode(chunk.id, chunk.data.clone());
    for target in ["b2.0.1/outputs", "b2.0.1/checkpoint"] {
        assert_eq!(
            hostile.put_chunks(target, &Vec::from_iter(chunks.iter().map(compress))).await,
            StatusCode::OK
        );
        assert_eq!(hostile.commit(target, &too_large).await, Err(StatusCode::UNPROCESSABLE_ENTITY));
    }
    // What it sends without a manifest is bounded too. These each take a few bytes in the store.
    let mut accepted = 0;
    let numbered = |number: usize| {
        let data = [&number.to_le_bytes()[..], &[0; 2_000_000]].concat();
        StoredChunk::encode(Chunk::of(&data).id, data.into())
    };
    while hostile.put_chunks("b2.0.1/outputs", &[numbered(accepted)]).await == StatusCode::OK {
        accepted += 1;
        assert!(accepted < 150);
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
    assert!(peak() < before + 45, "from {before} to {} MiB", peak());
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
            let mut header = json!({"stream": {*random.choice(&["log", "outputs"]).unwrap(): attempt}, "offset": 0});
            corrupt(&mut header, &mut random);
            let frame = match random.u8(0..12) {
                0 => Message::binary(Vec::from_iter((0..20).map(|_| random.u8(..)))),
                1 | 2 => Message::binary(format!("{header}\nabc")),
                _ => Message::text(message.to_string()),
            };
            let _ = hostile.socket.send(frame).await;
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
    // It gets no files, and its checkpoints are not kept, but neither ends its link.
    old.send_json(&json!({"type": "fetch", "bundle": {"sha256": "12", "bytes": 1}, "offset": 0}))
        .await;
    old.receive(&["no_bundle"]).await;
    let header =
        json!({"stream": {"checkpoint": ["b1.0.1", {"sha256": "12", "bytes": 3}]}, "offset": 0});
    old.socket.send(Message::binary(format!("{header}\nabc"))).await.unwrap();
    let released = "/../../fixtures/homes/0.1.0/home/store/outputs/8c80b283/b1/b1.1.1.tar.zst";
    let archive = fs::read(env!("CARGO_MANIFEST_DIR").to_owned() + released).unwrap();
    old.send(Stream::Outputs("b1.0.1".parse().unwrap()), 0, archive.clone()).await;
    old.send_json(&finished("b1.0.1", json!({"exited": 0}), [0, archive.len() as u64])).await;
    assert_eq!(old.receive(&["start", "dismiss"]).await["type"], "dismiss");
    assert_eq!(fixture.job("b1")["state"], "succeeded");
    fixture.stado.json(&["results", "b1", "old"]);
    assert_eq!(fs::read(fixture.stado.working_folder().join("old/rate")).unwrap(), b"0.1\n");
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
