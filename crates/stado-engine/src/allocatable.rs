//! The resources of one host or machine, and which jobs fit in them.

use std::fmt;

use stado_core::{Accelerator, CudaVersion, GpuNeed, Need, Offer, Size};
use stado_model::{Capacity, Device};

use crate::reasons::Resource;

/// A host with less memory free than this takes no second job.
const MIN_FREE_MEMORY: Size = Size::mib(256);
/// A host with less disk free than this, or than a twentieth of a small disk, takes no job.
const MIN_FREE_DISK: Size = Size::gib(1);
const UNLIMITED: Size = Size::mib(u64::MAX / 100);

#[derive(Debug, Clone)]
pub(crate) struct Allocatable {
    total: Resources,
    /// The resources that our own jobs have not reserved.
    unreserved: Resources,
    /// The memory that is free right now, whoever uses the rest.
    memory_available: Size,
    cpus_busy: u32,
    gpus: Vec<Gpu>,
    driver: Driver,
    /// A rented GPU machine is not kept for a job that needs no GPU.
    for_gpu_jobs_only: bool,
    jobs: u32,
}

#[derive(Debug, Clone, Copy)]
enum Driver {
    /// The machine's agent has not connected yet. The driver is assumed to be new enough.
    Unknown,
    /// The latest CUDA that the driver runs, if the agent reports it.
    Runs(Option<CudaVersion>),
}

#[derive(Debug, Clone, Copy)]
struct Resources {
    cpus: u32,
    memory: Size,
    disk: Size,
}

#[derive(Debug, Clone)]
struct Gpu {
    index: u32,
    accelerator: Accelerator,
    /// Its memory as sold, less what others use of it.
    usable: Size,
    is_slice: bool,
    taken: bool,
}

impl Gpu {
    /// On a rented machine the offer names the model, since drivers name cards in many ways.
    fn from_device(device: &Device, offer: Option<&Offer>) -> Self {
        let mut accelerator = Accelerator::from_device(&device.name, device.memory);
        let is_slice = accelerator.is_slice();
        if let Some(offered) = offer.and_then(|offer| offer.card(Some(&device.name))) {
            accelerator.id = offered.id;
            // Some sizes lie so close together that a reported size fits two of them.
            let min_reported = Size::mib(offered.memory.as_mib() / 10 * 9);
            if (min_reported..offered.memory).contains(&device.memory) {
                accelerator.memory = offered.memory;
            }
        }
        // The driver itself, and perhaps a display, use some memory of an idle card. On a rented
        // slice of a card, the driver can use an eighth.
        let overhead = Size::mib(device.memory.as_mib() / if offer.is_some() { 7 } else { 20 });
        let used = device.memory.saturating_sub(device.memory_free).saturating_sub(overhead);
        let usable = accelerator.memory.saturating_sub(used);
        Self { index: device.index, accelerator, usable, is_slice, taken: false }
    }

    /// CUDA gives a process only one MIG slice.
    fn suits(&self, need: &GpuNeed) -> bool {
        need.accepts(&self.accelerator) && (need.count == 1 || !self.is_slice)
    }
}

impl Allocatable {
    /// The resources of a host that runs none of our jobs. `offer` is what it was rented as.
    pub fn from_capacity(capacity: &Capacity, offer: Option<&Offer>) -> Self {
        // A machine that claimed more than was rented would attract others' jobs, with their
        // secrets.
        let (max_cpus, max_gpus) = match offer {
            Some(Offer { gpus: 0, cpus: Some(cpus), .. }) => (*cpus, usize::MAX),
            Some(Offer { gpus: gpus @ 1.., .. }) => (u32::MAX, *gpus as usize),
            _ => (u32::MAX, usize::MAX),
        };
        let devices = capacity.gpus.iter().take(max_gpus);
        let total = Resources {
            cpus: capacity.cpus.min(max_cpus),
            memory: capacity.memory,
            disk: capacity.disk,
        };
        Self {
            total,
            unreserved: Resources { disk: capacity.disk_free, ..total },
            memory_available: capacity.memory_available,
            cpus_busy: capacity.cpus_busy,
            gpus: devices.map(|device| Gpu::from_device(device, offer)).collect(),
            driver: Driver::Runs(capacity.cuda),
            for_gpu_jobs_only: offer.is_some_and(|offer| offer.accelerator.is_some()),
            jobs: 0,
        }
    }

    /// The resources that a machine rented for `need` is expected to have. That job always fits.
    pub fn from_offer(offer: &Offer, need: &Need) -> Self {
        let cpus = offer.cpus.unwrap_or(if offer.gpus == 0 { need.cpus } else { u32::MAX });
        let [memory, disk] = [(offer.memory, need.memory), (offer.disk, need.disk_with_data())]
            .map(|(offered, needed)| offered.unwrap_or(UNLIMITED).max(needed));
        let gpus = offer.card(None).into_iter().flat_map(|accelerator| {
            let usable = accelerator.memory;
            (0..offer.gpus).map(move |index| Gpu {
                index,
                accelerator: accelerator.clone(),
                usable,
                is_slice: false,
                taken: false,
            })
        });
        let total = Resources { cpus, memory, disk };
        Self {
            total,
            unreserved: total,
            memory_available: memory,
            cpus_busy: 0,
            gpus: gpus.collect(),
            driver: Driver::Unknown,
            for_gpu_jobs_only: offer.accelerator.is_some(),
            jobs: 0,
        }
    }

    /// How many such jobs a machine of this offer is expected to run concurrently.
    pub fn concurrent_jobs(offer: &Offer, need: &Need) -> u64 {
        let mib = |size: Option<Size>| size.map(|size| size.as_mib());
        let cpus = offer.cpus.or((offer.gpus == 0).then_some(need.cpus));
        let parts = [
            (Some(offer.gpus.into()), need.gpu.as_ref().map_or(0, |gpu| gpu.count.into())),
            (cpus.map(u64::from), need.cpus.into()),
            (mib(offer.memory), need.memory.as_mib()),
            (mib(offer.disk), need.disk.as_mib()),
        ];
        parts
            .into_iter()
            .filter_map(|(total, each)| total?.checked_div(each))
            .min()
            .unwrap_or(1)
            .max(1)
    }

    /// A key that sorts machines from the smallest to the largest.
    pub fn size(&self) -> (Size, usize) {
        (self.gpus.first().map_or(Size::ZERO, |gpu| gpu.accelerator.memory), self.gpus.len())
    }

    pub fn has_jobs(&self) -> bool {
        self.jobs > 0
    }

    /// A display may use a little memory of an otherwise idle card.
    pub fn gpus_are_unused(&self) -> bool {
        self.gpus.iter().all(|gpu| gpu.usable.as_mib() >= gpu.accelerator.memory.as_mib() / 10 * 9)
    }

    pub fn withhold_gpus(&mut self) {
        self.gpus.clear();
    }

    /// Whether the job would fit if nothing else were using the host.
    pub fn could_ever_take(&self, need: &Need) -> bool {
        let gpus_fit = need.gpu.as_ref().map_or(!self.for_gpu_jobs_only, |gpu| {
            self.gpus.iter().filter(|card| card.suits(gpu)).count() >= gpu.count as usize
                && !matches!(self.driver, Driver::Runs(latest) if latest < gpu.min_cuda)
        });
        // A machine sold with 16 GB reports up to a tenth less.
        let sold_memory =
            self.total.memory.saturating_add(Size::mib(self.total.memory.as_mib() / 9));
        gpus_fit
            && self.total.cpus >= need.cpus
            && sold_memory >= need.memory
            && self.total.disk >= need.disk_with_data()
    }

    /// Whether a new machine, which has yet to fetch the job's data, can take the job.
    pub fn can_take_first(&self, need: &Need) -> bool {
        self.could_ever_take(need)
            && self.shortage(need).is_none()
            && self.unreserved.disk >= need.disk_with_data()
    }

    /// Whether the GPUs that the job needs are there and free.
    pub fn has_gpus_for(&self, need: &Need) -> bool {
        need.gpu.as_ref().is_none_or(|gpu| self.free_gpus(need).len() >= gpu.count as usize)
    }

    /// Reserves resources for one job, and returns the indexes of its GPUs.
    pub fn take(&mut self, need: &Need) -> Option<Vec<u32>> {
        if !self.could_ever_take(need) || self.shortage(need).is_some() {
            return None;
        }
        let gpus = self.free_gpus(need);
        self.reserve(need, &gpus);
        Some(gpus)
    }

    /// Reserves the free part of what the job needs, so that later, smaller jobs cannot starve it.
    pub fn reserve_partly(&mut self, need: &Need) {
        self.reserve(need, &self.free_gpus(need));
    }

    /// Accounts for a job that runs on these GPUs.
    pub fn reserve(&mut self, need: &Need, gpus: &[u32]) {
        self.jobs += 1;
        self.unreserved = Resources {
            cpus: self.unreserved.cpus.saturating_sub(need.cpus),
            memory: self.unreserved.memory.saturating_sub(need.memory),
            disk: self.unreserved.disk.saturating_sub(need.disk),
        };
        for gpu in self.gpus.iter_mut().filter(|gpu| gpus.contains(&gpu.index)) {
            gpu.taken = true;
        }
    }

    /// The resource that the job must wait for. A shortage of CPU or memory only slows a job, so it
    /// never keeps a host from taking its first job. A full disk or GPU would make that job fail.
    pub fn shortage(&self, need: &Need) -> Option<Resource> {
        let min_disk = MIN_FREE_DISK.min(Size::mib(self.total.disk.as_mib() / 20));
        let memory = self.unreserved.memory.min(self.memory_available);
        if self.unreserved.disk < need.disk.max(min_disk) {
            Some(Resource::Disk)
        } else if !self.has_gpus_for(need) {
            Some(Resource::Gpu)
        } else if self.jobs == 0 {
            None
        } else if self.unreserved.cpus.saturating_sub(self.cpus_busy) < need.cpus {
            Some(Resource::Cpu)
        } else if memory < need.memory || self.memory_available < MIN_FREE_MEMORY {
            Some(Resource::Memory)
        } else {
            None
        }
    }

    /// Up to as many free GPUs as the job needs: the smallest cards, and among those the least
    /// used.
    fn free_gpus(&self, need: &Need) -> Vec<u32> {
        let Some(need) = &need.gpu else { return Vec::new() };
        let is_free = |gpu: &&Gpu| {
            // A job that names a card and no size expects at least half of it.
            let half = Size::mib(gpu.accelerator.memory.as_mib() / 2);
            let vram = if need.vram == Size::ZERO { half } else { need.vram };
            !gpu.taken && gpu.usable >= vram && gpu.suits(need)
        };
        let mut free: Vec<&Gpu> = self.gpus.iter().filter(is_free).collect();
        free.sort_by_key(|gpu| (gpu.accelerator.memory, std::cmp::Reverse(gpu.usable)));
        free.iter().take(need.count as usize).map(|gpu| gpu.index).collect()
    }
}

impl fmt::Display for Allocatable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.gpus.is_empty() {
            f.write_str("no GPU, ")?;
        }
        for same in
            self.gpus.chunk_by(|a, b| (&a.accelerator, a.usable) == (&b.accelerator, b.usable))
        {
            let Gpu { accelerator: Accelerator { id, memory, .. }, usable, .. } = &same[0];
            write!(f, "{} × {id} ({usable} of {memory} free), ", same.len())?;
        }
        if let Driver::Runs(Some(cuda)) = self.driver {
            write!(f, "CUDA {cuda}, ")?;
        }
        let Resources { cpus, memory, disk } = self.total;
        write!(
            f,
            "{cpus} CPUs, {memory} of memory and {} of {disk} of disk free",
            self.unreserved.disk
        )
    }
}
