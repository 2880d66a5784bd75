//! Reads the `[jobs.NAME]` tables of a job file, which are the stages of a pipeline.

use stado_spec::{StageReference, sort_stages};
use toml::de::DeValue;

use super::{Entry, JobFile, KeyError, RUN_KEYS, STAGES_KEY, has_command, in_file_order};
use crate::job::JobOptions;
use crate::text_file::FileError;

/// With the keys of `stado run`, these are the keys that a stage cannot have.
const PIPELINE_KEYS: [&str; 3] = ["budget", "dry-run", STAGES_KEY];

pub struct Stage {
    pub name: String,
    pub options: JobOptions,
    references: Vec<StageReference>,
}

/// A flag wins over a stage's key, and that over the one in `defaults`.
pub(super) fn read<'a>(
    file: &JobFile<'a>,
    stages: &Entry<'a>,
    defaults: &[Entry],
    flags: &JobOptions,
) -> Result<Vec<Stage>, FileError> {
    if has_command(flags) {
        return Err(FileError::CommandForPipeline(file.text.name.clone()));
    }
    let DeValue::Table(tables) = stages.value.get_ref() else {
        return Err(file.error(stages, KeyError::NotStages).into());
    };
    let mut stages = Vec::new();
    for (name, value) in in_file_order(tables) {
        let error = |error| file.text.error_at(value.span().start, error);
        let DeValue::Table(table) = value.get_ref() else {
            return Err(error(KeyError::NotStages).into());
        };
        let own = file.entries(table)?;
        let is_misplaced =
            |it: &&Entry| PIPELINE_KEYS.iter().chain(&RUN_KEYS).any(|key| *key == it.name);
        if let Some(entry) = own.iter().find(is_misplaced) {
            return Err(file.error(entry, KeyError::NotForStage(entry.key.to_owned())).into());
        }
        let mut options = flags.clone();
        file.apply(&own, &mut options)?;
        // Unlike a flag, a stage can turn a switch off.
        let is_switched = |default: &Entry| {
            default.value.get_ref().is_bool() && own.iter().any(|entry| entry.name == default.name)
        };
        file.apply(defaults.iter().filter(|default| !is_switched(default)), &mut options)?;
        if !has_command(&options) {
            return Err(error(KeyError::NoCommand(name.to_owned())).into());
        }
        file.set_default_workdir(&mut options);
        stages.push(Stage {
            name: name.to_owned(),
            references: options.stage_references(),
            options,
        });
    }
    sort_stages(stages, |stage| (&stage.name, &stage.references))
        .map_err(|cause| FileError::Pipeline { name: file.text.name.clone(), cause })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job_file::Jobs;
    use crate::job_file::tests::read_with_flags;

    #[test]
    fn a_flag_wins_over_a_stage_and_a_stage_over_the_defaults() {
        let text = "command = 'default'\ncpus = 2\nretries = 1\nspot = true\nno-workdir = true\n\
                    env = { A = 'top', B = 'top' }\n\
                    [jobs.second]\ninput = { data = 'results:first' }\n\
                    [jobs.first]\ncommand = 'own'\ncpus = 4\nretries = 2\nspot = false\n\
                    workdir = 'src'\nenv = { A = 'own' }";
        let mut flags = JobOptions::default();
        flags.sweep.retries = Some(3);
        let Ok(Jobs::Pipeline(stages)) = read_with_flags(text, flags) else { panic!("no stages") };
        let describe = |Stage { name, options: it, .. }: &Stage| {
            let resources = (it.resources.cpus, it.sweep.retries, it.resources.spot, it.no_workdir);
            format!("{name} {:?} {resources:?} {:?}", it.command, it.env)
        };
        assert_eq!(
            Vec::from_iter(stages.iter().map(describe)),
            [
                r#"first ["own"] (Some(4), Some(3), false, false) ["B=top", "A=own"]"#,
                r#"second ["default"] (Some(2), Some(3), true, true) ["A=top", "B=top"]"#,
            ]
        );
    }

    #[test]
    fn a_mistake_in_a_stage_is_refused_with_its_line() {
        let cases = [
            ("jobs = 3", "line 1: write each stage as a table"),
            ("[[jobs]]\ncommand = 'x'", "write each stage as a table"),
            ("[jobs]\ncommand = 'x'", "line 2: write each stage as a table"),
            ("[jobs]", "this one has 0"),
            ("\n[jobs.x]\ncpus = 1", "line 2: stage x has no command"),
            ("[jobs.x]\ncommand = 'x'\nbudget = 1", "line 3: `budget` applies to the whole"),
            ("[jobs.x]\ncommand = 'x'\nrm = true", "line 3: `rm` applies to the whole"),
            ("[jobs.x]\ncommand = 'x'\naftr = 'y'", "line 3: `aftr` is not an option (did you"),
            ("[job.x]\ncommand = 'x'", "(did you mean `jobs`?)"),
        ];
        for (text, words) in cases {
            let refusal = read_with_flags(text, JobOptions::default()).err().unwrap_or_default();
            assert!(refusal.contains(words), "{text}: {refusal}");
        }
    }
}
