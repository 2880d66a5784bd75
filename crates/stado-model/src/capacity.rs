//! What an agent reports about itself and its host.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stado_core::{CudaVersion, Size};

use crate::{AttemptId, BatchId};

/// What an agent reports each time it connects.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentInfo {
    /// `STADO_WORKER_NAME`, or else the host's name.
    pub name: String,
    /// A random id that changes each time the agent starts. If the same run lacks an attempt, the
    /// attempt never reached it. If a later run lacks it, the attempt was lost.
    pub run: String,
    pub capacity: Capacity,
    /// The attempts that it is running, or whose results it still keeps.
    pub attempts: Vec<AttemptId>,
    /// The batches whose working folder it keeps.
    pub batches: Vec<BatchId>,
    /// The public keys of the machine's SSH server. The pinned TLS connection is the only safe way
    /// to learn them.
    #[serde(default)]
    pub host_keys: Vec<String>,
    /// The agent's account, if the system reports it.
    #[serde(default)]
    pub login: Option<Login>,
}

/// An account on one running kernel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    pub boot_id: String,
    pub uid: u32,
}

impl Login {
    pub fn can_read_files_of(&self, other: &Self) -> bool {
        self.boot_id == other.boot_id && [0, other.uid].contains(&self.uid)
    }
}

/// What a host has, and how much of it is free right now.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub cpus: u32,
    /// Whole cores that are kept busy by anything but the agent and its jobs.
    pub cpus_busy: u32,
    #[serde(rename = "memory_mib")]
    pub memory: Size,
    #[serde(rename = "memory_available_mib")]
    pub memory_available: Size,
    /// The size of the file system that contains the jobs' folders.
    #[serde(rename = "disk_mib")]
    pub disk: Size,
    #[serde(rename = "disk_free_mib")]
    pub disk_free: Size,
    pub gpus: Vec<Device>,
    /// The latest CUDA that its driver runs.
    #[serde(default)]
    pub cuda: Option<CudaVersion>,
    /// Whether its agent is about to exit, and takes no more jobs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_leaving: bool,
    /// Whether it leaves because the vendor is taking the machine back, so that it will not return.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_preempted: bool,
    /// Whether someone is logged in to a rented machine by SSH.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_login: bool,
    /// What a rented machine still waits for before its GPUs can be used, such as its driver.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
}

/// The capacity that the agent of a rented machine last reported.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CapacityRecord {
    pub capacity: Capacity,
    pub at: Timestamp,
    /// When the agent disconnected. While it is connected, a time soon after the next renewal.
    pub expires_at: Timestamp,
}

/// One GPU, as its driver reports it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// The driver's index, in PCI bus order. Slice `s` of the MIG card `c` is 100 × (c + 1) + s.
    pub index: u32,
    pub name: String,
    #[serde(rename = "memory_mib")]
    pub memory: Size,
    #[serde(rename = "memory_free_mib")]
    pub memory_free: Size,
    /// The share of its last sample in which it was busy.
    pub utilization_percent: Option<u8>,
}

impl Device {
    /// The variables by which a scheduler or a container runtime allots some of a host's GPUs.
    pub const ALLOCATION_VARIABLES: [&str; 20] = [
        "CUDA_DEVICE_ORDER",
        "CUDA_VISIBLE_DEVICES",
        "CUDA_VISIBLE_DEVICES_ORIG",
        "FLUX_JOB_ID",
        "GPU_DEVICE_ORDINAL",
        "HIP_VISIBLE_DEVICES",
        "LSB_JOBID",
        "NVIDIA_VISIBLE_DEVICES",
        "NV_GPU",
        "PBS_GPUFILE",
        "PBS_JOBID",
        "ROCR_VISIBLE_DEVICES",
        "SGE_GPU",
        "SGE_HGR_gpu",
        "SGE_TASK_ID",
        "SLURM_JOB_GPUS",
        "SLURM_JOB_ID",
        "SLURM_STEP_GPUS",
        "_CONDOR_AssignedGPUs",
        "_CONDOR_SLOT",
    ];
}
