//! What a person gives a command besides its flags: answers, standard input and paths.

use std::io::{self, IsTerminal, Read, Write};
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use rustix::termios::{self, LocalModes, OptionalActions, Termios};
use stado_core::Size;
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::refused;
use crate::output::{escape_lines, note};

const LARGEST_CREDENTIAL_BYTES: u64 = 1 << 20;

/// Whether a question would be seen, and could be answered.
pub fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// The answer in lower case, or none where there is no terminal to ask on.
pub async fn ask(question: &str) -> Option<String> {
    if !has_terminal() {
        return None;
    }
    Some(read_line(question).await.unwrap_or_default().trim().to_lowercase())
}

/// The line as it was typed, or none at the end of the input.
pub async fn read_line(question: &str) -> Option<String> {
    let _ = write!(io::stderr(), "{} ", escape_lines(question));
    tokio::task::spawn_blocking(|| io::stdin().lines().next()?.ok()).await.ok().flatten()
}

/// As [`read_line`], with the terminal's echo off. Ctrl-C ends it with none.
pub async fn read_unseen(question: &str) -> Result<Option<String>> {
    struct Restore(Termios);
    impl Drop for Restore {
        fn drop(&mut self) {
            // The rest of a paste of several lines is dropped, or the next question would show it.
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Flush, &self.0);
            note("");
        }
    }
    // Heard from before the echo goes off, so that Ctrl-C cannot leave it off.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let before = Restore(termios::tcgetattr(io::stdin())?);
    let mut silent = before.0.clone();
    silent.local_modes.remove(LocalModes::ECHO);
    termios::tcsetattr(io::stdin(), OptionalActions::Flush, &silent)?;
    Ok(tokio::select! {
        line = read_line(question) => line,
        _ = interrupt.recv() => None,
    })
}

/// Goes on under `--yes`, or if the person says so. `deed` completes "this would".
pub async fn confirm(yes: bool, question: &str, deed: &str) -> Result<()> {
    if yes {
        return Ok(());
    }
    match ask(&format!("{question} [y/N]")).await {
        Some(answer) if answer.starts_with('y') => Ok(()),
        Some(_) => Err(refused("nothing was changed")),
        None => Err(refused(format!("this would {deed}; add --yes to go ahead"))),
    }
}

/// All of standard input. `what` is asked for, if that is a terminal.
pub fn read_credential(what: &str) -> Result<Vec<u8>> {
    let stdin = io::stdin().lock();
    if stdin.is_terminal() {
        note(format!("Paste {what}, then press Enter and Ctrl-D. It will be visible."));
    }
    let mut input = Vec::new();
    let length = stdin.take(LARGEST_CREDENTIAL_BYTES + 1).read_to_end(&mut input);
    if length.context("cannot read standard input")? as u64 > LARGEST_CREDENTIAL_BYTES {
        let limit = Size::bytes(LARGEST_CREDENTIAL_BYTES);
        return Err(refused(format!("standard input is over {limit}; give the credential alone")));
    }
    Ok(input)
}

/// No shell has seen it, and a file that was dragged to the terminal comes in quotes.
pub fn typed_path(typed: &str) -> PathBuf {
    stado_options::values::expand_home(typed.trim().trim_matches(['"', '\'']))
}
