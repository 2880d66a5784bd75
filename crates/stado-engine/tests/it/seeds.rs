//! Which seeds a random test runs. `STADO_SEEDS=10000` runs that many, and `STADO_SEED=7` one
//! alone.

use std::collections::BTreeSet;
use std::panic::{RefUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};

/// The seed to replay.
pub fn chosen() -> Option<u64> {
    number_in("STADO_SEED")
}

/// Runs as many seeds as were asked for, or else the `usual` ones, and names all that fail.
pub fn run_all<T: Send>(
    usual: impl IntoIterator<Item = u64>,
    run: impl Fn(u64) -> T + Sync + RefUnwindSafe,
) -> Vec<T> {
    let seeds: Vec<_> = match number_in("STADO_SEEDS") {
        Some(count) => (0..count).collect(),
        None => usual.into_iter().collect(),
    };
    let next = AtomicUsize::new(0);
    let work = || {
        let take = || seeds.get(next.fetch_add(1, Ordering::Relaxed)).copied();
        let attempt = |seed| catch_unwind(|| run(seed)).or(Err(seed));
        Vec::from_iter(std::iter::from_fn(take).map(attempt))
    };
    // Each run also waits for SQLite's thread.
    let threads = std::thread::available_parallelism().map_or(2, usize::from) * 2;
    let results: Vec<_> = std::thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    let failed = BTreeSet::from_iter(results.iter().filter_map(|it| it.as_ref().err()));
    assert!(
        failed.is_empty(),
        "{} seeds failed, which STADO_SEED replays: {failed:?}",
        failed.len()
    );
    results.into_iter().flatten().collect()
}

fn number_in(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect(variable))
}
