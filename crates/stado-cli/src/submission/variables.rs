//! Reads `--env`, `--env-file` and `--secret`. They are parsed here and not by clap, so that no
//! error prints a value that was given by mistake.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use stado_config::{CredentialStore, is_credential_variable};
use stado_model::{Secret, SecretValues};
use stado_options::{TextFile, env_file};
use stado_protocol::link::AGENT_VARIABLES;

use crate::context::Context;
use crate::failure::refused;
use crate::output;

/// A flag wins over the files, and a later file over an earlier one. `is_taken` returns whether
/// another flag, such as `--secret`, gives a name.
pub fn env(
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

/// Under the env store, a project's `.env` file often contains a vendor's key too.
fn is_own_credential(context: &Context, name: &str) -> bool {
    context.profile().is_ok_and(|profile| profile.credential_store == CredentialStore::Env)
        && is_credential_variable(name, &context.registry)
}

fn from_this_shell(name: &str) -> Result<String> {
    std::env::var(name).map_err(|_| {
        refused(format!(
            "--env: the variable {} is not set to any text; export it and give its name without a \
             $, or write NAME=VALUE",
            safe_to_show(name)
        ))
    })
}

/// Returns the secrets that come from the store, and those from this process's environment.
pub fn secrets(flags: &[String]) -> Result<(BTreeMap<String, Secret>, SecretValues)> {
    let mut stored = BTreeMap::new();
    let mut own = SecretValues::default();
    for flag in flags {
        let (name, field) = flag.split_once('=').map_or((&**flag, None), |(a, b)| (a, Some(b)));
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let field = field.map(str::parse).transpose();
        let (true, Ok(field)) = (is_name, field) else {
            return Err(refused(
                "--secret takes a variable's name, as in --secret HF_TOKEN, or a name and a stored \
                 field, as in --secret HF_TOKEN=huggingface#token; never a value",
            ));
        };
        if stored.contains_key(name) || own.0.contains_key(name) {
            return Err(refused(format!("--secret names {name} twice; keep one")));
        }
        if let Some(field) = field {
            stored.insert(name.to_owned(), Secret::Stored(field));
        } else {
            own.0.insert(name.to_owned(), secret_value(name)?);
        }
    }
    Ok((stored, own))
}

fn secret_value(name: &str) -> Result<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty()).ok_or_else(|| {
        refused(format!(
            "--secret: the variable {} is not set to any text; export it, and give its name \
             without a $",
            safe_to_show(name)
        ))
    })
}

/// How to refer to an unset variable. After `--secret $TOKEN`, the name is really a value.
fn safe_to_show(name: &str) -> &str {
    let is_value = std::env::vars_os().any(|(_, value)| value == name);
    if is_value || name != name.to_uppercase() { "that it names" } else { name }
}
