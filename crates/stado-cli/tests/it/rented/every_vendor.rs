//! One job at each vendor, through the real coordinator, tunnel and agent.

use std::collections::BTreeSet;
use std::net::TcpListener;

use conformance::Dialect;
use conformance::isolation::Network;
use stado_core::descriptor::Boots;

use super::fixture::{BLOCKED_JOB, DEFAULT_VENDOR, Fixture, unblock_job};
use crate::support::{assert_contains, wait_until};

macro_rules! case {
    ($vendor:ident) => {
        #[test]
        #[ignore = "needs root, unshare, ip, curl, sshd and /usr/bin/python3"]
        fn $vendor() {
            train_after_a_stock_out(&conformance::$vendor::DIALECT);
        }
    };
}

conformance::for_each_dialect!(case);

fn train_after_a_stock_out(dialect: &'static Dialect) {
    if (dialect.descriptor)().boots == Boots::Never {
        let refused = Fixture::of(dialect, None).stado.run(&["run", "--vram", "24", "--", "true"]);
        return assert_contains(&refused.stderr, "no enabled provider can run this job");
    }
    let Some(network) = Network::enter().unwrap() else { return };
    let fixture = Fixture::of(dialect, Some(&network)).behind_nat();
    let [first, next, ..] = fixture.rungs()[..] else { unreachable!("every ladder has two rungs") };
    fixture.vendor.set_stock(&first.instance_type, 0);
    fixture.allow(next);
    fixture.set("machines.idle_timeout", "1s");
    fixture.copy_training_script();

    let need: &[&str] = if first.gpus > 0 { &["--vram", "24"] } else { &[] };
    let run = fixture.stado.spawn(&[&["run"], need, &["--", "python3", "train.py"]].concat());
    let run = run.finish().success();
    assert_contains(&run.stdout, "epoch 30: loss");
    assert!(fixture.accuracy("b1") >= 0.9);

    fixture.wait_until_nothing_is_billed();
    let mut rented = fixture.vendor.history();
    // Some vendors make a machine, or its disk, before they find that they have no stock.
    rented.retain(|machine| machine.offer.instance_type != first.instance_type);
    let [machine] = &rented[..] else { unreachable!("one machine is enough: {rented:?}") };
    assert_eq!(machine.offer.instance_type, next.instance_type);
    assert_contains(&run.stderr, &format!("on {} ({})", machine.name, fixture.descriptor.id));
    let shown = fixture.stado.json(&["instances", "show", &machine.name]);
    assert_eq!(shown["record"]["release_reason"], "idle");
    fixture.wait_until_all_released();
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn hanging_or_failing_vendors_are_reported_and_do_not_delay_a_healthy_one() {
    let Some(mut fixture) = Fixture::booting() else { return };
    let others = conformance::dialects()
        .into_iter()
        .filter(|it| (it.descriptor)().id != fixture.descriptor.id);
    // It accepts connections and never answers, and no call to it times out within the test.
    let hanging = TcpListener::bind("127.0.0.1:0").unwrap();
    let failing = (DEFAULT_VENDOR.serve)(&fixture.vendor).unwrap();
    failing.damage(|_, _| (503, b"<html>Unavailable</html>".into()));
    let endpoints = [format!("http://{}", hanging.local_addr().unwrap()), failing.endpoint()];
    let mut ids = Vec::new();
    for (dialect, endpoint) in others.zip(endpoints.iter().cycle()) {
        fixture.add(dialect, endpoint);
        let id = (dialect.descriptor)().id;
        fixture.set(&format!("{id}.request_timeout"), "1h");
        ids.push(id);
    }
    fixture.stado.env("WC_PROVIDERS", [&ids[..], &[fixture.descriptor.id]].concat().join(","));

    // The coordinator never calls a vendor where no agent boots.
    let dispatchers = conformance::dialects().into_iter().map(|it| (it.descriptor)());
    let dispatchers: Vec<_> =
        dispatchers.filter(|it| it.boots != Boots::Never).map(|it| it.id).collect();
    ids.retain(|id| dispatchers.contains(id));

    let run = fixture.start(BLOCKED_JOB);
    wait_until("each vendor's trouble is named", || {
        let problems = fixture.stado.json(&["status"])["providers"].take();
        let named = problems.as_array().unwrap().iter().map(|it| it["provider"].as_str().unwrap());
        BTreeSet::from_iter(named) == BTreeSet::from_iter(ids.iter().copied())
    });
    unblock_job(&fixture.machine(0));
    assert_eq!(run.finish().success().stdout, "started\nended\n");
}
