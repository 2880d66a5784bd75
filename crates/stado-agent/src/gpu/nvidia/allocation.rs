//! Which of a shared host's GPUs the agent may use, according to its environment variables.
//!
//! Every variable that is set narrows the choice, and a value that cannot be parsed allows no GPU.

use std::collections::{BTreeMap, BTreeSet};

use stado_model::Device;

use super::layout::Unit;

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
/// Schedulers set these along with `CUDA_VISIBLE_DEVICES`, so they count only when it is unset.
const CUDA_FALLBACKS: [&str; 3] =
    ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];
/// These number the GPUs of the entire host, while a cgroup may show only ours, counted from zero.
const HOST_WIDE: [&str; 7] = [
    "SLURM_STEP_GPUS",
    "SLURM_JOB_GPUS",
    "CUDA_VISIBLE_DEVICES_ORIG",
    "SGE_HGR_gpu",
    "SGE_GPU",
    "_CONDOR_AssignedGPUs",
    "NV_GPU",
];
const CONTAINER: &str = "NVIDIA_VISIBLE_DEVICES";
/// This variable names a file with a line such as `node7-gpu2` for each GPU of a job.
const TORQUE: &str = "PBS_GPUFILE";
/// These show that the agent runs in a scheduler's job. There, no list of GPUs means no GPUs.
const JOB_IDS: [&str; 6] =
    ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_TASK_ID", "_CONDOR_SLOT", "FLUX_JOB_ID"];

/// Why none of the host's GPUs may be used.
#[derive(Debug, thiserror::Error)]
pub enum NoGpus {
    #[error("{0} shows a scheduler's job that was given none; ask for GPUs, or set {CUDA}")]
    JobWithoutGpus(&'static str),
    #[error(
        "the numbers in {0} count unlike cards by speed, which nvidia-smi does not report; write \
         UUIDs, or set CUDA_DEVICE_ORDER=PCI_BUS_ID"
    )]
    OrderedBySpeed(&'static str),
    #[error("{variable}={value} selects none")]
    NoneListed { variable: &'static str, value: String },
}

pub struct Allocation {
    lists: Vec<DeviceList>,
    /// The variable that shows a scheduler's job, if the job has no list of GPUs.
    job: Option<&'static str>,
    is_fastest_first: bool,
}

struct DeviceList {
    variable: &'static str,
    entries: Vec<String>,
    is_host_wide: bool,
}

impl Allocation {
    pub fn from_environment() -> Self {
        let value = |name| Some((name, std::env::var_os(name)?.to_string_lossy().into_owned()));
        let mut values: BTreeMap<_, _> =
            Device::ALLOCATION_VARIABLES.into_iter().filter_map(value).collect();
        if let Some(path) = values.get_mut(TORQUE) {
            let host = sysinfo::System::host_name().unwrap_or_default();
            *path = torque_gpus(&std::fs::read_to_string(&*path).unwrap_or_default(), &host);
        }
        Self::from_values(&values)
    }

    fn from_values(values: &BTreeMap<&str, String>) -> Self {
        let list = |variable: &'static str, is_host_wide| {
            Some(DeviceList { variable, entries: entries(values.get(variable)?), is_host_wide })
        };
        let mut lists = Vec::from_iter(list(CUDA, false));
        if lists.is_empty() {
            lists.extend(CUDA_FALLBACKS.into_iter().find_map(|variable| list(variable, false)));
        }
        // UUIDs are unambiguous, while a scheduler's numbers count slices in its own way.
        if !lists.iter().any(DeviceList::has_only_uuids) {
            let variables = HOST_WIDE.into_iter().chain([TORQUE]);
            lists.extend(variables.filter_map(|variable| list(variable, true)));
        }
        let job = JOB_IDS.into_iter().find(|variable| values.contains_key(variable));
        let job = job.filter(|_| lists.is_empty());
        // With these values, the runtime has chosen the container's GPUs in another way.
        let is_list = |list: &DeviceList| match &list.entries[..] {
            [] => false,
            [only] => !["all", "void"].contains(&only.as_str()) && !only.starts_with('/'),
            _ => true,
        };
        lists.extend(list(CONTAINER, true).filter(is_list));
        let order = values.get("CUDA_DEVICE_ORDER");
        Self { lists, job, is_fastest_first: order.is_some_and(|order| order == "FASTEST_FIRST") }
    }

    /// Keeps the units that the agent may use.
    pub fn select(&self, mut units: Vec<Unit>) -> Result<Vec<Unit>, NoGpus> {
        if units.is_empty() {
            return Ok(units);
        }
        if let Some(job) = self.job {
            return Err(NoGpus::JobWithoutGpus(job));
        }
        let is_mixed = units.iter().any(|unit| unit.device.name != units[0].device.name);
        let mut ours: BTreeSet<u32> = units.iter().map(|unit| unit.device.index).collect();
        for list in &self.lists {
            let named = list.resolve(&units);
            let is_by_speed = self.is_fastest_first && !list.is_host_wide && !list.has_only_uuids();
            if is_by_speed && is_mixed && named.len() < units.len() {
                return Err(NoGpus::OrderedBySpeed(list.variable));
            }
            ours.retain(|index| named.contains(index));
            if ours.is_empty() {
                let value = list.entries.join(",");
                return Err(NoGpus::NoneListed { variable: list.variable, value });
            }
        }
        units.retain(|unit| ours.contains(&unit.device.index));
        Ok(units)
    }
}

impl DeviceList {
    fn has_only_uuids(&self) -> bool {
        !self.entries.is_empty() && self.entries.iter().all(|entry| is_uuid(entry))
    }

    /// The indexes of the devices that the list names. As in CUDA, a bad entry ends the list.
    fn resolve(&self, units: &[Unit]) -> BTreeSet<u32> {
        let positions: Option<BTreeSet<_>> =
            self.entries.iter().map(|entry| parse_position(entry)).collect();
        if self.is_host_wide
            && let Some(positions) = positions
        {
            if positions.len() >= units.len() {
                return units.iter().map(|unit| unit.device.index).collect();
            }
            // A scheduler numbers slices in an order of its own.
            if self.variable != CONTAINER && units.iter().any(|unit| unit.slice.is_some()) {
                return BTreeSet::new();
            }
        }
        let named = self.entries.iter().map(|entry| named_by(entry, units));
        named.take_while(|indexes| !indexes.is_empty()).flatten().collect()
    }
}

/// The indexes of the devices that one entry names. Naming a card names all of its slices.
fn named_by(entry: &str, units: &[Unit]) -> Vec<u32> {
    let index = |unit: &Unit| unit.device.index;
    if let Some((card, slice)) = parse_position(entry) {
        let is_there = |unit: &&Unit| unit.card == card && (slice.is_none() || slice == unit.slice);
        return units.iter().filter(is_there).map(index).collect();
    }
    let start = entry.to_ascii_lowercase();
    let is_named = |uuid: &&String| {
        // Instance 1 is no prefix of instance 10.
        let is_prefix = !entry.contains('/') && uuid.to_ascii_lowercase().starts_with(&start);
        is_uuid(entry) && (is_prefix || uuid.eq_ignore_ascii_case(entry))
    };
    let mut found = BTreeMap::<&String, Vec<u32>>::new();
    for unit in units {
        if let Some(uuid) = unit.uuids.iter().find(is_named) {
            found.entry(uuid).or_default().push(index(unit));
        }
    }
    // A prefix must match exactly one UUID.
    if found.len() == 1 { found.into_values().flatten().collect() } else { Vec::new() }
}

fn is_uuid(entry: &str) -> bool {
    let entry = entry.to_ascii_uppercase();
    entry.strip_prefix("GPU-").or(entry.strip_prefix("MIG-")).is_some_and(|rest| !rest.is_empty())
}

/// Parses a card's index and an optional slice number: `1`, `1:0`, `gpu1` or `CUDA1`.
fn parse_position(entry: &str) -> Option<(u32, Option<u32>)> {
    let entry = entry.strip_prefix("gpu").or(entry.strip_prefix("CUDA")).unwrap_or(entry);
    match entry.split_once(':') {
        Some((card, slice)) => Some((card.parse().ok()?, Some(slice.parse().ok()?))),
        None => Some((entry.parse().ok()?, None)),
    }
}

fn entries(list: &str) -> Vec<String> {
    let mut entries = Vec::new();
    for entry in list.split([',', ' ', '\t', '\n', '"', '\'']).filter(|entry| !entry.is_empty()) {
        let entry = entry.strip_prefix("nvidia.com/gpu=").unwrap_or(entry);
        match entry.split_once('-').map(|(first, last)| (first.parse::<u8>(), last.parse::<u8>())) {
            Some((Ok(first), Ok(last))) => entries.extend((first..=last).map(|it| it.to_string())),
            _ => entries.push(entry.to_owned()),
        }
    }
    entries
}

fn torque_gpus(file: &str, host: &str) -> String {
    let is_here = |name: &str| name.split('.').next() == host.split('.').next();
    let gpus = file.lines().filter_map(|line| line.trim().rsplit_once("-gpu"));
    let ours: Vec<_> = gpus.filter(|(name, _)| is_here(name)).map(|(_, index)| index).collect();
    ours.join(",")
}

#[cfg(test)]
mod tests {
    use super::super::layout::Layout;
    use super::super::smi;
    use super::*;

    const ROWS: &str = "0, NVIDIA L4, 23034, 22478, 0\n1, NVIDIA L4, 23034, 22478, 0\n\
        2, NVIDIA L4, 23034, 22478, 0\n3, NVIDIA A100-SXM4-40GB, 40960, 40000, 0";
    const CARDS: &str = "GPU 0: NVIDIA L4 (UUID: GPU-aa00)\nGPU 1: NVIDIA L4 (UUID: GPU-aa11)\n\
        GPU 2: NVIDIA L4 (UUID: GPU-bb22)\nGPU 3: NVIDIA A100-SXM4-40GB (UUID: GPU-cc33)\n";
    const SLICES: &str = "  MIG 3g.20gb     Device  0: (UUID: MIG-dd00)\n  \
        MIG 1g.5gb      Device  1: (UUID: MIG-ee11)\n";
    const SUMMARY: &str = "|  3    1   0   0  |  37MiB / 19968MiB |\n\
        |  3   13   0   1  |  12MiB /  4864MiB |\n";

    /// Each case is an environment, with `;` between its variables, and the indexes that it allows.
    fn check(rows: &str, list: &str, cases: &[(&str, &[u32])]) {
        let mut layout = Layout::parse(list);
        layout.add_instances(SUMMARY);
        for (environment, expected) in cases {
            let variables = environment.split(';').filter_map(|variable| variable.split_once('='));
            let values: BTreeMap<_, _> =
                variables.map(|(name, it)| (name, it.to_owned())).collect();
            assert!(values.keys().all(|name| Device::ALLOCATION_VARIABLES.contains(name)));
            let ours =
                Allocation::from_values(&values).select(layout.units(&smi::parse_devices(rows)));
            let indexes = ours.unwrap_or_default().into_iter().map(|unit| unit.device.index);
            assert_eq!(indexes.collect::<Vec<_>>(), *expected, "{environment}");
        }
    }

    #[test]
    fn cudas_list_is_read_as_cuda_reads_it() {
        let cases: [(_, &[u32]); _] = [
            ("", &[0, 1, 2, 3]),
            ("CUDA_VISIBLE_DEVICES=3, 0", &[0, 3]),
            ("CUDA_VISIBLE_DEVICES=", &[]),
            ("CUDA_VISIBLE_DEVICES=-1", &[]),
            ("CUDA_VISIBLE_DEVICES=NoDevFiles", &[]),
            ("CUDA_VISIBLE_DEVICES=0,2,-1,1", &[0, 2]),
            ("CUDA_VISIBLE_DEVICES=0,9,1", &[0]),
            ("CUDA_VISIBLE_DEVICES=GPU-aa11,2", &[1, 2]),
            ("CUDA_VISIBLE_DEVICES=GPU-B", &[2]),
            ("CUDA_VISIBLE_DEVICES=GPU-aa", &[]),
            ("CUDA_VISIBLE_DEVICES=GPU-8932f937", &[]),
            ("CUDA_VISIBLE_DEVICES=1;CUDA_DEVICE_ORDER=PCI_BUS_ID", &[1]),
            ("CUDA_VISIBLE_DEVICES=1;CUDA_DEVICE_ORDER=FASTEST_FIRST", &[]),
            ("CUDA_VISIBLE_DEVICES=GPU-aa11;CUDA_DEVICE_ORDER=FASTEST_FIRST", &[1]),
        ];
        check(ROWS, CARDS, &cases);
        check(ROWS, "", &[("CUDA_VISIBLE_DEVICES=GPU-aa11", &[])]);
    }

    #[test]
    fn every_schedulers_list_limits_the_gpus() {
        let cases: [(_, &[u32]); _] = [
            ("SLURM_JOB_ID=7", &[]),
            ("PBS_JOBID=7;CUDA_VISIBLE_DEVICES=2", &[2]),
            ("SLURM_JOB_ID=7;SLURM_JOB_GPUS=1-2", &[1, 2]),
            ("SLURM_JOB_GPUS=1,2;SLURM_STEP_GPUS=2", &[2]),
            ("SLURM_JOB_GPUS=2,3;CUDA_VISIBLE_DEVICES=0", &[]),
            ("ROCR_VISIBLE_DEVICES=1", &[1]),
            ("HIP_VISIBLE_DEVICES=-1", &[]),
            ("HIP_VISIBLE_DEVICES=0;CUDA_VISIBLE_DEVICES=1", &[1]),
            ("GPU_DEVICE_ORDINAL=3", &[3]),
            ("CUDA_VISIBLE_DEVICES_ORIG=2", &[2]),
            ("SGE_TASK_ID=undefined;SGE_HGR_gpu=gpu1 gpu3", &[1, 3]),
            ("_CONDOR_AssignedGPUs=CUDA0, CUDA2", &[0, 2]),
            ("_CONDOR_AssignedGPUs=GPU-bb22", &[2]),
            ("NVIDIA_VISIBLE_DEVICES=GPU-aa00", &[0]),
            ("NVIDIA_VISIBLE_DEVICES=none", &[]),
            ("NVIDIA_VISIBLE_DEVICES=void", &[0, 1, 2, 3]),
            ("NVIDIA_VISIBLE_DEVICES=nvidia.com/gpu=all", &[0, 1, 2, 3]),
            ("NVIDIA_VISIBLE_DEVICES=all;SLURM_JOB_ID=7", &[]),
        ];
        check(ROWS, CARDS, &cases);
        assert_eq!(torque_gpus("n1-gpu0\nn2.lab-gpu1\nn2.lab-gpu3\n", "n2"), "1,3");
    }

    #[test]
    fn gpus_that_a_cgroup_has_renumbered_are_ours() {
        let cases: [(_, &[u32]); _] = [
            ("SLURM_JOB_GPUS=5,6;CUDA_VISIBLE_DEVICES=0,1", &[0, 1]),
            ("NVIDIA_VISIBLE_DEVICES=1,7", &[0, 1]),
            ("CUDA_VISIBLE_DEVICES=5,6", &[]),
        ];
        check("0, NVIDIA L4, 23034, 22478, 0\n1, NVIDIA L4, 23034, 22478, 0", CARDS, &cases);
    }

    #[test]
    fn a_slice_is_selected_by_any_of_its_names() {
        let cases: [(_, &[u32]); _] = [
            ("", &[0, 1, 2, 400, 401]),
            ("CUDA_VISIBLE_DEVICES=MIG-ee11;SLURM_JOB_GPUS=9", &[401]),
            ("CUDA_VISIBLE_DEVICES=MIG-dd", &[400]),
            ("CUDA_VISIBLE_DEVICES=MIG-GPU-cc33/13/0", &[401]),
            ("CUDA_VISIBLE_DEVICES=MIG-GPU-cc33/1/0", &[400]),
            ("CUDA_VISIBLE_DEVICES=GPU-cc33", &[400, 401]),
            ("NVIDIA_VISIBLE_DEVICES=3:1", &[401]),
            ("SLURM_JOB_GPUS=3", &[]),
        ];
        check(ROWS, &format!("{CARDS}{SLICES}"), &cases);
    }
}
