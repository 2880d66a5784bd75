//! The files that the benchmarks move.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;

pub const MIB: u64 = 1 << 20;

/// `fill` makes each MiB.
pub fn write(path: &Path, bytes: u64, mut fill: impl FnMut(&mut [u8])) -> Result<()> {
    let mut file = File::create(path)?;
    let mut block = vec![0; MIB as usize];
    for _ in 0..bytes / MIB {
        fill(&mut block);
        file.write_all(&block)?;
    }
    Ok(file.sync_all()?)
}

/// It does not compress, and no part of it repeats.
pub fn write_random(path: &Path, bytes: u64) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    write(path, bytes, |block| random.fill(block))
}

/// Changes every byte of `runs` evenly spaced runs, which have `bytes` in all.
pub fn change(path: &Path, bytes: u64, runs: u64) -> Result<()> {
    let file = OpenOptions::new().read(true).write(true).open(path)?;
    let spacing = file.metadata()?.len() / runs;
    let mut run = vec![0; (bytes / runs) as usize];
    for offset in (0..runs).map(|number| number * spacing + spacing / 2) {
        file.read_exact_at(&mut run, offset)?;
        for byte in &mut run {
            *byte ^= fastrand::u8(1..);
        }
        file.write_all_at(&run, offset)?;
    }
    Ok(())
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{:.2} MiB", bytes as f64 / MIB as f64)
}
