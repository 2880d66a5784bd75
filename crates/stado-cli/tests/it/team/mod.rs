//! A team's deployment: tokens, shared stores, failover and monitoring.

mod access;
mod browser;
mod bucket;
mod dashboard;
mod data_access;
mod failover;
mod monitoring;
mod operating;
pub mod postgres;
mod remote;
mod settings;

use std::net::{SocketAddr, TcpListener};

use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::support::{Running, Stado, wait_until};

struct Answer {
    status: u16,
    headers: HeaderMap,
    text: String,
}

impl Answer {
    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| Value::from(self.text.as_str()))
    }
}

/// None if nothing answers. No redirect is followed.
fn call(method: &str, url: &str, token: Option<&str>, body: Option<&Value>) -> Option<Answer> {
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_danger_accept_invalid_certs(true)
        .redirect(reqwest::redirect::Policy::none());
    let mut request = client.build().unwrap().request(method.parse().unwrap(), url);
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    if let Some(body) = body {
        request = request.json(body);
    }
    crate::support::block_on(async {
        let response = request.send().await.ok()?;
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        Some(Answer { status, headers, text: response.text().await.ok()? })
    })
}

#[track_caller]
fn get(address: SocketAddr, path: &str, token: Option<&str>) -> Answer {
    call("GET", &format!("https://{address}{path}"), token, None).unwrap()
}

fn role_at(address: SocketAddr) -> Option<String> {
    let health = call("GET", &format!("https://{address}/healthz"), None, None)?;
    Some(health.json()["role"].as_str()?.to_owned())
}

fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

/// Gives a home a public port.
fn listen(stado: &mut Stado, address: SocketAddr) {
    stado.env("STADO_COORDINATOR_LISTEN", address.to_string());
    stado.env("STADO_COORDINATOR_PUBLIC_URL", format!("https://{address}"));
}

/// Runs a coordinator in the foreground, and returns once it has this `role`.
#[track_caller]
fn start_coordinator(stado: &Stado, address: SocketAddr, role: &str) -> Running {
    let coordinator = stado.spawn(&["coordinator"]);
    wait_until(&format!("{address} is {role}"), || {
        assert!(!coordinator.stderr().contains("error:"), "{}", coordinator.stderr());
        role_at(address).as_deref() == Some(role) && stado.home().join("stado.sock").exists()
    });
    coordinator
}

#[track_caller]
fn token(stado: &Stado, name: &str, role: &str) -> String {
    let made = stado.json(&["token", "create", name, "--role", role]);
    made["token"].as_str().unwrap().to_owned()
}

/// Another person's computer, which has no home.
fn remote_user(servers: &[SocketAddr], token: &str) -> Stado {
    let mut stado = Stado::new();
    let servers = Vec::from_iter(servers.iter().map(|address| format!("https://{address}")));
    stado.env("STADO_SERVER", servers.join(","));
    stado.env("STADO_TOKEN", token);
    stado
}
