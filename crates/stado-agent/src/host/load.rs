//! Measures the CPU load of programs other than the agent and its jobs.

use std::fs;

use crate::os::process;

#[derive(Default)]
pub struct Load {
    last: Option<Sample>,
    last_busy: u32,
}

/// Ticks since boot, summed over the cores that this process may run on.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
struct Sample {
    cores: u32,
    busy: u64,
    total: u64,
    /// The CPU time of the agent and its descendants. An exited process counts towards the parent
    /// that reaped it.
    own_ticks: u64,
}

impl Load {
    /// How many of our `cpus` other programs have kept busy since the last call. The first call
    /// returns zero.
    pub fn measure_busy(&mut self, cpus: u32) -> u32 {
        Sample::read().map_or(0, |now| self.record(now, cpus))
    }

    fn record(&mut self, now: Sample, cpus: u32) -> u32 {
        let busy = self.last.replace(now).and_then(|last| now.busy_since(last)).unwrap_or(0);
        // Under a quota we see more cores than we may use, and others' load fills those first.
        let busy = busy.saturating_sub(now.cores.saturating_sub(cpus));
        // A process that exits during the count is missed once, so only load in two consecutive
        // samples counts.
        busy.min(std::mem::replace(&mut self.last_busy, busy))
    }
}

impl Sample {
    fn busy_since(self, last: Self) -> Option<u32> {
        let busy = self.busy.checked_sub(last.busy)?;
        let foreign = busy.saturating_sub(self.own_ticks.checked_sub(last.own_ticks)?);
        let total = self.total.checked_sub(last.total)?;
        // Counted in ticks, a fully busy core can read a little under one.
        let hundredths = (100 * foreign * u64::from(self.cores)).checked_div(total)? + 5;
        u32::try_from(hundredths / 100).ok()
    }

    fn read() -> Option<Self> {
        let status = fs::read_to_string("/proc/self/status").ok()?;
        let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
        let times = Self::parse(&fs::read_to_string("/proc/stat").ok()?, allowed.trim());
        let own = process::with_descendants([rustix::process::getpid()]);
        Some(Self { own_ticks: own.iter().map(|own| own.cpu_ticks).sum(), ..times })
    }

    fn parse(stat: &str, allowed: &str) -> Self {
        let is_allowed = |core: u32| {
            allowed.split(',').any(|range| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                matches!((first.parse(), last.parse()), (Ok(a), Ok(b)) if (a..=b).contains(&core))
            })
        };
        let mut times = Self::default();
        for (core, ticks) in stat.lines().filter_map(|l| l.strip_prefix("cpu")?.split_once(' ')) {
            let ticks: Vec<u64> = ticks.split(' ').filter_map(|tick| tick.parse().ok()).collect();
            if let [user, nice, system, idle, iowait, irq, softirq, steal, ..] = ticks[..]
                && core.parse().is_ok_and(is_allowed)
            {
                times.cores += 1;
                times.busy += user + nice + system;
                times.total += user + nice + system + idle + iowait + irq + softirq + steal;
            }
        }
        times
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The busy counts for `cpus` of eight cores, given each second's busy ticks and our own.
    fn busy_counts(cpus: u32, seconds: &[(u64, u64)]) -> Vec<u32> {
        let mut load = Load::default();
        let mut now = Sample { cores: 8, ..Sample::default() };
        assert_eq!(load.record(now, cpus), 0);
        let mut next = |(busy, own): &(u64, u64)| {
            now.busy += busy;
            now.total += 800;
            now.own_ticks += own;
            load.record(now, cpus)
        };
        seconds.iter().map(&mut next).collect()
    }

    #[test]
    fn only_lasting_load_from_others_counts() {
        assert_eq!(busy_counts(8, &[(800, 800), (790, 720)]), [0, 0]);
        assert_eq!(busy_counts(8, &[(498, 200), (498, 200), (180, 0), (0, 0)]), [0, 3, 1, 0]);
    }

    #[test]
    fn under_a_quota_load_counts_once_the_spare_cores_are_full() {
        assert_eq!(busy_counts(2, &[(600, 0), (600, 0), (700, 0), (700, 0)]), [0, 0, 0, 1]);
    }

    #[test]
    fn only_the_allowed_cores_are_counted() {
        let cores = (0..5).map(|core| format!("cpu{core} {core} 0 1 10 0 0 0 0 0 0\n"));
        let stat = format!("cpu  10 0 5 50 0 0 0 0 0 0\n{}", cores.collect::<String>());
        assert_eq!(
            Sample::parse(&stat, "0,3-4"),
            Sample { cores: 3, busy: 10, total: 40, own_ticks: 0 }
        );
    }
}
