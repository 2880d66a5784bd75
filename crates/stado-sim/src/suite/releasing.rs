//! Cases about releasing machines.

use std::time::Duration;

use stado_core::ErrorKind;
use stado_core::gpu_cloud::{MachineState, Release};

use super::fixture::{Fixture, NAME, Outcome, refusal};
use crate::{Fault, Operation, Status};

pub(super) async fn a_release_is_pending_until_the_machine_has_ended(fixture: &Fixture) -> Outcome {
    fixture.plant("bystander").await?;
    let machine = fixture.plant(NAME).await?;
    fixture.release(&machine).await?;
    let left: Vec<_> = fixture.vendor.machines().into_iter().map(|m| (m.name, m.status)).collect();
    ensure!(left == [("bystander".into(), Status::Running)], "the vendor has {left:?}");
    Ok(())
}

pub(super) async fn a_release_can_be_repeated(fixture: &Fixture) -> Outcome {
    let machine = fixture.plant(NAME).await?;
    for _ in 0..2 {
        let release = fixture.cloud.release(&machine).await?;
        ensure!(release != Release::Gone, "Gone while the machine still bills");
    }
    fixture.release(&machine).await?;
    let again = fixture.cloud.release(&machine).await?;
    ensure!(again == Release::Gone, "a released machine gives {again:?}");
    Ok(())
}

pub(super) async fn a_release_ends_although_the_ended_machine_is_still_shown(
    fixture: &Fixture,
) -> Outcome {
    fixture.vendor.set_ended_shown_for(Duration::from_hours(24));
    let machine = fixture.plant(NAME).await?;
    fixture.release(&machine).await?;
    let read = fixture.cloud.get(&machine).await?;
    ensure!(read.as_ref().is_none_or(|m| m.state == MachineState::Ended), "it reads as {read:?}");
    Ok(())
}

pub(super) async fn a_release_whose_answer_is_lost_is_finished_later(fixture: &Fixture) -> Outcome {
    let machine = fixture.plant(NAME).await?;
    fixture.vendor.inject(Operation::Release, [Fault::LoseAnswer]);
    let first = fixture.cloud.release(&machine).await;
    ensure!(!matches!(first, Ok(Release::Gone)), "Gone while the machine still bills");
    fixture.release(&machine).await
}

pub(super) async fn a_failed_release_is_not_gone(fixture: &Fixture) -> Outcome {
    let machine = fixture.plant(NAME).await?;
    for fault in [Fault::Unreachable, Fault::Refuse(ErrorKind::NoCredit)] {
        fixture.vendor.inject_until_lifted(&[Operation::Release], fault);
        refusal(fixture.cloud.release(&machine).await)?;
        fixture.vendor.lift_faults();
    }
    fixture.release(&machine).await
}

pub(super) async fn a_machine_in_an_unknown_state_can_be_released(fixture: &Fixture) -> Outcome {
    let machine = fixture.plant(NAME).await?;
    let id = fixture.newest()?;
    fixture.vendor.set_word(&id, Some("levitating"));
    let release = fixture.cloud.release(&machine).await?;
    ensure!(release != Release::Gone, "Gone although its state is unknown");
    let ending = fixture.vendor.machines().iter().all(|machine| machine.status == Status::Ending);
    ensure!(ending, "the vendor was not asked to delete it");
    fixture.vendor.set_word(&id, None);
    fixture.release(&machine).await
}

pub(super) async fn a_failed_read_does_not_hold_up_a_deletion(fixture: &Fixture) -> Outcome {
    let machine = fixture.plant(NAME).await?;
    fixture.vendor.inject_until_lifted(&[Operation::Get, Operation::List], Fault::Unreachable);
    let release = fixture.cloud.release(&machine).await;
    ensure!(!matches!(release, Ok(Release::Gone)), "Gone while the machine still bills");
    let ending = fixture.vendor.machines().iter().all(|machine| machine.status == Status::Ending);
    ensure!(ending, "the vendor was not asked to delete it: {release:?}");
    Ok(())
}
