//! Traffic that a vendor meters is in the ledger, and counts against budgets.

use stado_core::Money;
use stado_engine::Request;
use stado_model::{BatchLimits, Phase, Target};

use super::assert_has;
use crate::world::setup::acme_job;
use crate::world::{World, mins};

#[test]
fn traffic_is_charged_once_and_ends_a_budget_sooner() {
    for is_daily in [false, true] {
        let mut world = World::new();
        let mut limits = BatchLimits::default();
        let budget = Money::cents(300);
        *(if is_daily { &mut world.policy.budgets.daily } else { &mut limits.budget }) =
            Some(budget);
        let batch = world.submit_with_limits(acme_job(mins(200)), 1, limits);
        world.until_running(batch);
        for _ in 0..2 {
            world.acme.sim.add_traffic(world.machine(1).vendor_id().unwrap(), Money::cents(100));
            world.wait(mins(35));
            world.crash(mins(1));
        }
        world.until_machine(1, Phase::Released);
        assert_has(world.release_reason(1), "is spent");
        world.wait(mins(30));
        let bill = world.bill();
        let ledger = world.ledger(Some(batch)).total();
        assert!(bill <= budget && (ledger - bill.as_dollars()).abs() < 0.03, "{bill} {ledger}");
        world.request(Request::Cancel(Target::Batch(batch))).unwrap();
        world.finish();
    }
}
