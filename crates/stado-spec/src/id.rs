//! The ids of batches, jobs, attempts, machines and hosts.

use std::str::FromStr;

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::SpecError;

/// One submission, written `b7`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("b{_0}")]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct BatchId(pub u32);

/// One index of a batch, written `b7.3`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{batch}.{index}")]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct JobId {
    pub batch: BatchId,
    pub index: u32,
}

/// One try at a job, counted from 1 and written `b7.3.1`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{job}.{number}")]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct AttemptId {
    pub job: JobId,
    pub number: u32,
}

/// The batch or job that a command applies to.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub enum Target {
    Batch(BatchId),
    Job(JobId),
}

/// Our own number for a machine. Its name is not unique, since a repeated launch can create a
/// duplicate.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub struct MachineId(pub u32);

/// Our own number for a registered host. A host that is added again gets a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HostId(pub u32);

/// Where an agent runs. Our own hosts sort before rented machines.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerId {
    ThisHost,
    Host(HostId),
    Machine(MachineId),
}

impl WorkerId {
    pub fn machine(self) -> Option<MachineId> {
        if let Self::Machine(id) = self { Some(id) } else { None }
    }
}

impl Target {
    pub fn batch(self) -> BatchId {
        match self {
            Self::Batch(batch) | Self::Job(JobId { batch, .. }) => batch,
        }
    }
}

fn numbers<const N: usize>(text: &str) -> Result<[u32; N], SpecError> {
    let parts = text.trim().trim_start_matches(['b', 'B']).split('.');
    let numbers: Option<Vec<u32>> = parts.map(|part| part.parse().ok()).collect();
    numbers
        .and_then(|numbers| numbers.try_into().ok())
        .ok_or_else(|| SpecError::InvalidId(text.to_owned()))
}

impl FromStr for BatchId {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        numbers(text).map(|[batch]| Self(batch))
    }
}

impl FromStr for JobId {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        numbers(text).map(|[batch, index]| Self { batch: BatchId(batch), index })
    }
}

impl FromStr for AttemptId {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let [batch, index, number] = numbers(text)?;
        Ok(Self { job: JobId { batch: BatchId(batch), index }, number })
    }
}

impl FromStr for Target {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        text.parse().map(Self::Batch).or_else(|_| text.parse().map(Self::Job))
    }
}

macro_rules! serialized_as_text {
    ($($id:ty),*) => {$(
        impl TryFrom<String> for $id {
            type Error = SpecError;

            fn try_from(text: String) -> Result<Self, SpecError> {
                text.parse()
            }
        }

        impl From<$id> for String {
            fn from(id: $id) -> Self {
                id.to_string()
            }
        }
    )*};
}

pub(crate) use serialized_as_text;

serialized_as_text!(BatchId, JobId, AttemptId, Target);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_read_back_and_the_letter_is_optional() {
        assert_eq!("B7".parse(), Ok(Target::Batch(BatchId(7))));
        assert_eq!("7.3".parse::<Target>().unwrap().to_string(), "b7.3");
        assert_eq!("b7.3.1".parse::<AttemptId>().unwrap().to_string(), "b7.3.1");
        for text in ["", "b", "b7.", "b7.3.1", "b-1", "b99999999999", "../b7"] {
            assert!(text.parse::<Target>().is_err(), "{text}");
        }
    }
}
