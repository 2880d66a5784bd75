//! `stado capabilities`: lists what this build can do with each provider.

use std::collections::BTreeMap;

use anyhow::Result;
use stado_ops::{ActiveSelections, Capability, ProviderSupport, Support};

use crate::context::Context;
use crate::output::{self, or_dash};

pub fn run(context: &Context, family: Option<String>) -> Result<()> {
    let catalog = context.operator()?.capabilities(family.as_deref())?;
    context.report(&catalog, || {
        let section = if family.is_some() { details } else { summary };
        let describe =
            |family: &Capability| format!("{}: {}\n{}", family.id, family.summary, section(family));
        let mut parts = Vec::from_iter(catalog.capabilities.iter().map(describe));
        parts.push(active(&catalog.active));
        let left_out = Vec::from_iter(context.registry.left_out()).join(",");
        if !left_out.is_empty() {
            parts.push(format!(
                "Not in this build, without the cargo features of the same names: {left_out}"
            ));
        }
        parts.join("\n\n")
    })
}

fn summary(family: &Capability) -> String {
    let mut by_support = BTreeMap::<Support, Vec<String>>::new();
    for row in family.providers.iter().filter(|row| row.support != Support::Unsupported) {
        by_support.entry(row.support).or_default().push(name(row));
    }
    let line = |(support, names): (Support, Vec<String>)| {
        format!("  {:13}{}", output::variant_name(&support), names.join(", "))
    };
    Vec::from_iter(by_support.into_iter().map(line)).join("\n")
}

fn details(family: &Capability) -> String {
    let row =
        |row: &ProviderSupport| [name(row), output::variant_name(&row.support), row.note.clone()];
    output::table(["PROVIDER", "SUPPORT", "NOTE"], family.providers.iter().map(row))
}

fn name(row: &ProviderSupport) -> String {
    format!("{}{}", row.provider, if row.active { "*" } else { "" })
}

fn active(active: &ActiveSelections) -> String {
    let list = |ids: &[&str]| or_dash(Some(ids.join(", ")).filter(|ids| !ids.is_empty()));
    let rows = [
        ("providers", list(&active.providers)),
        ("providers_disabled", list(&active.providers_disabled)),
        ("storage.backend", active.storage_backend.clone()),
        ("credentials.store", active.credential_store.clone()),
    ];
    output::table(["IN FORCE (*)", ""], rows.map(|(setting, value)| [setting.to_owned(), value]))
}
