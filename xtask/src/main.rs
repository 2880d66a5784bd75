//! Stado's chores: `cargo xtask --help`.

mod bench;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;

#[derive(Parser)]
enum Chore {
    /// Write the reference pages in docs/ from the code; a test fails while they are stale
    Docs,
    /// Time a release build, as whole processes and with durability on
    Bench,
    /// Build a statically linked stado, which runs as the agent on any x86-64 Linux machine
    Static,
}

fn main() -> Result<()> {
    match Chore::parse() {
        Chore::Docs => {
            for file in ["commands.md", "providers.md", "settings.md", "openapi.json"] {
                let page = file.split('.').next().unwrap_or(file);
                let text = output(cargo().args(["run", "--quiet", "--", "reference", page]))?;
                fs::write(root().join(format!("docs/{file}")), text)?;
            }
        }
        Chore::Bench => {
            output(cargo().args(["build", "--release"]))?;
            bench::run(&target().join("release/stado"))?;
        }
        Chore::Static => {
            // Without --target, the flag would reach procedural macros, which cannot be static.
            const TARGET: &str = "x86_64-unknown-linux-gnu";
            let mut build = cargo();
            build.env("RUSTFLAGS", "-C target-feature=+crt-static");
            output(build.args(["build", "--release", "--target", TARGET]))?;
            println!("{}", target().join(TARGET).join("release/stado").display());
        }
    }
    Ok(())
}

fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(root()).stderr(Stdio::inherit());
    cargo
}

/// What a command that must succeed prints.
fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} ended with {}: {complaint}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
