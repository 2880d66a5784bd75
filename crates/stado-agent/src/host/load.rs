use crate::linux::{self, CoreTimes};

/// The CPU load that is not the agent's or its jobs'.
#[derive(Default)]
pub struct Load {
    last: Option<Sample>,
    last_busy: u32,
}

#[derive(Clone, Copy)]
struct Sample {
    cores: CoreTimes,
    /// A process that has ended lives on in the count of the parent that reaped it.
    own_ticks: u64,
}

impl Load {
    /// How many of our `cpus` others have kept busy. It is zero at first.
    pub fn busy_of(&mut self, cpus: u32) -> u32 {
        let Some(cores) = CoreTimes::read() else { return 0 };
        let own = linux::with_descendants([rustix::process::getpid()]);
        self.record(Sample { cores, own_ticks: own.iter().map(|own| own.cpu_ticks).sum() }, cpus)
    }

    fn record(&mut self, now: Sample, cpus: u32) -> u32 {
        let busy = self.last.replace(now).and_then(|last| now.busy_since(last)).unwrap_or(0);
        // Under a quota we see more cores than we may use, and others' load fills those first.
        let busy = busy.saturating_sub(now.cores.cores.saturating_sub(cpus));
        // A process that ends while ours are being counted is missed once, so load must last.
        busy.min(std::mem::replace(&mut self.last_busy, busy))
    }
}

impl Sample {
    fn busy_since(self, last: Self) -> Option<u32> {
        let busy = self.cores.busy.checked_sub(last.cores.busy)?;
        let foreign = busy.saturating_sub(self.own_ticks.checked_sub(last.own_ticks)?);
        let total = self.cores.total.checked_sub(last.cores.total)?;
        // Counted in ticks, a core that never rests can read a little under one.
        let hundredths = (100 * foreign * u64::from(self.cores.cores)).checked_div(total)? + 5;
        u32::try_from(hundredths / 100).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The figures for `cpus` of eight cores, given each second's busy ticks and our own.
    fn figures(cpus: u32, seconds: &[(u64, u64)]) -> Vec<u32> {
        let mut load = Load::default();
        let mut now = Sample { cores: CoreTimes { cores: 8, busy: 0, total: 0 }, own_ticks: 0 };
        assert_eq!(load.record(now, cpus), 0);
        let mut next = |(busy, own): &(u64, u64)| {
            now.cores.busy += busy;
            now.cores.total += 800;
            now.own_ticks += own;
            load.record(now, cpus)
        };
        seconds.iter().map(&mut next).collect()
    }

    #[test]
    fn only_lasting_load_from_others_counts() {
        assert_eq!(figures(8, &[(800, 800), (790, 720)]), [0, 0]);
        assert_eq!(figures(8, &[(498, 200), (498, 200), (180, 0), (0, 0)]), [0, 3, 1, 0]);
    }

    #[test]
    fn under_a_quota_load_counts_once_the_spare_cores_are_full() {
        assert_eq!(figures(2, &[(600, 0), (600, 0), (700, 0), (700, 0)]), [0, 0, 0, 1]);
    }
}
