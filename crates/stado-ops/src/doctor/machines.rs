//! Finds machines that are billing while nothing will release them.

use std::collections::BTreeMap;

use stado_core::descriptor::Boots;
use stado_core::names::Owner;
use stado_protocol::Check;

use super::providers::ProviderProbe;
use super::stores::Records;
use crate::{Operator, shell_quote};

impl Operator {
    pub(super) fn machine_checks(
        &self,
        records: &Records,
        probes: &[ProviderProbe],
        coordinator_running: bool,
    ) -> Vec<Check> {
        let mut rented = BTreeMap::<&str, Vec<&str>>::new();
        for record in records.live.machines.iter().filter(|record| record.is_unreleased()) {
            rented.entry(&record.provider).or_default().push(&record.name);
        }
        let fenced =
            rented.iter().filter_map(|(provider, names)| self.fenced_check(provider, names));
        let mut checks = Vec::from_iter(fenced);
        let mut ours: usize = rented.values().map(Vec::len).sum();
        for ProviderProbe { provider, machines, .. } in probes {
            if self.registry.descriptor(provider).is_ok_and(|it| it.boots == Boots::Never) {
                continue;
            }
            let is_recorded =
                |name: &str| rented.get(provider).is_some_and(|rented| rented.contains(&name));
            let mut foreign = BTreeMap::<String, Vec<&str>>::new();
            let names = machines.iter().flatten().map(|machine| machine.name.as_str());
            for name in names.filter(|name| !is_recorded(name)) {
                match self.profile.instance_prefix.owner(name, records.mark.as_ref()) {
                    Owner::Foreign(mark) => foreign.entry(mark.to_string()).or_default().push(name),
                    Owner::Ours => ours += 1,
                    Owner::Unrelated => {}
                }
            }
            checks.extend(foreign.iter().map(|(mark, names)| foreign_check(provider, mark, names)));
        }
        let unreadable =
            probes.iter().filter(|it| it.machines.is_none() && !self.is_marketplace(it.provider));
        let unreadable = Vec::from_iter(unreadable.map(|probe| probe.provider)).join(", ");
        let detail = format!("machines of this deployment: {ours}");
        checks.push(if ours > 0 && !coordinator_running {
            let detail = format!("{detail}, and no coordinator is running to release them");
            Check::warn("machines", detail, "stado coordinator")
        } else if !unreadable.is_empty() {
            let detail =
                format!("{detail}, and perhaps more at {unreadable}, which could not be read");
            Check::warn("machines", detail, "stado instances list")
        } else {
            Check::pass("machines", detail)
        });
        checks
    }

    fn fenced_check(&self, provider: &str, names: &[&str]) -> Option<Check> {
        if let Some(notice) = self.profile.retention_notice(provider) {
            let remedy = format!("stado instances release --all --provider {provider}");
            return Some(Check::fail(&format!("dropped:{provider}"), notice, remedy));
        }
        let selection = &self.profile.selection;
        let refusal = selection.check(provider).err()?;
        let mut steps = Vec::new();
        if selection.disabled.contains(&provider) {
            let mut others = selection.disabled.clone();
            others.retain(|id| *id != provider);
            steps.push(self.setting_remedy("providers_disabled", &others.join(",")));
        }
        if !selection.enabled.contains(&provider) {
            let enabled = [&selection.enabled[..], &[provider]].concat();
            steps.push(self.setting_remedy("providers", &enabled.join(",")));
        }
        let arguments = Vec::from_iter(names.iter().map(|name| shell_quote(name))).join(" ");
        steps.push(format!("stado instances release {arguments}"));
        let detail = format!("still billing and beyond release: {}; {refusal}", names.join(", "));
        Some(Check::fail(&format!("fenced:{provider}"), detail, steps.join(" && ")))
    }
}

fn foreign_check(provider: &str, mark: &str, names: &[&str]) -> Check {
    let detail = format!(
        "left alone, as the mark {mark} is another deployment's: {}; release them if that was \
         this one before its database was lost",
        names.join(", ")
    );
    let remedy = format!("stado instances release --all --provider {provider} --mark {mark}");
    Check::warn(&format!("foreign:{provider}:{mark}"), detail, remedy)
}
