//! Files through an SSH tunnel with a long round trip, beside `scp` on the same path.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::Bench;
use crate::files::{self, MIB};
use crate::home::Home;
use crate::host::{Deployment, Host};
use crate::measure::{in_turns, show, time, wait_until};
use crate::process::{Daemon, bare, output};
use crate::wire::Wire;

const ROUND_TRIP: Duration = Duration::from_millis(100);
const FILE_BYTES: u64 = 512 * MIB;
const RUNS: usize = 3;

#[derive(Clone, Copy)]
enum Direction {
    Input,
    Output,
}

pub fn run(bench: &Bench) -> Result<()> {
    let Some(network) = bench.enter_network("tunnel")? else { return Ok(()) };
    let wire = Wire::new(&network, ROUND_TRIP)?;
    let folder = bench.folder()?;
    let file = folder.path().join("data");
    files::write_random(&file, FILE_BYTES)?;
    for (direction, name) in [
        (Direction::Input, "A 512 MiB input through a tunnel of 100 ms"),
        (Direction::Output, "A 512 MiB output through it"),
    ] {
        let peaks = Cell::new(String::new());
        let stado = || {
            let deployment = Deployment::start(bench, &wire)?;
            rustix::fs::sync();
            let took = transfer(&deployment.home, direction, &file)?;
            peaks.set(deployment.peak_memory()?);
            Ok(took)
        };
        let scp = || scp(&Host::start(bench, &wire)?, direction, &file);
        in_turns(RUNS, &[(name, &stado), ("`scp` of the same", &scp)])?;
        show("Peak memory", peaks.take());
    }
    Ok(())
}

/// Times the whole command, which starts and ends with a plain file as `scp` does.
fn transfer(home: &Home, direction: Direction, file: &Path) -> Result<Duration> {
    let mut run = home.command("run");
    match direction {
        Direction::Input => {
            run.arg("--input").arg(format!("data={}", file.display()));
            let check = r#"test "$(stat -Lc %s "$STADO_INPUT_DIR/data")" = "$0""#;
            run.args(["--", "sh", "-c", check, &FILE_BYTES.to_string()]);
            time(|| home.run_watched(&run))
        }
        Direction::Output => {
            run.args(["--", "sh", "-c", r#"ln "$0" "$STADO_OUTPUT_DIR""#]).arg(file);
            let took = time(|| home.run_watched(&run))?;
            let mut compare = bare("sh");
            compare.args(["-c", r#"cmp "$0" "$(find stado-results -name data)""#]).arg(file);
            output(compare.current_dir(home.working_folder()))?;
            Ok(took)
        }
    }
}

/// The login is not timed, since a tunnel is open before its transfer too.
fn scp(host: &Host, direction: Direction, file: &Path) -> Result<Duration> {
    let account = format!("root@{}", Wire::FAR);
    let _login = Daemon(host.client("ssh").args(["-M", "-N", &account]).spawn()?);
    wait_until("ssh has logged in", || Ok(host.path("control").exists()))?;
    let copy = host.path("copy");
    let remote = |path: &Path| format!("{account}:{}", path.display());
    let mut scp = host.client("scp");
    match direction {
        Direction::Input => scp.arg(file).arg(remote(&copy)),
        Direction::Output => scp.arg(remote(file)).arg(&copy),
    };
    rustix::fs::sync();
    let took = time(|| output(&mut scp))?;
    ensure!(fs::metadata(copy)?.len() == FILE_BYTES, "scp copied only a part");
    Ok(took)
}
