//! A fake Skarbiec: its HTTP API and its program, over one folder. It is modelled on notes of the
//! server's source, and like it speaks HTTP by hand and closes after each answer.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::lock;

pub const CONSUMER: &str = "stado-control-plane";
pub const TOKEN: &str = "bearer-of-the-grant";
/// The program, for a vault host that is another machine.
pub const PROGRAM: &str = include_str!("skarbiec.sh");

pub struct Skarbiec {
    address: SocketAddr,
    folder: TempDir,
    state: Arc<Mutex<State>>,
}

/// How every request is met.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Health {
    #[default]
    Up,
    /// 503, in words that repeat the bearer.
    Overloaded,
    /// The connection stays open, unanswered, until the health changes.
    Hanging,
    Redirecting(String),
    /// The grant's time is over.
    Expired,
}

#[derive(Default)]
struct State {
    vault: PathBuf,
    health: Health,
    capabilities: BTreeSet<String>,
    /// Items that go to the trash between a list and a read.
    trashed: BTreeSet<String>,
    requests: usize,
    hanging: Vec<TcpStream>,
    is_stopped: bool,
}

impl Skarbiec {
    pub fn start() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let folder = tempfile::tempdir()?;
        let (vault, token) = (folder.path().join("vault"), folder.path().join("token"));
        fs::create_dir(&vault)?;
        fs::write(folder.path().join("skarbiec"), PROGRAM)?;
        fs::write(&token, format!("{TOKEN}\n"))?;
        fs::set_permissions(&token, Permissions::from_mode(0o600))?;
        let state = Arc::new(Mutex::new(State { vault, ..State::default() }));
        let fake = Self { address: listener.local_addr()?, folder, state: state.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !lock(&state).is_stopped) {
                let state = state.clone();
                std::thread::spawn(move || serve(stream, &state));
            }
        });
        Ok(fake)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn token_file(&self) -> PathBuf {
        self.folder.path().join("token")
    }

    /// The value for `secrets.skarbiec.command`.
    pub fn command(&self) -> String {
        let folder = self.folder.path().display();
        format!("PATH=/usr/bin:/bin SKARBIEC_VAULT_FILE={folder}/vault sh {folder}/skarbiec")
    }

    /// Stores an item as its owner would, and grants nothing.
    pub fn store(&self, id: &str, roles: &[&str], fields: &Value) -> Result<()> {
        let state = lock(&self.state);
        let item = state.vault.join(id);
        let tags: String = roles.iter().map(|role| format!("stado:role:{role}\n")).collect();
        fs::create_dir_all(&item)?;
        fs::write(item.join("tags"), tags)?;
        fs::write(item.join("revisions"), "\n")?;
        Ok(fs::write(
            item.join("payload"),
            json!({"kind": "bundle", "fields": fields}).to_string(),
        )?)
    }

    /// `coordinate` is `<id>#<field>` or `role:<role>#<field>`.
    pub fn grant(&self, coordinate: &str) {
        lock(&self.state).capabilities.insert(coordinate.to_owned());
    }

    pub fn trash(&self, id: &str) {
        lock(&self.state).trashed.insert(id.to_owned());
    }

    /// Makes the program refuse to store, in words that repeat the payload.
    pub fn make_read_only(&self) -> Result<()> {
        Ok(fs::write(lock(&self.state).vault.join(".read-only"), "")?)
    }

    pub fn set_health(&self, health: Health) {
        let mut state = lock(&self.state);
        state.health = health;
        state.hanging.clear();
    }

    /// How many have arrived, answered or not.
    pub fn requests(&self) -> usize {
        lock(&self.state).requests
    }

    pub fn holds_a_request(&self) -> bool {
        !lock(&self.state).hanging.is_empty()
    }

    pub fn payload(&self, id: &str) -> Option<Value> {
        lock(&self.state).payload(id)
    }

    /// The program's command lines so far.
    pub fn calls(&self) -> String {
        fs::read_to_string(lock(&self.state).vault.join(".calls")).unwrap_or_default()
    }
}

impl Drop for Skarbiec {
    fn drop(&mut self) {
        self.set_health(Health::Up);
        lock(&self.state).is_stopped = true;
        drop(TcpStream::connect(self.address));
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> Result<()> {
    let mut reader = BufReader::new(stream.try_clone()?);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    };
    let mut body = vec![0; header("content-length").parse().unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let route = head.first().and_then(|line| line.rsplit_once(' ')).context("no request")?.0;

    let mut state = lock(state);
    state.requests += 1;
    let is_granted = (header("x-consumer"), header("authorization"))
        == (CONSUMER, &*format!("Bearer {TOKEN}"))
        && state.health != Health::Expired;
    let mut location = String::new();
    let (status, answer) = match (&state.health, route) {
        (Health::Hanging, _) => {
            state.hanging.push(stream);
            return Ok(());
        }
        (Health::Overloaded, _) => {
            let detail = format!("for {}", header("authorization"));
            (503, json!({"error": "skarbiec request capacity exhausted", "detail": detail}))
        }
        (Health::Redirecting(to), _) => {
            location = format!("Location: {to}\r\n");
            (307, json!({}))
        }
        (_, "POST /v1/items/list") if is_granted => (200, state.list()),
        (_, "POST /v1/items/list") => refusal(403, "consumer grant required"),
        (_, "POST /v1/items/read") => {
            state.read(&serde_json::from_slice(&body)?, is_granted).context("hung up")?
        }
        _ => refusal(404, "not found"),
    };
    let answer = answer.to_string();
    let head = format!("{location}Content-Length: {}\r\nConnection: close", answer.len());
    Ok(stream.write_all(format!("HTTP/1.1 {status} \r\n{head}\r\n\r\n{answer}").as_bytes())?)
}

fn refusal(status: u16, words: &str) -> (u16, Value) {
    (status, json!({"error": words}))
}

impl State {
    fn ids(&self) -> BTreeSet<String> {
        let entries = fs::read_dir(&self.vault).into_iter().flatten().flatten();
        let ids = entries.filter_map(|entry| entry.file_name().into_string().ok());
        ids.filter(|id| self.payload(id).is_some()).collect()
    }

    fn payload(&self, id: &str) -> Option<Value> {
        serde_json::from_slice(&fs::read(self.vault.join(id).join("payload")).ok()?).ok()
    }

    fn tags(&self, id: &str) -> Vec<String> {
        let tags = fs::read_to_string(self.vault.join(id).join("tags")).unwrap_or_default();
        tags.lines().map(str::to_owned).collect()
    }

    fn is_at(&self, id: &str, coordinate: &str) -> bool {
        coordinate == id || self.tags(id).contains(&format!("stado:{coordinate}"))
    }

    /// Only the items on which the consumer has some capability.
    fn list(&self) -> Value {
        let granted = || self.capabilities.iter().filter_map(|it| Some(it.split_once('#')?.0));
        let ids = self.ids().into_iter().filter(|id| granted().any(|it| self.is_at(id, it)));
        ids.map(|id| {
            let tags = Some(self.tags(&id)).filter(|tags| !tags.is_empty());
            let kind = self.payload(&id).map(|mut payload| payload["kind"].take());
            json!({"id": id, "kind": kind, "state": "active", "revision": 1, "tags": tags, "deleted": false})
        })
        .collect()
    }

    /// None where the server hangs up: on a granted field that the item lacks.
    fn read(&self, request: &Value, is_granted: bool) -> Option<(u16, Value)> {
        let (Some(id), Some(field)) = (request["id"].as_str(), request["field"].as_str()) else {
            return Some(refusal(400, "id required"));
        };
        if !(is_granted && self.capabilities.contains(&format!("{id}#{field}"))) {
            return Some(refusal(403, "consumer not authorized to read item field"));
        }
        let items: Vec<_> = self.ids().into_iter().filter(|item| self.is_at(item, id)).collect();
        Some(match items.as_slice() {
            [item] if self.trashed.contains(item) => refusal(410, "item is in trash"),
            [item] => {
                let value = self.payload(item)?["fields"].get(field)?.clone();
                (200, json!({"id": id, "field": field, "value": value}))
            }
            _ if id.starts_with("role:") => refusal(404, "the role has no single item"),
            _ => refusal(404, "item not found"),
        })
    }
}
