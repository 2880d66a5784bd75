//! A client that submits pipelines, and the coordinator's lookup of a batch's sources.

use std::sync::Arc;
use std::time::Duration;

use stado_core::{Money, Size};
use stado_engine::{Event, LookupFailure, NewStage, Reference, Reply, Request, Submission};
use stado_model::{BatchId, BatchLimits, BatchSpec, JobSpec, ReferenceKind, Source};

use super::{World, secs};

pub const LOOKUP_TIME: Duration = secs(10);
pub const SOURCES_DOWN: &str = "the bucket does not answer";
/// The volume that a lookup refuses.
pub const MISSING_VOLUME: &str = "volume:missing";
/// The disk that a lookup finds a batch's data to need.
pub const DATA_SIZE: Size = Size::gib(1);

pub struct Stage {
    pub spec: JobSpec,
    pub jobs: u32,
    /// The positions of earlier stages.
    pub references: Vec<(u32, ReferenceKind)>,
}

impl Stage {
    pub fn new(spec: JobSpec, jobs: u32) -> Self {
        Self { spec, jobs, references: Vec::new() }
    }

    pub fn after(self, position: u32) -> Self {
        self.referring(position, ReferenceKind::After)
    }

    pub fn after_any(self, position: u32) -> Self {
        self.referring(position, ReferenceKind::AfterAny)
    }

    pub fn reading(self, position: u32) -> Self {
        self.referring(position, ReferenceKind::Input(format!("from{position}")))
    }

    fn referring(mut self, position: u32, kind: ReferenceKind) -> Self {
        self.references.push((position, kind));
        self
    }
}

impl World {
    /// The stages are named `s0`, `s1` and so on.
    pub fn pipeline(&mut self, stages: Vec<Stage>, budget: Option<Money>) -> Request {
        let last = stages.len() as u32 - 1;
        let submission = |(position, Stage { spec, jobs, references }): (u32, Stage)| {
            let needs_lookup = spec.sources().next().is_some()
                || references.iter().any(|(_, kind)| matches!(kind, ReferenceKind::Input(_)));
            let spec = BatchSpec { needs_lookup, ..spec.into() };
            let references = references.into_iter();
            let references =
                references.map(|(position, kind)| Reference { position, job: None, kind });
            Submission {
                stage: Some(NewStage { name: format!("s{position}"), positions: 0..=last }),
                references: references.collect(),
                ..self.draft(spec, jobs, BatchLimits { budget, ..BatchLimits::default() })
            }
        };
        Request::Submit((0..).zip(stages).map(submission).collect())
    }

    #[track_caller]
    pub fn submit_pipeline<const N: usize>(
        &mut self,
        stages: [Stage; N],
        budget: Option<Money>,
    ) -> [BatchId; N] {
        let request = self.pipeline(stages.into(), budget);
        match self.request(request) {
            Ok(Reply::Submitted(first)) => std::array::from_fn(|it| BatchId(first.0 + it as u32)),
            other => panic!("the pipeline was answered with {other:?}"),
        }
    }

    /// From two to five stages, each of which refers in any way to any of those before it.
    pub fn random_stages(&mut self, mut spec: impl FnMut(&mut Self) -> JobSpec) -> Vec<Stage> {
        let mut stages = Vec::new();
        for position in 0..self.rng.u32(2..=5) {
            let mut stage = Stage::new(spec(self), self.rng.u32(1..=3));
            for earlier in 0..position {
                stage = match self.rng.u8(0..7) {
                    0 => stage.after(earlier),
                    1 => stage.after_any(earlier),
                    2 => stage.reading(earlier),
                    3 => stage.reading(earlier).after_any(earlier),
                    _ => stage,
                };
            }
            stages.push(stage);
        }
        stages
    }

    pub(super) fn look_up(&mut self, batch: BatchId, mut spec: Arc<BatchSpec>) {
        let missing: Source = MISSING_VOLUME.parse().unwrap();
        let result = if self.faults.sources_are_down {
            Err(LookupFailure { cause: SOURCES_DOWN.to_owned(), is_retryable: true })
        } else if spec.sources().any(|source| *source == missing) {
            Err(LookupFailure { cause: format!("there is no {missing}"), is_retryable: false })
        } else {
            Arc::make_mut(&mut spec).need.data = DATA_SIZE;
            Ok(spec)
        };
        self.deliver_after(LOOKUP_TIME, Event::LookedUp(batch, result));
    }
}
