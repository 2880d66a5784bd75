//! Why a job waits. Quota, credentials, failed boots, budgets and pauses are tested in their own
//! modules.

use stado_core::ErrorKind;
use stado_sim::{Fault, Operation};

use super::fixture::Fixture;
use crate::support::assert_contains;

#[test]
fn status_names_the_stock_price_or_credit_that_a_job_waits_for() {
    fn refuse_launches(fixture: &Fixture, kind: ErrorKind) {
        fixture.vendor.inject_until_lifted(&[Operation::Launch], Fault::Refuse(kind));
    }
    type Case = (fn(&Fixture), &'static [&'static str], &'static str);
    let cases: [Case; 4] = [
        (
            |fixture| fixture.vendor.set_stock("gpu_1x_a10", 0),
            &[],
            "lambda: gpu_1x_a10 is out of stock",
        ),
        (
            |fixture| refuse_launches(fixture, ErrorKind::NoCapacity),
            &[],
            "the type is out of stock",
        ),
        (
            |_| {},
            &["--max-price", "1"],
            "lambda: gpu_1x_a10 at $1.29 an hour is over --max-price $1.00",
        ),
        (|fixture| refuse_launches(fixture, ErrorKind::NoCredit), &[], "the account has no credit"),
    ];
    for (arrange, flags, reason) in cases {
        let fixture = Fixture::new();
        arrange(&fixture);
        fixture.stado.json(&[&["submit", "--vram", "24"], flags, &["--", "true"]].concat());
        let waiting = fixture.waiting_for("b1", reason);
        assert_contains(&waiting.to_lowercase(), "lambda");
        assert_eq!(fixture.vendor.history(), []);
    }
}
