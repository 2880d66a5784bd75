//! Reports the problems of a batch's machines and providers, without repeating them.

use stado_model::Phase;
use stado_protocol::{ProviderStatus, Status};

use super::describe;

/// Many machines tend to fail in the same way, so only the first few problems are reported.
const MAX_PER_CATEGORY: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Category {
    FailedStart,
    Machine(Phase),
    Provider,
}

/// The problems that have been reported, each with its provider and category.
#[derive(Default)]
pub struct MachineProblems(Vec<((String, Category), String)>);

impl MachineProblems {
    /// Returns a line for each problem in `status` that has not been reported yet.
    pub fn update(&mut self, status: &Status) -> Vec<String> {
        let Some(batch) = status.batches.first() else { return Vec::new() };
        let rented = Vec::from_iter(status.machines.iter().filter(|it| it.batch == Some(batch.id)));
        let mut lines = Vec::new();
        for machine in &status.failed_machines {
            let is_new =
                |line: &String| self.insert(&machine.provider, Category::FailedStart, line);
            lines.extend(describe::failed_machine(machine).filter(is_new));
        }
        for machine in &rented {
            if let Some(note) = &machine.status_note
                && self.insert(&machine.provider, Category::Machine(machine.state), note)
            {
                lines.push(format!("{}: {note}", machine.name));
            }
        }
        for ProviderStatus { provider, error } in &status.providers {
            let is_used = rented.iter().any(|machine| machine.provider == *provider);
            // The reason for waiting is reported separately.
            let is_wait_reason = batch.waits.iter().any(|wait| wait.text == *error);
            if is_used && !is_wait_reason && self.insert(provider, Category::Provider, error) {
                lines.push(error.clone());
            }
        }
        lines
    }

    /// Records a problem, and returns whether to report it.
    fn insert(&mut self, provider: &str, category: Category, problem: &str) -> bool {
        let key = (provider.to_owned(), category);
        let is_new = self.0.iter().all(|(_, reported)| reported != problem)
            && self.0.iter().filter(|(other, _)| *other == key).count() < MAX_PER_CATEGORY;
        if is_new {
            self.0.push((key, problem.to_owned()));
        }
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_problem_is_reported_once_and_each_category_only_a_few_times() {
        let mut problems = MachineProblems::default();
        let booting = Category::Machine(Phase::Booting);
        let mut silent =
            |host| problems.insert("acme", booting, &format!("10.0.0.{host} is silent"));
        assert_eq!([1, 1, 2, 3, 4].map(&mut silent), [true, false, true, true, false]);
        assert!(problems.insert("acme", Category::FailedStart, "m-a failed to boot"));
        assert!(problems.insert("other", booting, "10.0.0.4 is silent"));
    }
}
