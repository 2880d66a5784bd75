//! Why a job waits. Quota, credentials, failed boots, budgets and pauses are tested with their own.

use stado_core::ErrorKind;
use stado_sim::{Fault, Operation};

use super::rig::Rig;
use crate::support::assert_contains;

#[test]
fn status_names_the_stock_price_or_credit_that_a_job_waits_for() {
    fn refuse_launches(rig: &Rig, kind: ErrorKind) {
        rig.vendor.inject_until_lifted(&[Operation::Launch], Fault::Refuse(kind));
    }
    type Case = (fn(&Rig), &'static [&'static str], &'static str);
    let cases: [Case; 4] = [
        (|rig| rig.vendor.set_stock("gpu_1x_a10", 0), &[], "lambda: gpu_1x_a10 is out of stock"),
        (|rig| refuse_launches(rig, ErrorKind::NoCapacity), &[], "the type is out of stock"),
        (
            |_| {},
            &["--max-price", "1"],
            "lambda: gpu_1x_a10 at $1.29 an hour is over --max-price $1.00",
        ),
        (|rig| refuse_launches(rig, ErrorKind::NoCredit), &[], "the account has no credit"),
    ];
    for (arrange, flags, reason) in cases {
        let rig = Rig::new();
        arrange(&rig);
        rig.stado.json(&[&["submit", "--vram", "24"], flags, &["--", "true"]].concat());
        let waiting = rig.waiting_for("b1", reason);
        assert_contains(&waiting.to_lowercase(), "lambda");
        assert_eq!(rig.vendor.history(), []);
    }
}
