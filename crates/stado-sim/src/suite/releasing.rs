use std::time::Duration;

use stado_core::ErrorKind;
use stado_core::gpu_cloud::{MachineState, Release};

use super::bench::{Bench, NAME, Outcome, refusal};
use crate::{Fault, Operation, Status};

pub(super) async fn a_release_is_pending_until_the_machine_has_ended(bench: &Bench) -> Outcome {
    bench.plant("bystander").await?;
    let machine = bench.plant(NAME).await?;
    bench.release(&machine).await?;
    let left: Vec<_> = bench.vendor.machines().into_iter().map(|m| (m.name, m.status)).collect();
    ensure!(left == [("bystander".into(), Status::Running)], "the vendor has {left:?}");
    Ok(())
}

pub(super) async fn a_release_can_be_repeated(bench: &Bench) -> Outcome {
    let machine = bench.plant(NAME).await?;
    for _ in 0..2 {
        let release = bench.cloud.release(&machine).await?;
        ensure!(release != Release::Gone, "Gone while the machine still bills");
    }
    bench.release(&machine).await?;
    let again = bench.cloud.release(&machine).await?;
    ensure!(again == Release::Gone, "a released machine gives {again:?}");
    Ok(())
}

pub(super) async fn a_release_ends_although_the_ended_machine_is_still_shown(
    bench: &Bench,
) -> Outcome {
    bench.vendor.set_ended_shown_for(Duration::from_hours(24));
    let machine = bench.plant(NAME).await?;
    bench.release(&machine).await?;
    let read = bench.cloud.get(&machine).await?;
    ensure!(read.as_ref().is_none_or(|m| m.state == MachineState::Ended), "it reads as {read:?}");
    Ok(())
}

pub(super) async fn a_release_whose_answer_is_lost_is_finished_later(bench: &Bench) -> Outcome {
    let machine = bench.plant(NAME).await?;
    bench.vendor.inject(Operation::Release, [Fault::LoseAnswer]);
    let first = bench.cloud.release(&machine).await;
    ensure!(!matches!(first, Ok(Release::Gone)), "Gone while the machine still bills");
    bench.release(&machine).await
}

pub(super) async fn a_failed_release_is_not_gone(bench: &Bench) -> Outcome {
    let machine = bench.plant(NAME).await?;
    for fault in [Fault::Unreachable, Fault::Refuse(ErrorKind::NoCredit)] {
        bench.vendor.inject_until_lifted(&[Operation::Release], fault);
        refusal(bench.cloud.release(&machine).await)?;
        bench.vendor.lift_faults();
    }
    bench.release(&machine).await
}

pub(super) async fn a_machine_in_an_unknown_state_can_be_released(bench: &Bench) -> Outcome {
    let machine = bench.plant(NAME).await?;
    let id = bench.newest()?;
    bench.vendor.set_word(&id, Some("levitating"));
    let release = bench.cloud.release(&machine).await?;
    ensure!(release != Release::Gone, "Gone on the strength of an unknown word");
    let ending = bench.vendor.machines().iter().all(|machine| machine.status == Status::Ending);
    ensure!(ending, "the vendor was not asked to delete it");
    bench.vendor.set_word(&id, None);
    bench.release(&machine).await
}

pub(super) async fn a_failed_read_does_not_hold_up_a_deletion(bench: &Bench) -> Outcome {
    let machine = bench.plant(NAME).await?;
    bench.vendor.inject_until_lifted(&[Operation::Get, Operation::List], Fault::Unreachable);
    let release = bench.cloud.release(&machine).await;
    ensure!(!matches!(release, Ok(Release::Gone)), "Gone while the machine still bills");
    let ending = bench.vendor.machines().iter().all(|machine| machine.status == Status::Ending);
    ensure!(ending, "the vendor was not asked to delete it: {release:?}");
    Ok(())
}
