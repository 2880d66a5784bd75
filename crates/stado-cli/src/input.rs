//! Reads what a user gives a command besides its flags: answers, standard input and paths.

use std::io::{self, IsTerminal, Read, Write};
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use rustix::termios::{LocalModes, OptionalActions};
use stado_core::Size;
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::refused;
use crate::output::{escape_lines, note};
use crate::terminal::TerminalMode;

const MAX_CREDENTIAL_BYTES: u64 = 1 << 20;

/// Whether a question would be seen, and could be answered.
pub fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// The answer in lower case, or None if there is no terminal.
pub async fn ask(question: &str) -> Option<String> {
    if !has_terminal() {
        return None;
    }
    Some(read_line(question).await.unwrap_or_default().trim().to_lowercase())
}

/// The line as it was typed, or None at the end of the input. Dropping the future abandons the
/// question, which a blocking prompt would not allow.
pub async fn read_line(question: &str) -> Option<String> {
    let _ = write!(io::stderr(), "{} ", escape_lines(question));
    tokio::task::spawn_blocking(|| io::stdin().lines().next()?.ok()).await.ok().flatten()
}

/// Like [`read_line`], with echo off. Ctrl-C returns None.
pub async fn read_hidden(question: &str) -> Result<Option<String>> {
    // Ctrl-C is caught before echo is turned off, so that it cannot leave echo off.
    let mut interrupt = signal(SignalKind::interrupt())?;
    // Flushing discards the rest of a multi-line paste, which the next question would show.
    let _mode = TerminalMode::set(OptionalActions::Flush, |it| it.local_modes -= LocalModes::ECHO)?;
    let line = tokio::select! {
        line = read_line(question) => line,
        _ = interrupt.recv() => None,
    };
    note("");
    Ok(line)
}

/// Succeeds under `--yes`, or if the user agrees. `action` completes the sentence "this would".
pub async fn confirm(yes: bool, question: &str, action: &str) -> Result<()> {
    if yes {
        return Ok(());
    }
    match ask(&format!("{question} [y/N]")).await {
        Some(answer) if answer.starts_with('y') => Ok(()),
        Some(_) => Err(refused("nothing was changed")),
        None => Err(refused(format!("this would {action}; add --yes to go ahead"))),
    }
}

/// Reads all of standard input. On a terminal it first asks for `what`.
pub fn read_credential(what: &str) -> Result<Vec<u8>> {
    let stdin = io::stdin().lock();
    if stdin.is_terminal() {
        note(format!("Paste {what}, then press Enter and Ctrl-D. It will be visible."));
    }
    let mut input = Vec::new();
    let length = stdin.take(MAX_CREDENTIAL_BYTES + 1).read_to_end(&mut input);
    if length.context("cannot read standard input")? as u64 > MAX_CREDENTIAL_BYTES {
        let limit = Size::bytes(MAX_CREDENTIAL_BYTES);
        return Err(refused(format!("standard input is over {limit}; give the credential alone")));
    }
    Ok(input)
}

/// Expands `~`, since no shell has, and removes the quotes that a terminal puts around a dragged
/// file.
pub fn typed_path(typed: &str) -> PathBuf {
    stado_options::values::expand_home(typed.trim().trim_matches(['"', '\'']))
}
