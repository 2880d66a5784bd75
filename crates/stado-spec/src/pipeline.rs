//! The names of a pipeline's stages, and the order in which they can run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::text::suggestion;

use crate::{ReferenceKind, Target};

pub const MAX_STAGES: usize = 100;
const MAX_NAME_BYTES: usize = 64;

/// A stage's reference to another stage of its pipeline, which has no id yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StageReference {
    pub stage: String,
    pub kind: ReferenceKind,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PipelineError {
    #[error("a pipeline has from 1 to {MAX_STAGES} stages, and this one has {0}")]
    StageCount(usize),
    #[error(
        "{0:?} cannot name a stage; use up to {MAX_NAME_BYTES} letters, digits, _ and -, with a \
         letter first, that do not read as an id such as b7"
    )]
    InvalidName(String),
    #[error("two stages are named `{0}`; rename one")]
    Duplicate(String),
    #[error("stage {stage} refers to `{name}`, which is not a stage or an id{suggestion}")]
    UnknownStage { stage: String, name: String, suggestion: String },
    #[error(
        "the stages form a cycle, so none of them could start: {}; remove one of these \
         dependencies",
        .0.join(" waits for ")
    )]
    Cycle(Vec<String>),
}

/// A stage's name becomes the name of a folder, and is written where an id can be.
pub fn check_stage_name(name: &str) -> Result<(), PipelineError> {
    let is_valid = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        && name.parse::<Target>().is_err();
    if is_valid { Ok(()) } else { Err(PipelineError::InvalidName(name.to_owned())) }
}

/// Sorts `stages` so that each follows those that it refers to, and otherwise keeps their order.
/// `describe` gives a stage's name and references.
pub fn sort_stages<T>(
    mut stages: Vec<T>,
    describe: impl Fn(&T) -> (&str, &[StageReference]),
) -> Result<Vec<T>, PipelineError> {
    check_names(&Vec::from_iter(stages.iter().map(&describe)))?;
    let mut sorted = Vec::new();
    while !stages.is_empty() {
        let left = Vec::from_iter(stages.iter().map(&describe));
        let first_awaited = |position: usize| {
            let mut references = left[position].1.iter();
            references.find_map(|it| left.iter().position(|(name, _)| *name == it.stage))
        };
        let Some(ready) = (0..left.len()).find(|it| first_awaited(*it).is_none()) else {
            let names = find_cycle(first_awaited).into_iter().map(|it| left[it].0.to_owned());
            return Err(PipelineError::Cycle(names.collect()));
        };
        sorted.push(stages.remove(ready));
    }
    Ok(sorted)
}

fn check_names(stages: &[(&str, &[StageReference])]) -> Result<(), PipelineError> {
    if !(1..=MAX_STAGES).contains(&stages.len()) {
        return Err(PipelineError::StageCount(stages.len()));
    }
    let names = Vec::from_iter(stages.iter().map(|(name, _)| *name));
    for (position, (name, references)) in stages.iter().enumerate() {
        check_stage_name(name)?;
        // Some file systems would give two names that differ in case the same folder.
        if names[..position].iter().any(|other| other.eq_ignore_ascii_case(name)) {
            return Err(PipelineError::Duplicate((*name).to_owned()));
        }
        if let Some(unknown) = references.iter().find(|it| !names.contains(&&*it.stage)) {
            return Err(PipelineError::UnknownStage {
                stage: (*name).to_owned(),
                name: unknown.stage.clone(),
                suggestion: suggestion(&unknown.stage, names.iter().copied()),
            });
        }
    }
    Ok(())
}

/// Follows `next` from 0 until it repeats. The cycle starts and ends with the same position.
fn find_cycle(next: impl Fn(usize) -> Option<usize>) -> Vec<usize> {
    let mut path = vec![0];
    while let Some(position) = path.last().copied().and_then(&next) {
        let start = path.iter().position(|seen| *seen == position);
        path.push(position);
        if let Some(start) = start {
            return path.split_off(start);
        }
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each stage is written as its name, and then the names of those that it waits for.
    fn sort(stages: &[&str]) -> Result<String, String> {
        let stage = |text: &&str| {
            let mut words = text.split(' ').map(str::to_owned);
            let name = words.next().unwrap();
            let after = |stage| StageReference { stage, kind: ReferenceKind::After };
            (name, Vec::from_iter(words.map(after)))
        };
        let sorted = sort_stages(stages.iter().map(stage).collect(), |it| (&it.0, &it.1));
        let sorted = sorted.map_err(|error| error.to_string())?;
        Ok(Vec::from_iter(sorted.into_iter().map(|(name, _)| name)).join(" "))
    }

    #[test]
    fn a_stage_follows_what_it_waits_for_and_otherwise_keeps_its_place() {
        assert_eq!(sort(&["z", "y", "x"]).unwrap(), "z y x");
        assert_eq!(sort(&["end y x", "y start", "x start", "start"]).unwrap(), "start y x end");
    }

    #[test]
    fn a_graph_that_cannot_run_is_refused_with_the_stages_at_fault() {
        let cases: [(&[&str], &str); 8] = [
            (&["x x"], ": x waits for x;"),
            (&["end y", "start", "x y", "y start x"], ": y waits for x waits for y;"),
            (
                &["train", "x trian"],
                "`trian`, which is not a stage or an id (did you mean `train`?)",
            ),
            (&["x", "X"], "two stages are named `X`"),
            (&["b7"], "\"b7\" cannot name a stage"),
            (&["../x"], "cannot name a stage"),
            (&[""], "cannot name a stage"),
            (&[], "this one has 0"),
        ];
        for (stages, words) in cases {
            let refusal = sort(stages).unwrap_err();
            assert!(refusal.contains(words), "{refusal}");
        }
    }
}
