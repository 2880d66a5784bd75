//! What `status` knows of a batch's machines and of their providers, told once for each cause.

use std::collections::BTreeSet;

use stado_protocol::Status;

use super::describe;

#[derive(Default)]
pub struct MachineNotes {
    told: BTreeSet<String>,
}

impl MachineNotes {
    /// The lines of `status` whose cause has not been told yet.
    pub fn new_in(&mut self, status: &Status) -> Vec<String> {
        let Some(batch) = status.batches.first() else { return Vec::new() };
        let held = Vec::from_iter(status.machines.iter().filter(|it| it.batch == Some(batch.id)));
        let mut lines = Vec::new();
        for machine in &status.failed_machines {
            lines.extend(describe::failed_machine(machine).map(|line| (&*machine.name, line)));
        }
        for machine in &held {
            let name = machine.name.as_str();
            lines.extend(machine.trouble.as_ref().map(|note| (name, format!("{name}: {note}"))));
        }
        for provider in &status.providers {
            let is_used = held.iter().any(|machine| machine.provider == provider.provider);
            // The reason to wait is told on its own.
            let is_told = batch.waits.iter().any(|wait| wait.text == provider.error);
            if is_used && !is_told {
                lines.push(("", provider.error.clone()));
            }
        }
        lines.retain(|(name, line)| self.told.insert(cause_of(line, name)));
        lines.into_iter().map(|(_, line)| line).collect()
    }
}

/// The same for a hundred machines that fail alike, and while a time in it counts up.
fn cause_of(line: &str, machine: &str) -> String {
    let line = line.replace(machine, "");
    let words = line.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
    words.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_is_the_same_whatever_its_machine_address_and_time() {
        let cause = |name, rest| cause_of(&format!("{name}: {rest}"), name);
        let first = cause("m-a", "10.0.0.1:22 has been silent for 50s");
        assert_eq!(first, cause("m-b", "10.0.0.2:22 has been silent for 1m 5s"));
        assert_ne!(first, cause("m-a", "10.0.0.1:22 refuses the connection"));
    }
}
