//! Reading the vendor's credential. Nothing that was typed or read here is ever printed.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value};
use stado_ops::Setup;
use stado_protocol::ApiError;

use super::Answers;
use super::asker::{Asker, Prompt};
use crate::failure::refused;
use crate::input::{self, typed_path};

const FLAGS: &str = "add --credential-stdin or --credential-file FILE";

pub async fn ask(setup: &mut Setup<'_>, asker: &Asker, answers: &Answers) -> Result<()> {
    let vault_host = answers.vault_host.as_deref();
    let input = if let Some(file) = &answers.credential_file {
        read_file("--credential-file", file)?
    } else if answers.credential_stdin && !io::stdin().is_terminal() {
        input::read_credential("the credential")?
    } else if answers.keep_credential || !answers.credential_stdin && keeps(setup, asker).await? {
        return Ok(());
    } else {
        setup.can_store_credential(vault_host)?;
        ask_fields(setup, asker).await?
    };
    Ok(setup.give_credential(&input, vault_host)?)
}

async fn keeps(setup: &Setup<'_>, asker: &Asker) -> Result<bool> {
    let (vendor, has_one) = (setup.vendor(), setup.has_credential().await);
    if has_one && !asker.has_terminal() && !asker.takes_proposals() {
        let id = vendor.id;
        return Err(refused(format!(
            "{id} has a credential already; add --keep-credential, or to replace it, {FLAGS}"
        )));
    } else if has_one {
        return asker.agree("Keep the credential that is stored?", FLAGS, true).await;
    }
    let question = "Use this host's own identity, and store no credential?";
    let may_ask = vendor.platform_identity.is_some() && asker.has_terminal();
    Ok(may_ask && asker.agree(question, FLAGS, false).await?)
}

async fn ask_fields(setup: &Setup<'_>, asker: &Asker) -> Result<Vec<u8>> {
    let vendor = setup.vendor();
    if !asker.has_terminal() {
        let or_keep = vendor
            .platform_identity
            .map_or("", |_| ", or --keep-credential to use this host's identity");
        let needs = format!("{} needs its {}", vendor.id, vendor.credential_fields.join(", "));
        return Err(refused(format!(
            "{needs}, and there is no terminal to ask on; {FLAGS}{or_keep}"
        )));
    }
    let mut fields = Map::new();
    for field in vendor.credential_fields {
        let name = format!("{} {field}", vendor.title);
        // These have many lines, which a terminal would take for the next answers.
        let value = if *field == "private_key" || field.ends_with("_json") {
            let prompt = Prompt::new(format!("The file that holds the {name}"), FLAGS);
            let bytes =
                asker.ask(&prompt, None, |it| read_file("the file", &typed_path(it))).await?;
            String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()
        } else {
            ask_secret(&name).await?
        };
        fields.insert((*field).to_owned(), value.into());
    }
    Ok(Value::Object(fields).to_string().into_bytes())
}

async fn ask_secret(name: &str) -> Result<String> {
    loop {
        match input::read_unseen(&format!("{name} (not shown):")).await? {
            Some(line) if line.trim().is_empty() => {}
            line => return line.ok_or_else(|| refused("setup was given up, and saved nothing")),
        }
    }
}

/// The path is not quoted, since the key itself may have been given in its place.
fn read_file(what: &str, file: &Path) -> Result<Vec<u8>, ApiError> {
    std::fs::read(file).map_err(|error| {
        let problem = format!("cannot read {what}: {error}; give the path of a file, not the key");
        ApiError::new(stado_protocol::ErrorCode::Refused, problem)
    })
}
