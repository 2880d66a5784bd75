//! Cases about stopping and restarting machines.

use stado_core::ErrorKind;
use stado_core::gpu_cloud::{MachineRef, MachineState};

use super::fixture::{DELAY, Fixture, Outcome};

/// Launches a machine, and has it stop itself once it runs.
async fn halted(fixture: &Fixture) -> Outcome<MachineRef> {
    let reference = fixture.launch(&fixture.request().await?).await?.reference;
    fixture.clock.advance(DELAY);
    fixture.vendor.halt(&fixture.newest()?);
    let state = fixture.read(&reference).await?.state;
    ensure!(state == MachineState::Stopped, "a halted machine reads as {state:?}");
    Ok(reference)
}

pub(super) async fn a_halted_machine_is_started_again(fixture: &Fixture) -> Outcome {
    let machine = halted(fixture).await?;
    for _ in 0..2 {
        fixture.cloud.start(&machine).await?;
    }
    fixture.clock.advance(DELAY);
    fixture.cloud.start(&machine).await?;
    let state = fixture.read(&machine).await?.state;
    ensure!(state == MachineState::Running, "a started machine reads as {state:?}");
    let restarts = Vec::from_iter(fixture.vendor.history().iter().map(|machine| machine.restarts));
    ensure!(restarts == [1], "the vendor's machines were restarted {restarts:?} times");
    Ok(())
}

/// A vendor may accept the start and only then find no stock.
pub(super) async fn a_start_without_stock_leaves_the_machine_stopped(fixture: &Fixture) -> Outcome {
    let machine = halted(fixture).await?;
    fixture.vendor.set_stock(&fixture.offer.instance_type, 0);
    if let Err(error) = fixture.cloud.start(&machine).await {
        ensure!(error.kind() == ErrorKind::NoCapacity, "it is {:?}: {error}", error.kind());
    }
    fixture.clock.advance(DELAY);
    let state = fixture.read(&machine).await?.state;
    ensure!(state == MachineState::Stopped, "it reads as {state:?}");
    Ok(())
}

pub(super) async fn a_halted_machine_can_be_released(fixture: &Fixture) -> Outcome {
    fixture.release(&halted(fixture).await?).await
}

pub(super) async fn a_machine_is_halted_on_request(fixture: &Fixture) -> Outcome {
    let machine = fixture.launch(&fixture.request().await?).await?.reference;
    for _ in 0..2 {
        fixture.clock.advance(DELAY);
        fixture.cloud.stop(&machine).await?;
    }
    let state = fixture.read(&machine).await?.state;
    ensure!(state == MachineState::Stopped, "a stopped machine reads as {state:?}");
    let is_halted = fixture.vendor.machines().iter().all(|machine| machine.is_halted);
    ensure!(is_halted, "the vendor still bills it in full");
    Ok(())
}
