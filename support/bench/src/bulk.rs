//! Large outputs and logs, and working folders of many files.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::Bench;
use crate::home::Home;
use crate::measure::{in_turns, median, show, time};
use crate::process::{bare, output};

pub fn large_files(bench: &Bench) -> Result<()> {
    let folder = bench.folder()?;
    let (weights, lines) = (folder.path().join("weights"), folder.path().join("lines"));
    let mut random = fastrand::Rng::with_seed(1);
    write(&weights, 2048, |block| random.fill(block))?;
    // A link, so that the job's own writing is not in the time.
    carry(bench, "A 2 GiB output", &weights, r#"ln "$0" "$STADO_OUTPUT_DIR""#, "output_bytes")?;
    fs::remove_file(weights)?;
    write(&lines, 1024, |block| {
        block.fill_with(|| random.u8(b'a'..=b'z'));
        block.iter_mut().step_by(100).for_each(|byte| *byte = b'\n');
    })?;
    carry(bench, "A 1 GiB log", &lines, r#"cat "$0""#, "log_bytes")
}

fn write(path: &Path, mib: usize, mut fill: impl FnMut(&mut [u8])) -> Result<()> {
    let (mut file, mut block) = (File::create(path)?, vec![0; 1 << 20]);
    for _ in 0..mib {
        fill(&mut block);
        file.write_all(&block)?;
    }
    Ok(file.sync_all()?)
}

/// Times a job that hands over `file` by the shell `line`, until its result is durable.
fn carry(bench: &Bench, name: &str, file: &Path, line: &str, size_field: &str) -> Result<()> {
    let (peaks, bytes) = (Cell::new(String::new()), fs::metadata(file)?.len());
    let stado = || {
        let home = Home::local(bench)?;
        home.run("run -- true")?;
        rustix::fs::sync();
        let took = time(|| {
            output(home.command("submit -- sh -c").arg(line).arg(file))?;
            home.run("wait b2")
        })?;
        let [coordinator, agent] =
            [home.coordinator()?.peak_memory()?, home.agent()?.peak_memory()?];
        peaks.set(format!("{coordinator} and {agent}"));
        let stored = home.json("status b2")?["jobs"][0]["history"][0][size_field].as_u64();
        ensure!(stored >= Some(bytes), "only {stored:?} of {bytes} bytes were stored");
        Ok(took)
    };
    let copy = || {
        let folder = bench.folder()?;
        rustix::fs::sync();
        let line = r#"cp --reflink=never "$0" copy && sync"#;
        time(|| output(bare("sh").args(["-c", line]).arg(file).current_dir(&folder)))
    };
    in_turns(3, &[(name, &stado), ("`cp` and `sync` of the same", &copy)])?;
    show(&format!("{name}: peak memory of the coordinator and the agent"), peaks.take());
    Ok(())
}

pub fn working_folders(bench: &Bench) -> Result<()> {
    for files in [500, 5000, 50_000] {
        median(&format!("`run -- true` in a new folder of {files} files"), 3, || {
            let home = Home::local(bench)?;
            for number in 0..files {
                let folder = home.working_folder().join((number / 100).to_string());
                fs::create_dir_all(&folder)?;
                fs::write(
                    folder.join(format!("{number}.py")),
                    format!("x = {number}\n").repeat(100),
                )?;
            }
            rustix::fs::sync();
            time(|| home.run("run -- true"))
        })?;
    }
    Ok(())
}
