//! Inputs on their way to rented machines, counted at each machine's network card.

use std::process::Command;
use std::time::{Duration, Instant};

use conformance::isolation::Machine;

use super::rig::{HELD_JOB, Rig, let_go};
use crate::support::{wait_until, write_noise};

/// Of all that has reached the machine, its agent's binary included.
fn received_mib(machine: &Machine) -> u64 {
    let cards = machine.read("/proc/net/dev").unwrap();
    let cards = cards.lines().filter_map(|line| line.split_once(':'));
    let bytes = |figures: &str| figures.split_whitespace().next().unwrap().parse::<u64>().unwrap();
    cards.filter(|(name, _)| name.trim() != "lo").map(|(_, it)| bytes(it)).sum::<u64>() >> 20
}

/// Makes `../data`, and returns a shell line that checks the input of that name against it.
fn with_data(rig: &Rig, mib: usize) -> String {
    let path = rig.stado.home().with_file_name("data");
    write_noise(&path, mib, 1);
    let sum = Command::new("cksum").stdin(std::fs::File::open(path).unwrap()).output().unwrap();
    let sum = String::from_utf8(sum.stdout).unwrap();
    format!(r#"[ "$(cksum <$STADO_INPUT_DIR/data)" = '{}' ]"#, sum.trim())
}

/// Returns once the machines have their agents, and are kept warm.
fn warm(rig: &Rig, machines: usize) {
    rig.set("machines.idle_timeout", "1h");
    let array = format!("--array=1-{machines}");

    rig.stado.json(&["submit", "--vram=24", &array, "--", HELD_JOB]);
    wait_until("each machine has a job", || {
        rig.stado.json(&["status", "b1"])["counts"]["running"] == machines
    });
    (0..machines).for_each(|index| let_go(&rig.machine(index)));
    rig.stado.json(&["wait", "b1"]);
}

#[test]
#[ignore = "needs root, unshare, ip and curl, and 5 GB of memory and disk"]
fn a_sweep_moves_its_input_once_to_each_machine_and_a_second_one_not_at_all() {
    let Some(rig) = Rig::booting() else { return };
    let check = with_data(&rig, 1024);
    warm(&rig, 2);
    let machines = [0, 1].map(|index| rig.machine(index));
    let received = || machines.each_ref().map(|machine| received_mib(machine));

    for (batch, moved) in [("b2", 1024..1080), ("b3", 0..2)] {
        let before = received();
        let flags = ["run", "--vram=24", "--array=1-20", "--input=data=../data", "--", &check];
        let (run, mut client) = (rig.stado.spawn(&flags), 0);
        // An unoptimized build is slow, so this has a deadline of its own.
        let deadline = Instant::now() + Duration::from_mins(10);
        while let Some(peak) = run.peak_mib() {
            assert!(Instant::now() < deadline, "{}", run.stderr());
            client = peak;
            std::thread::sleep(Duration::from_millis(100));
        }
        run.finish().success();
        assert_eq!(rig.stado.json(&["status", batch])["counts"]["succeeded"], 20);

        let after = received();
        let arrived = [0, 1].map(|index| after[index] - before[index]);
        let peaks = machines.each_ref().map(|machine| rig.peak_memory(machine));
        println!("{batch}: {arrived:?} MiB arrived; peak MiB {client} in `run`, and {peaks:?}");
        assert!(arrived.iter().all(|mib| moved.contains(mib)));
        assert!(peaks.as_flattened().iter().chain([&client]).all(|mib| (1..128).contains(mib)));
    }
    assert_eq!(rig.vendor.history().len(), 2);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_transfer_that_is_cut_goes_on_where_it_stopped() {
    let Some(rig) = Rig::booting() else { return };
    let check = with_data(&rig, 300);
    warm(&rig, 1);
    let machine = rig.machine(0);
    let before = received_mib(&machine);
    rig.stado.json(&["submit", "--vram=24", "--input=data=../data", "--", &check]);
    wait_until("a part has arrived", || received_mib(&machine) > before + 60);
    rig.kill_coordinator();
    assert!(received_mib(&machine) < before + 290, "the cut came too late");

    rig.stado.spawn(&["wait", "b2"]).finish().success();
    let arrived = received_mib(&machine) - before;
    assert!((300..340).contains(&arrived), "{arrived} MiB");
    assert_eq!(rig.job("b2")["attempts"], 1);
}
