//! Reports the problems of a batch's machines and providers, once for each cause.

use std::collections::BTreeSet;

use stado_protocol::Status;

use super::describe;

/// The problems in `status` whose causes are not in `reported` yet. It adds their causes.
pub fn new_in(status: &Status, reported: &mut BTreeSet<String>) -> Vec<String> {
    let Some(batch) = status.batches.first() else { return Vec::new() };
    let rented = Vec::from_iter(status.machines.iter().filter(|it| it.batch == Some(batch.id)));
    let mut lines = Vec::new();
    for machine in &status.failed_machines {
        lines.extend(describe::failed_machine(machine).map(|line| (&*machine.name, line)));
    }
    for machine in &rented {
        let name = machine.name.as_str();
        lines.extend(machine.status_note.as_ref().map(|note| (name, format!("{name}: {note}"))));
    }
    for provider in &status.providers {
        let is_used = rented.iter().any(|machine| machine.provider == provider.provider);
        // The reason for waiting is reported separately.
        let is_reported = batch.waits.iter().any(|wait| wait.text == provider.error);
        if is_used && !is_reported {
            lines.push(("", provider.error.clone()));
        }
    }
    lines.retain(|(name, line)| reported.insert(cause_of(line, name)));
    lines.into_iter().map(|(_, line)| line).collect()
}

/// Removes names and numbers, so that many machines that fail in the same way count as one cause.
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
