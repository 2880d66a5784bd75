//! The batches and jobs that a batch waits for, and the ways in which its spec refers to them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{JobSpec, Mount, Source, Target};

/// A batch or job that must end before a batch starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prerequisite {
    pub target: Target,
    /// False for `--after-any`.
    pub must_succeed: bool,
}

/// A place in a spec that refers to another batch or job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReferenceKind {
    After,
    AfterAny,
    /// The input with this name has the other's results.
    Input(String),
    /// The mount at this path has the other's results.
    Mount(String),
}

impl JobSpec {
    /// What the batch waits for. `results:ID` implies `--after ID`, unless `--after-any` names ID.
    pub fn prerequisites(&self) -> Vec<Prerequisite> {
        let mut must_succeed = BTreeMap::new();
        must_succeed.extend(self.result_sources().map(|target| (target, true)));
        must_succeed.extend(self.after_any.iter().map(|target| (*target, false)));
        must_succeed.extend(self.after.iter().map(|target| (*target, true)));
        let all = must_succeed.into_iter();
        all.map(|(target, must_succeed)| Prerequisite { target, must_succeed }).collect()
    }

    /// The batches and jobs whose results are an input or a mount.
    pub fn result_sources(&self) -> impl Iterator<Item = Target> {
        self.sources().filter_map(results_of)
    }

    pub fn add_reference(&mut self, kind: ReferenceKind, target: Target) {
        let source = Source::Results(target);
        match kind {
            ReferenceKind::After => self.after.push(target),
            ReferenceKind::AfterAny => self.after_any.push(target),
            ReferenceKind::Input(name) => {
                self.input_sources.insert(name, source);
            }
            ReferenceKind::Mount(path) => {
                self.mounts.push(Mount { path, source: Some(source), content: None });
            }
        }
    }

    /// Removes every reference to `target`, and returns their kinds.
    pub fn take_references(&mut self, target: Target) -> Vec<ReferenceKind> {
        let is_target = |source: &Source| results_of(source) == Some(target);
        let mut kinds = Vec::new();
        kinds.extend(self.after.extract_if(.., |it| *it == target).map(|_| ReferenceKind::After));
        let after_any = self.after_any.extract_if(.., |it| *it == target);
        kinds.extend(after_any.map(|_| ReferenceKind::AfterAny));
        let inputs = self.input_sources.extract_if(.., |_, source| is_target(source));
        kinds.extend(inputs.map(|(name, _)| ReferenceKind::Input(name)));
        let mounts = self.mounts.extract_if(.., |it| it.source.as_ref().is_some_and(is_target));
        kinds.extend(mounts.map(|mount| ReferenceKind::Mount(mount.path)));
        kinds
    }

    /// Forgets what the sources held when they were looked up.
    pub fn clear_source_content(&mut self) {
        self.inputs.retain(|name, _| !self.input_sources.contains_key(name));
        for mount in self.mounts.iter_mut().filter(|mount| mount.source.is_some()) {
            mount.content = None;
        }
    }
}

fn results_of(source: &Source) -> Option<Target> {
    if let Source::Results(target) = source { Some(*target) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Command;

    fn spec(references: &[(ReferenceKind, &str)]) -> JobSpec {
        let mut spec = JobSpec::new(Command::Shell("true".into()));
        for (kind, target) in references {
            spec.add_reference(kind.clone(), target.parse().unwrap());
        }
        spec
    }

    #[test]
    fn results_must_have_succeeded_unless_after_any_names_them() {
        let spec = spec(&[
            (ReferenceKind::Input("a".into()), "b1"),
            (ReferenceKind::Mount("b".into()), "b2"),
            (ReferenceKind::AfterAny, "b2"),
            (ReferenceKind::After, "b3.4"),
            (ReferenceKind::AfterAny, "b3.4"),
        ]);
        let found = spec.prerequisites().into_iter();
        let found = Vec::from_iter(found.map(|it| format!("{} {}", it.target, it.must_succeed)));
        assert_eq!(found, ["b1 true", "b2 false", "b3.4 true"]);
    }

    #[test]
    fn taking_the_references_to_one_target_leaves_the_others() {
        let input = ReferenceKind::Input("a".into());
        let mount = ReferenceKind::Mount("b".into());
        let kinds = [ReferenceKind::After, ReferenceKind::AfterAny, input, mount];
        let kept = (ReferenceKind::After, "b1.2");
        let all = Vec::from_iter(kinds.iter().map(|it| (it.clone(), "b1")).chain([kept.clone()]));
        let mut taken_from = spec(&all);
        assert_eq!(taken_from.take_references("b1".parse().unwrap()), kinds);
        assert_eq!(taken_from, spec(&[kept]));
    }
}
