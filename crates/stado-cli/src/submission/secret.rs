//! `--secret`. It is read here and not by clap, whose refusal would print a value that was given
//! by mistake.

use std::collections::BTreeMap;

use anyhow::Result;
use stado_model::{Secret, SecretValues};

use crate::failure::refused;

/// The secrets that come from the store, and those from this process's environment.
pub fn read(flags: &[String]) -> Result<(BTreeMap<String, Secret>, SecretValues)> {
    let (mut stored, mut own) = (BTreeMap::new(), SecretValues::default());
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
        match field {
            Some(field) => drop(stored.insert(name.to_owned(), Secret::Stored(field))),
            None => drop(own.0.insert(name.to_owned(), value_of(name)?)),
        }
    }
    Ok((stored, own))
}

/// What to call a variable that is not set. After `--secret $TOKEN`, its name is really a value.
pub fn safe_to_show(name: &str) -> &str {
    let is_value = std::env::vars_os().any(|(_, value)| value == name);
    if is_value || name != name.to_uppercase() { "that it names" } else { name }
}

fn value_of(name: &str) -> Result<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty()).ok_or_else(|| {
        let which = safe_to_show(name);
        refused(format!(
            "--secret: the variable {which} is not set to any text; export it, and give its name \
             without a $"
        ))
    })
}
