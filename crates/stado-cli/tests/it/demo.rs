//! `stado demo`.

use std::fs;

use crate::support::{Stado, assert_contains};

#[test]
fn the_demo_survives_a_stock_out_and_a_lost_machine_and_leaves_nothing() {
    let mut stado = Stado::new();
    let temporary = tempfile::tempdir().unwrap();
    stado.env("TMPDIR", temporary.path());
    let demo = stado.run(&["demo", "--json"]).success();

    for line in [
        "the cheapest for each job",
        "out of stock",
        "the next cheapest, as sim-west is out of stock and sim-south is out of quota",
        "the budget of b1 ($2.00) pays for no more machines",
        "dies",
        "is requeued: instance gone",
    ] {
        assert_contains(&demo.stderr, line);
    }
    assert_contains(&demo.stderr, "on its second attempt");
    let summary = demo.json();
    assert_eq!((&summary["jobs_succeeded"], &summary["machines_left"]), (&9.into(), &0.into()));
    let rented = summary["machines_rented"].as_f64().unwrap();
    let bill = summary["cost_usd"].as_f64().unwrap();
    // Each machine costs at least one minute at the lowest price.
    assert!(rented >= 3.0 && (rented * 0.01..=2.0).contains(&bill), "{summary}");
    assert!(!demo.stderr.contains("sim-north rents"), "{}", demo.stderr);
    let total = demo.stderr.lines().find(|line| line.contains("in all")).unwrap();
    let dollars =
        Vec::from_iter(total.split('$').skip(1).map(|it| it.trim().parse::<f64>().unwrap()));
    let printed = dollars[0];
    let ledger = dollars[1];
    assert!((printed - bill).abs() < 1e-4 && (printed..=2.0).contains(&ledger), "{total}");
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
    assert!(!stado.home().exists());
}
