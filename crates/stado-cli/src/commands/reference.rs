//! `stado reference`: generates the reference pages and the man pages.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::{Arg, Subcommand};

use crate::context::Context;
use crate::output;

const COMMANDS_INTRODUCTION: &str = "\
# Commands

<!-- The output of `stado reference commands`. Change the help text in crates/stado-cli, not this page. -->

Results go to standard output; progress, warnings and errors to standard error. With `--json`, a
command prints one document, and an error is
`{\"status\": \"error\", \"error_code\": …, \"retryable\": …, \"message\": …}` on standard output.

The exit code is 0 for success, 1 for a failure or refusal, 2 for wrong usage, and 69 when trying
again may help.
";

#[derive(Subcommand)]
pub enum Command {
    Providers,
    Settings,
    Commands,
    Openapi,
    /// Write stado.1, and a man page for each command
    Man {
        /// The folder, which is created if necessary
        dir: PathBuf,
    },
}

impl Command {
    pub fn run(self, context: &Context, root: clap::Command) -> Result<()> {
        let mut root = root.disable_help_subcommand(true);
        root.build();
        output::print(&match self {
            Self::Providers => stado_config::provider_reference(&context.registry),
            Self::Settings => stado_config::reference(&context.registry),
            Self::Openapi => format!("{:#}\n", stado_coordinator::openapi()),
            Self::Commands => COMMANDS_INTRODUCTION.to_owned() + &sections(&mut root),
            Self::Man { dir } => {
                return fs::create_dir_all(&dir)
                    .and_then(|()| clap_mangen::generate_to(with_synopsis(root), &dir))
                    .with_context(|| format!("cannot write the man pages in {}", dir.display()));
            }
        })
    }
}

fn usage(command: &mut clap::Command) -> String {
    command.render_usage().to_string().trim_start_matches("Usage: ").to_owned()
}

/// The synopsis that `clap_mangen` makes leaves out the `--` before a job's command.
fn with_synopsis(mut command: clap::Command) -> clap::Command {
    let usage = usage(&mut command);
    command.override_usage(usage).mut_subcommands(with_synopsis)
}

/// A section for `command` if it can be run, and for each command under it.
fn sections(command: &mut clap::Command) -> String {
    let mut page = String::new();
    if !command.is_subcommand_required_set() {
        let usage = usage(command);
        let about = command.get_long_about().or(command.get_about()).cloned().unwrap_or_default();
        page += &format!(
            "\n## {}\n\n{}\n\n```text\n{usage}\n```\n",
            command.get_bin_name().unwrap_or_default(),
            markdown(&about.to_string()),
        );
        let is_shown =
            |arg: &&Arg| !arg.is_hide_set() && arg.get_id() != "help" && arg.get_id() != "json";
        let rows: String = command.get_arguments().filter(is_shown).map(row).collect();
        if !rows.is_empty() {
            page += &format!("\n| Argument | Meaning |\n|---|---|\n{rows}");
        }
    }
    page.extend(command.get_subcommands_mut().filter(|sub| !sub.is_hide_set()).map(sections));
    page
}

fn row(arg: &Arg) -> String {
    let mut meaning = markdown(&arg.get_help().cloned().unwrap_or_default().to_string());
    if let [default] = arg.get_default_values()
        && arg.get_action().takes_values()
    {
        meaning += &format!(" (default `{}`)", default.display());
    }
    let short = arg.get_short().filter(|_| arg.get_long().is_some());
    let short = short.map(|letter| format!("-{letter}, ")).unwrap_or_default();
    format!("| `{short}{arg}` | {} |\n", meaning.replace('\n', " "))
}

/// Escapes plain help text, so that `<provider>` is not read as a tag, nor `|` as a column.
fn markdown(text: &str) -> String {
    text.replace('<', "\\<").replace('|', "\\|")
}
