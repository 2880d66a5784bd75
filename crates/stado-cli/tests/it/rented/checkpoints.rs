//! A job continues from its checkpoint, however it lost its machine.

use std::fs;

use conformance::isolation::{Machine, Machines, Network};
use stado_sim::{SystemClock, Vendor};

use super::fixture::{Fixture, KEY, unblock_job};
use crate::support::{assert_contains, wait_until};

/// Counts to 100, and waits at 30 and at 60 until it is unblocked, unless it starts there.
const COUNT: &str = r#"cd "$STADO_CHECKPOINT_DIR"; n=$(cat count 2>/dev/null || echo 0)
    while [ $n -lt 100 ]; do
      echo $((n += 1)) >count.new; mv count.new count; echo $n
      case $n in 30|60) until [ -e /var/tmp/go ]; do sleep 0.1; done; esac
    done"#;

/// Prints its checkpoint and exits if it has one. If not, it writes one only when it is stopped.
pub const SAVES_WHEN_STOPPED: &str = r#"cd "$STADO_CHECKPOINT_DIR"; cat state 2>/dev/null && exit
    trap 'echo resumed >state; touch /var/tmp/stopped; exit' TERM
    echo started; while :; do sleep 0.1; done 2>/dev/null"#;

/// The file `count` in the checkpoint that `b1.0` would start from.
pub fn saved_count(fixture: &Fixture) -> Option<String> {
    let namespace =
        fs::read_dir(fixture.stado.home().join("store/checkpoints")).ok()?.next()?.ok()?;
    let folder = namespace.path().join("b1/b1.0");
    let index = fs::read(folder.join("index.json")).ok()?;
    let whole = serde_json::from_slice::<serde_json::Value>(&index).ok()?["whole"].take();
    let number = whole["attempt"].as_str()?.rsplit('.').next()?;
    let name = format!("{number}-{}.manifest", whole["archive"]["sha256"].as_str()?);
    let manifest = stado_content::Manifest::decode(&fs::read(folder.join(name)).ok()?).ok()?;
    let (chunk, range) = manifest.pieces(manifest.get("count".as_ref())?).next()?;
    String::from_utf8(manifest.inline_chunk(&chunk.id)?[range].to_vec()).ok()
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_checkpointing_job_loses_two_machines_and_finishes_at_another_vendor() {
    let Some(network) = Network::enter().unwrap() else { return };
    let fixture = Fixture::of(super::fixture::DEFAULT_VENDOR, Some(&network));
    let dialect = &conformance::aws::DIALECT;
    let other = Vendor::new((dialect.descriptor)().offers.clone(), SystemClock);
    other.add_key(KEY, "ours");
    let server = (dialect.serve)(&other).unwrap();
    let _machines = Machines::start(&network, &other);
    fixture.add(dialect, &server.endpoint());
    fixture.set("providers", r#"["lambda", "aws"]"#);
    fixture.vendor.set_ended_shown_for(std::time::Duration::from_hours(1));

    let run = fixture.stado.spawn(&["run", "--vram", "24", "--", COUNT]);
    for (index, count) in ["30\n", "60\n"].into_iter().enumerate() {
        wait_until("the count is saved", || {
            saved_count(&fixture).is_some_and(|saved| saved == count)
        });
        if index == 1 {
            fixture
                .rungs()
                .iter()
                .for_each(|offer| fixture.vendor.set_stock(&offer.instance_type, 0));
        }
        fixture.vendor.lose(&fixture.machine(index).instance().id);
    }
    let printed = run.finish().success().stdout;
    assert!(printed.lines().eq((1..=100).map(|n| n.to_string())), "{printed}");
    let job = fixture.job("b1");
    assert_eq!((job["attempts"].as_u64(), job["provider"].as_str()), (Some(3), Some("aws")));
    let count = fixture.stado.working_folder().join("stado-results/b1/checkpoint/count");
    assert_eq!(fs::read_to_string(count).unwrap(), "100\n");
}

/// A vendor that bills by the second, and whose machines can end themselves.
fn billed_by_the_second(network: &Network) -> Fixture {
    let fixture = Fixture::of(&conformance::nebius::DIALECT, Some(network));
    fixture.set("budget.wind_down", "10s");
    fixture.set("machines.launch_grace", "10s");
    fixture
}

fn was_stopped(machine: &Machine) -> bool {
    machine.read("/var/tmp/stopped").is_ok()
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_job_stopped_by_its_budget_continues_when_the_budget_is_raised() {
    let Some(network) = Network::enter().unwrap() else { return };
    let fixture = billed_by_the_second(&network);
    let run =
        fixture.stado.spawn(&["run", "--vram", "24", "--budget", "50", "--", SAVES_WHEN_STOPPED]);
    wait_until("the job starts", || run.stdout() == "started\n");
    fixture.stado.json(&["update", "b1", "--budget", "0.001"]);
    fixture.waiting_for("b1", "budget");
    fixture.wait_until_nothing_is_billed();

    fixture.stado.json(&["update", "b1", "--budget", "50"]);
    assert_eq!(run.finish().success().stdout, "started\nresumed\n");
    assert_eq!(fixture.vendor.history().len(), 2);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn an_agent_enforces_the_budget_when_its_coordinator_is_dead() {
    let Some(network) = Network::enter().unwrap() else { return };
    let fixture = billed_by_the_second(&network);
    // The budget pays for half a minute.
    let budget = format!("{:.4}", fixture.rungs()[0].price.unwrap().as_dollars() / 120.0);
    fixture.stado.json(&["submit", "--vram", "24", "--budget", &budget, "--", SAVES_WHEN_STOPPED]);
    wait_until("the job starts", || fixture.stado.run(&["logs", "b1"]).stdout == "started\n");
    let machine = fixture.machine(0);
    wait_until("it knows its budget", || machine.read("/var/lib/stado/funding.json").is_ok());
    fixture.kill_coordinator();
    assert!(!was_stopped(&machine));

    wait_until("it ends its machine", || machine.stub_calls().unwrap().contains("poweroff"));
    assert!(was_stopped(&machine));
    // The simulated `poweroff` leaves the machine running, so the agent can still deliver.
    fixture.stado.json(&["update", "b1", "--budget", "50"]);
    fixture.stado.spawn(&["wait", "b1"]).finish().success();
    assert_contains(&fixture.stado.run(&["logs", "b1"]).stdout, "resumed\n");
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_checkpoint_that_is_gone_from_the_store_fails_the_job_and_does_not_restart_it() {
    let Some(fixture) = Fixture::booting() else { return };
    let line = format!("{}; exit 3", COUNT.replace("-lt 100", "-lt 30"));
    fixture.stado.json(&["submit", "--vram", "24", "--retries", "1", "--", &line]);
    wait_until("the count is saved", || saved_count(&fixture).is_some_and(|saved| saved == "30\n"));
    let is_checkpoint = |path: &&std::path::PathBuf| {
        let path = path.to_string_lossy();
        path.contains("/checkpoints/") && path.ends_with(".manifest")
    };
    for archive in fixture.stado.files().keys().filter(is_checkpoint) {
        fs::remove_file(archive).unwrap();
    }
    unblock_job(&fixture.machine(0));
    assert_eq!(fixture.stado.spawn(&["wait", "b1"]).finish().code, Some(1));
    assert_contains(fixture.job("b1")["reason"].as_str().unwrap(), "cannot fetch the checkpoint");
}
