use std::fs;

use crate::support::{Stado, assert_contains};

#[test]
fn the_demo_survives_a_stock_out_and_a_lost_machine_and_leaves_nothing() {
    let (mut stado, temporary) = (Stado::new(), tempfile::tempdir().unwrap());
    stado.env("TMPDIR", temporary.path());
    let demo = stado.run(&["demo", "--json"]).success();

    for line in ["out of stock", "one rung up the ladder", "dies", "is put back: instance gone"] {
        assert_contains(&demo.stderr, line);
    }
    assert_contains(&demo.stderr, "on its second attempt");
    let summary = demo.json();
    assert_eq!((&summary["jobs_succeeded"], &summary["machines_left"]), (&9.into(), &0.into()));
    let rented = summary["machines_rented"].as_f64().unwrap();
    // A minute of the cheapest machine each, at the least.
    assert!(rented >= 3.0 && summary["cost_usd"].as_f64().unwrap() >= rented * 0.0125, "{summary}");
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
    assert!(!stado.home().exists());
}
