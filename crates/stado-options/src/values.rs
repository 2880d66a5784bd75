//! Parsers for the values of options. A flag and its key in a job file share one.

use std::path::PathBuf;

use stado_content::MAX_WORKDIR;
use stado_core::{GpuName, Money, Size};
use stado_spec::{BatchLimits, IndexRange, JobSpec};

#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("write a whole number from {min} to {max}")]
    OutOfRange { min: i64, max: i64 },
    #[error("a budget must be more than $0")]
    ZeroBudget,
    #[error("it must be from 1 MB to {MAX_WORKDIR}")]
    WorkdirLimit,
    #[error("the count must be a whole number from 1, as in h100:8")]
    GpuCount,
    #[error("one count applies to all the models; write it last, as in a10,a100:2")]
    SeveralGpuCounts,
    #[error(transparent)]
    Parse(#[from] stado_core::Invalid),
}

type Result<T> = std::result::Result<T, ValueError>;

/// Expands a leading `~/`. Not every shell does that after `=`, and none does in a job file.
pub fn expand_home(path: &str) -> PathBuf {
    let expanded = path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    expanded.unwrap_or_else(|| path.into())
}

/// GPU models and one count for all of them. The count follows the last model, or each.
pub fn gpu(text: &str) -> Result<(GpuName, u32)> {
    let parse_count = |text: &str| cpus(text).map_err(|_| ValueError::GpuCount);
    let mut names = Vec::new();
    let mut counts = Vec::new();
    for choice in text.split(',') {
        let (name, count) = choice.rsplit_once(':').map_or((choice, None), |(a, b)| (a, Some(b)));
        names.push(name);
        counts.push(count.map(parse_count).transpose()?);
    }
    let count = counts.pop().flatten();
    if counts.iter().flatten().any(|other| Some(*other) != count) {
        return Err(ValueError::SeveralGpuCounts);
    }
    Ok((names.join(",").parse()?, count.unwrap_or(1)))
}

pub fn budget(text: &str) -> Result<Money> {
    Some(text.parse()?).filter(|budget| *budget > Money::ZERO).ok_or(ValueError::ZeroBudget)
}

pub fn workdir_limit(text: &str) -> Result<Size> {
    let size = text.parse()?;
    (size > Size::ZERO && size <= MAX_WORKDIR).then_some(size).ok_or(ValueError::WorkdirLimit)
}

pub fn cpus(text: &str) -> Result<u32> {
    number(text, 1, u32::MAX)
}

pub fn priority(text: &str) -> Result<i32> {
    number(text, -BatchLimits::MAX_PRIORITY, BatchLimits::MAX_PRIORITY)
}

pub fn job_count(text: &str) -> Result<u32> {
    number(text, 1, IndexRange::MAX_JOBS)
}

pub fn retries(text: &str) -> Result<u32> {
    number(text, 0, JobSpec::MAX_RETRIES)
}

fn number<T>(text: &str, min: T, max: T) -> Result<T>
where
    T: std::str::FromStr + PartialOrd + Copy + Into<i64>,
{
    let number = text.trim().parse().ok().filter(|number| (min..=max).contains(number));
    number.ok_or(ValueError::OutOfRange { min: min.into(), max: max.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_count_applies_to_every_gpu_model() {
        let read = |text| gpu(text).map(|(name, count)| format!("{count} {name}"));
        assert_eq!(read("a10,A100").unwrap(), "1 a10,a100");
        assert_eq!(read("a10,a100:2").unwrap(), "2 a10,a100");
        assert_eq!(read("a10:2, h100-sxm:2").unwrap(), "2 a10,h100-sxm");
        for refused in ["a10:2,a100", "a10:1,a100:2", "A100-8:8", "a100:0", "a100:2:2", "a100:"] {
            assert!(read(refused).is_err(), "{refused}");
        }
    }
}
