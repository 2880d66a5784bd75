//! How many bytes move when a part of a large input or checkpoint changes.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use crate::Bench;
use crate::files::{self, MIB, mebibytes};
use crate::host::Deployment;
use crate::measure::{show, wait_until};
use crate::process::output;
use crate::relay::Relay;
use crate::wire::Wire;

const INPUT_BYTES: u64 = 1024 * MIB;
const CHECKPOINT_BYTES: u64 = 2048 * MIB;
/// The numbers of runs that the changed hundredth of a checkpoint is divided into.
const LAYOUTS: [u64; 3] = [1, 20, 5000];
/// Saves `$0` twice, each time writing the whole file. When it is resumed, it checks the result.
const SAVE_TWICE: &str = r#"saved=$STADO_CHECKPOINT_DIR/model
    if [ -e "$saved" ]; then exec cmp "$0" "$saved"; fi
    cp "$0" "$saved"
    until rm "$0.changed" 2>/dev/null; do sleep 0.1; done
    cp "$0" "$saved""#;

pub fn input(bench: &Bench) -> Result<()> {
    let Some(network) = bench.enter_network("edit")? else { return Ok(()) };
    let wire = Wire::new(&network, Duration::ZERO)?;
    let folder = bench.folder()?;
    let file = folder.path().join("data");
    files::write_random(&file, INPUT_BYTES)?;
    let deployment = Deployment::start(bench, &wire)?;
    let home = &deployment.home;
    let relay = Relay::replace(&home.socket())?;
    let send = |name: &str| -> Result<()> {
        let before = [relay.bytes(), wire.bytes()?];
        let mut run = home.command("run --input");
        run.arg(format!("data={}", file.display()));
        run.args(["--", "sh", "-c", r#"cmp "$0" "$STADO_INPUT_DIR/data""#]).arg(&file);
        home.run_watched(&run)?;
        show(&format!("{name}, to the coordinator"), mebibytes(relay.bytes() - before[0]));
        show(&format!("{name}, to the machine"), mebibytes(wire.bytes()? - before[1]));
        Ok(())
    };
    send("A 1 GiB input")?;
    files::change(&file, 1, 1)?;
    send("The same with one byte changed")?;
    show("Peak memory", deployment.peak_memory()?);
    Ok(())
}

pub fn checkpoint(bench: &Bench) -> Result<()> {
    let Some(network) = bench.enter_network("checkpoint")? else { return Ok(()) };
    let wire = Wire::new(&network, Duration::ZERO)?;
    let folder = bench.folder()?;
    let file = folder.path().join("model");
    files::write_random(&file, CHECKPOINT_BYTES)?;
    for runs in LAYOUTS {
        let deployment = Deployment::start(bench, &wire)?;
        let home = &deployment.home;
        let at_start = wire.bytes()?;
        output(home.command("submit -- sh -ec").arg(SAVE_TWICE).arg(&file))?;
        wait_until("the first save is sent", || {
            let earlier = wire.bytes()?;
            sleep(Duration::from_secs(2));
            Ok(earlier - at_start >= CHECKPOINT_BYTES && wire.bytes()? - earlier < MIB / 16)
        })?;

        files::change(&file, CHECKPOINT_BYTES / 100, runs)?;
        let before = wire.bytes()?;
        fs::write(file.with_extension("changed"), "")?;
        home.run("wait b2")?;
        let moved = wire.bytes()? - before;
        home.run("rerun b2 --resume")?;
        home.run_watched(&home.command("wait b3"))?;

        let name = format!("A 2 GiB checkpoint with 1% changed, in {runs} runs");
        let percent = 100.0 * moved as f64 / CHECKPOINT_BYTES as f64;
        show(&name, format!("{}, {percent:.1}%", mebibytes(moved)));
        show("Peak memory", deployment.peak_memory()?);
    }
    Ok(())
}
