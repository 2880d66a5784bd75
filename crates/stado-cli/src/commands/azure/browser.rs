//! Opens a browser for an Azure sign-in, and receives its redirect on loopback.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::process::{self, Stdio};

use anyhow::{Context as _, Result};
use axum::Router;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::routing::get;
use stado_azure::login::{Login, Operator};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::output;

type RedirectQuery = BTreeMap<String, String>;

pub async fn sign_in_with_browser(login: &Login) -> Result<Operator> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
    let listener = listener.context("no loopback port for the browser; use --device-code")?;
    let port = listener.local_addr()?.port();
    let visit = async |address: &str, state: &str| {
        open_browser(address);
        wait_for_redirect(listener, state.to_owned()).await
    };
    Ok(login.in_browser(port, visit).await?)
}

async fn wait_for_redirect(listener: TcpListener, state: String) -> RedirectQuery {
    let (sender, mut receiver) = mpsc::channel(1);
    let page = async move |Query(query): Query<RedirectQuery>| {
        if query.get("state") != Some(&state) {
            return (StatusCode::BAD_REQUEST, "This is not the sign-in that Stado is waiting for.");
        }
        let _ = sender.try_send(query);
        (StatusCode::OK, "Stado has Azure's answer. Close this page and return to the terminal.")
    };
    tokio::select! {
        Some(answer) = receiver.recv() => answer,
        _ = axum::serve(listener, Router::new().route("/", get(page))) => RedirectQuery::new(),
    }
}

fn open_browser(address: &str) {
    output::note(format!("Sign in with a browser on this host, at:\n{address}"));
    let default_browser = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let browser = std::env::var_os("BROWSER").unwrap_or(default_browser.into());
    let mut command = process::Command::new(&browser);
    command.arg(address).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    if let Err(error) = command.spawn() {
        output::warn(format!(
            "cannot start {}: {error}; open the address yourself, or use --device-code",
            browser.display()
        ));
    }
}
