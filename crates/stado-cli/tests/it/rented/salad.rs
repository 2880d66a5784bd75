//! Jobs on Salad from behind NAT: SSH inside WebSockets, through a gateway that cuts them.

use std::cell::OnceCell;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use conformance::Dialect;
use conformance::isolation::Network;
use conformance::salad::Salad;
use conformance::salad::{DIALECT, ORGANIZATION, PROJECT};
use serde_json::json;
use stado_core::Size;

use super::fixture::{BLOCKED_JOB, Fixture, unblock_job};
use crate::support::{assert_contains, wait_until};

/// A fixture whose machines boot, and the dialect for injecting faults.
fn fixture() -> Option<(Fixture, Salad)> {
    thread_local!(static SERVED: OnceCell<Salad> = const { OnceCell::new() });
    const KEPT: Dialect = Dialect {
        serve: |vendor| SERVED.with(|served| served.get_or_init(|| Salad::new(vendor)).serve()),
        settings: || json!({"organization": ORGANIZATION, "project": PROJECT}),
        ..DIALECT
    };
    let fixture = Fixture::of(&KEPT, Some(&Network::enter().unwrap()?)).behind_nat();
    Some((fixture, SERVED.with(|served| served.get().unwrap().clone())))
}

#[test]
#[ignore = "needs root, unshare, ip, OpenSSH, curl and websockify"]
fn a_websocket_cut_every_two_seconds_loses_and_repeats_nothing_in_bounded_memory() {
    let Some((fixture, salad)) = fixture() else { return };
    let run = fixture.start(
        "echo started; until [ -e /var/tmp/go ]; do sleep 0.1; done
         for n in $(seq 0 99); do seq $((n * 1000 + 1)) $((n * 1000 + 1000)); sleep 0.1; done
         head -c 200000000 /dev/urandom | tee \"$STADO_OUTPUT_DIR/noise\" | sha256sum >/var/tmp/hash",
    );
    let machine = fixture.machine(0);
    let before = fixture.peak_memory(&machine);
    let (stop, stopped) = mpsc::channel::<()>();
    let cutter = std::thread::spawn(move || {
        let mut cuts = 0;
        while stopped.recv_timeout(Duration::from_secs(2)) == Err(RecvTimeoutError::Timeout) {
            cuts += salad.cut_websockets();
        }
        cuts
    });
    unblock_job(&machine);
    // An unoptimized build encrypts and masks slowly, so this has a deadline of its own.
    let deadline = Instant::now() + Duration::from_mins(10);
    while fixture.job("b1")["state"] == "running" {
        assert!(Instant::now() < deadline, "the job has not ended: {}", run.stderr());
        std::thread::sleep(Duration::from_secs(1));
    }
    let printed = run.finish().success().stdout;
    drop(stop);
    let cuts = cutter.join().unwrap();
    let after = fixture.peak_memory(&machine);
    println!("{cuts} cuts; peak MiB of coordinator and agent went from {before:?} to {after:?}");

    assert!(cuts >= 3);
    assert!(printed.lines().skip(1).eq((1..=100_000).map(|n| n.to_string())));
    let noise = std::fs::File::open(fixture.stado.working_folder().join("stado-results/b1/noise"));
    let hash = Command::new("sha256sum").stdin(noise.unwrap()).output().unwrap().stdout;
    assert_eq!(String::from_utf8(hash).unwrap(), machine.read("/var/tmp/hash").unwrap());
    assert_eq!(
        (fixture.job("b1")["attempts"].as_u64(), fixture.vendor.history().len()),
        (Some(1), 1)
    );
    assert!(before.iter().zip(after).all(|(before, after)| after < before + 64));
}

#[test]
#[ignore = "needs root, unshare, ip, OpenSSH, curl and websockify"]
fn a_job_without_a_gpu_buys_a_cpu_node_of_exactly_its_size() {
    let Some((fixture, _)) = fixture() else { return };
    fixture.stado.json(&["quota", "set", "salad", "cpu", "--total", "1"]);
    // A simulated node has only the cores and the memory of this host.
    let flags = ["run", "--cpus", "2", "--memory", "3", "--rm", "--"];
    let run =
        fixture.stado.spawn(&[&flags[..], &["echo ran; env | grep STADO_BOOT || true"]].concat());
    assert_eq!(run.finish().success().stdout, "ran\n");
    let [node] = &fixture.vendor.history()[..] else { unreachable!("one node is enough") };
    let size = (node.offer.gpus, node.offer.cpus, node.offer.memory);
    assert_eq!((size, fixture.billed()), ((0, Some(2), Some(Size::gib(3))), vec![]));
}

#[test]
#[ignore = "needs root, unshare, ip, OpenSSH, curl and websockify"]
fn a_replica_moved_to_an_empty_disk_requeues_its_job_once() {
    let Some((fixture, salad)) = fixture() else { return };
    let run = fixture.start(BLOCKED_JOB);
    salad.move_replica(&fixture.machine(0).instance().name).unwrap();
    wait_until("the job starts again", || run.stdout() == "started\nstarted\n");
    let moved = fixture.machine(1);
    let replacement = fixture.machine(2);
    unblock_job(&replacement);

    assert_eq!(run.finish().success().stdout, "started\nstarted\nended\n");
    assert_eq!(fixture.job("b1")["attempts"], 2);
    wait_until("the moved replica is released", || !moved.is_on());
    assert_eq!(fixture.billed(), [replacement.instance().id.clone()]);
}

#[test]
#[ignore = "needs root, unshare, ip, OpenSSH, curl and websockify"]
fn a_replica_stuck_allocating_moves_the_job_up_the_ladder() {
    let Some((fixture, salad)) = fixture() else { return };
    fixture.vendor.set_stock("RTX 3090 (24 GB)", 0);
    fixture.set("salad.allocation_timeout", "1s");
    fixture.stado.json(&["quota", "set", "salad", "nvidia-rtx-4090-24gb", "--total", "1"]);
    let run = fixture.stado.spawn(&["run", "--vram", "24", "--rm", "--", "echo ran"]).finish();
    assert_eq!(run.success().stdout, "ran\n");
    let [node] = &fixture.vendor.history()[..] else { unreachable!("one node is enough") };
    assert_eq!(node.offer.instance_type, "RTX 4090 (24 GB)");
    assert_eq!(fixture.job("b1")["attempts"], 1);
    assert_eq!((salad.idle_groups(), fixture.billed()), (vec![], vec![]));
}

#[test]
fn validation_refuses_two_spellings_of_a_size_that_disagree() {
    let fixture = Fixture::of(&DIALECT, None);
    fixture.set("saladcloud.vcpus", "8");
    fixture.stado.run(&["config", "validate"]).success();
    fixture.set("salad.cpus", "4");
    let refusal = fixture.stado.refusal(&["config", "validate"], "");
    assert_contains(&refusal, "salad.cpus says 4 and salad.vcpus says 8");
}
