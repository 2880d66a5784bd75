//! Inputs on their way to rented machines, counted at each machine's network card.

use std::process::Command;
use std::time::{Duration, Instant};

use conformance::isolation::Machine;

use super::fixture::{BLOCKED_JOB, Fixture, unblock_job};
use crate::support::{wait_until, write_random_bytes};

/// The MiB that the machine has received, including its agent's binary.
fn received_mib(machine: &Machine) -> u64 {
    let cards = machine.read("/proc/net/dev").unwrap();
    let cards = cards.lines().filter_map(|line| line.split_once(':'));
    let bytes = |figures: &str| figures.split_whitespace().next().unwrap().parse::<u64>().unwrap();
    cards.filter(|(name, _)| name.trim() != "lo").map(|(_, it)| bytes(it)).sum::<u64>() >> 20
}

/// Makes `../data`, and returns a shell line that checks the input of that name against it.
fn with_data(fixture: &Fixture, mib: usize) -> String {
    let path = fixture.stado.home().with_file_name("data");
    write_random_bytes(&path, mib, 1);
    let sum = Command::new("cksum").stdin(std::fs::File::open(path).unwrap()).output().unwrap();
    let sum = String::from_utf8(sum.stdout).unwrap();
    format!(r#"[ "$(cksum <$STADO_INPUT_DIR/data)" = '{}' ]"#, sum.trim())
}

/// Returns once the machines have their agents, and are kept idle.
fn start_idle_machines(fixture: &Fixture, machines: usize) {
    fixture.set("machines.idle_timeout", "1h");
    let array = format!("--array=1-{machines}");

    fixture.stado.json(&["submit", "--vram=24", &array, "--", BLOCKED_JOB]);
    wait_until("each machine has a job", || {
        fixture.stado.json(&["status", "b1"])["counts"]["running"] == machines
    });
    (0..machines).for_each(|index| unblock_job(&fixture.machine(index)));
    fixture.stado.json(&["wait", "b1"]);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_volume_outlasts_its_machine_and_is_not_downloaded_again_by_the_one_that_has_it() {
    let Some(fixture) = Fixture::booting() else { return };
    let run = |flags: &[&str], line| {
        let command = [&["run", "--vram=24", "--mount=/mnt/v=volume:v"], flags, &["--", line]];
        fixture.stado.run(&command.concat()).success();
    };
    run(&["--rm"], "cd /mnt/v; head -c 40M /dev/urandom >a; sha256sum a >sums");
    fixture.wait_until_nothing_is_billed();

    fixture.set("machines.idle_timeout", "1h");
    run(&[], "cd /mnt/v; sha256sum -c sums; head -c 40M /dev/urandom >b; sha256sum b >>sums");
    let machine = fixture.machine(1);
    let before = received_mib(&machine);
    run(&[], "cd /mnt/v; [ $(sha256sum -c sums | wc -l) = 2 ]");
    assert!(before >= 40 && received_mib(&machine) - before < 2);
}

#[test]
#[ignore = "needs root, unshare, ip and curl, and 5 GB of memory and disk"]
fn a_sweep_sends_its_input_once_per_machine_and_a_second_sweep_reuses_it() {
    let Some(fixture) = Fixture::booting() else { return };
    let check = with_data(&fixture, 1024);
    start_idle_machines(&fixture, 2);
    let machines = [0, 1].map(|index| fixture.machine(index));
    let received = || machines.each_ref().map(|machine| received_mib(machine));

    for (batch, moved) in [("b2", 1024..1080), ("b3", 0..2)] {
        let before = received();
        let flags = ["run", "--vram=24", "--array=1-20", "--input=data=../data", "--", &check];
        let run = fixture.stado.spawn(&flags);
        let mut client = 0;
        // An unoptimized build is slow, so this has a deadline of its own.
        let deadline = Instant::now() + Duration::from_mins(10);
        while let Some(peak) = run.peak_mib() {
            assert!(Instant::now() < deadline, "{}", run.stderr());
            client = peak;
            std::thread::sleep(Duration::from_millis(100));
        }
        run.finish().success();
        assert_eq!(fixture.stado.json(&["status", batch])["counts"]["succeeded"], 20);

        let after = received();
        let arrived = [0, 1].map(|index| after[index] - before[index]);
        let peaks = machines.each_ref().map(|machine| fixture.peak_memory(machine));
        println!("{batch}: {arrived:?} MiB arrived; peak MiB {client} in `run`, and {peaks:?}");
        assert!(arrived.iter().all(|mib| moved.contains(mib)));
        // Much of this is the unoptimized program itself. The benchmarks measure a release build.
        assert!(peaks.as_flattened().iter().chain([&client]).all(|mib| (1..192).contains(mib)));
    }
    assert_eq!(fixture.vendor.history().len(), 2);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn an_interrupted_transfer_resumes_where_it_stopped() {
    let Some(fixture) = Fixture::booting() else { return };
    let check = with_data(&fixture, 300);
    start_idle_machines(&fixture, 1);
    let machine = fixture.machine(0);
    let before = received_mib(&machine);
    fixture.stado.json(&["submit", "--vram=24", "--input=data=../data", "--", &check]);
    wait_until("a part has arrived", || received_mib(&machine) > before + 60);
    fixture.kill_coordinator();
    assert!(received_mib(&machine) < before + 290, "the cut came too late");

    fixture.stado.spawn(&["wait", "b2"]).finish().success();
    let arrived = received_mib(&machine) - before;
    assert!((300..340).contains(&arrived), "{arrived} MiB");
    assert_eq!(fixture.job("b2")["attempts"], 1);
}
