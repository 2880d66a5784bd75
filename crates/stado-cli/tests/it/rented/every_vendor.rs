//! One job at each vendor, through the real coordinator, tunnel and agent.

use conformance::Dialect;
use conformance::isolation::Network;
use stado_core::descriptor::Boots;

use super::rig::Rig;
use crate::support::assert_contains;

macro_rules! case {
    ($vendor:ident) => {
        #[test]
        #[ignore = "needs root, unshare, ip, curl, sshd and /usr/bin/python3"]
        fn $vendor() {
            train_past_a_stock_out(&conformance::$vendor::DIALECT);
        }
    };
}

conformance::for_each_dialect!(case);

fn train_past_a_stock_out(dialect: &'static Dialect) {
    if (dialect.descriptor)().boots == Boots::Never {
        let refused = Rig::of(dialect, None).stado.run(&["run", "--vram", "24", "--", "true"]);
        return assert_contains(&refused.stderr, "no enabled provider can run this job");
    }
    let Some(network) = Network::enter().unwrap() else { return };
    let rig = Rig::of(dialect, Some(&network)).behind_nat();
    let [first, next, ..] = rig.rungs()[..] else { unreachable!("every ladder has two rungs") };
    rig.vendor.set_stock(&first.instance_type, 0);
    rig.allow(next);
    rig.set("machines.idle_timeout", "1s");
    rig.copy_training_script();

    let need: &[&str] = if first.gpus > 0 { &["--vram", "24"] } else { &[] };
    let run = rig.stado.spawn(&[&["run"], need, &["--", "python3", "train.py"]].concat());
    let run = run.finish().success();
    assert_contains(&run.stdout, "epoch 30: loss");
    assert!(rig.accuracy("b1") >= 0.9);

    rig.wait_until_nothing_is_billed();
    let mut rented = rig.vendor.history();
    // Some vendors make a machine, or its disk, before they find that they have no stock.
    rented.retain(|machine| machine.offer.instance_type != first.instance_type);
    let [machine] = &rented[..] else { unreachable!("one machine is enough: {rented:?}") };
    assert_eq!(machine.offer.instance_type, next.instance_type);
    assert_contains(&run.stderr, &format!("on {} ({})", machine.name, rig.descriptor.id));
    let shown = rig.stado.json(&["instances", "show", &machine.name]);
    assert_eq!(shown["record"]["release_reason"], "idle");
    rig.wait_until_nothing_is_held();
}
