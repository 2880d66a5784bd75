//! `--env` and `--env-file`. No message quotes a value, or text that may be one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use stado_config::{CredentialStore, is_credential_variable};
use stado_options::{TextFile, env_file};
use stado_protocol::link::AGENT_VARIABLES;

use super::secret;
use crate::context::Context;
use crate::failure::refused;
use crate::output;

/// A flag wins over the files, and a later file over an earlier one. `is_taken` says whether
/// another flag, such as `--secret`, gives a name.
pub fn read(
    context: &Context,
    flags: &[String],
    files: &[PathBuf],
    is_taken: impl Fn(&str) -> bool,
) -> Result<BTreeMap<String, String>> {
    let mut env = BTreeMap::new();
    for path in files {
        let file = TextFile::read(path).map_err(|error| refused(format!("--env-file: {error}")))?;
        let variables = env_file::parse(&file, |name| std::env::var(name).ok()).map_err(refused)?;
        for (name, value) in variables {
            if AGENT_VARIABLES.contains(&name.as_str()) {
                output::warn(format!("{}: skipping {name}, which Stado sets", file.name));
            } else if is_own_credential(context, &name) {
                output::warn(format!("{}: skipping {name}, which no job may be given", file.name));
            } else if !is_taken(&name) {
                env.insert(name, value);
            }
        }
    }
    for flag in flags {
        let (name, value) = match flag.split_once('=') {
            Some((name, value)) => (name, value.to_owned()),
            None => (flag.as_str(), from_this_shell(flag)?),
        };
        if name.is_empty() {
            return Err(refused("--env: write NAME=VALUE, as in --env SEED=1"));
        }
        env.insert(name.to_owned(), value);
    }
    Ok(env)
}

/// Under the env store, a project's `.env` file often holds a vendor's key too.
fn is_own_credential(context: &Context, name: &str) -> bool {
    context.profile().is_ok_and(|profile| profile.credential_store == CredentialStore::Env)
        && is_credential_variable(name, &context.registry)
}

fn from_this_shell(name: &str) -> Result<String> {
    std::env::var(name).map_err(|_| {
        refused(format!(
            "--env: the variable {} is not set to any text; export it and give its name without a \
             $, or write NAME=VALUE",
            secret::safe_to_show(name)
        ))
    })
}
