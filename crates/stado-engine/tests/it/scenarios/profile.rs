//! An accident to the profile leaves no machine billing.

use stado_core::Money;
use stado_model::{JobState, Phase};

use super::{assert_has, mid_job};
use crate::world::mins;
use crate::world::setup::acme_job;

#[test]
fn a_provider_that_drops_out_is_reaped_and_not_rented_from() {
    for text in ["", "{}", r#"{"providers": ["local", "bolt"]}"#] {
        let (mut world, batch, _) = mid_job(mins(10));
        world.set_quota(&[("acme", "nvidia-a10", 1)]);
        world.change_policy(|policy| policy.budgets.hourly = Some(Money::cents(100)));
        world.submit(acme_job(mins(1)), 1);
        world.overwrite_profile(text);
        world.until_machine(1, Phase::Released);
        world.wait(mins(10));
        assert_eq!((world.job(batch).state, world.acme.rented().len()), (JobState::Succeeded, 1));
        assert_has(&world.provider("acme").error.unwrap(), "config.json");
        world.finish();
    }
}
