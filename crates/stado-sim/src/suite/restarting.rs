use stado_core::ErrorKind;
use stado_core::gpu_cloud::{MachineRef, MachineState};

use super::bench::{Bench, DELAY, Outcome};

/// Launches a machine, and has it stop itself once it runs.
async fn halted(bench: &Bench) -> Outcome<MachineRef> {
    let reference = bench.launch(&bench.request().await?).await?.reference;
    bench.clock.advance(DELAY);
    bench.vendor.halt(&bench.newest()?);
    let state = bench.read(&reference).await?.state;
    ensure!(state == MachineState::Stopped, "a halted machine reads as {state:?}");
    Ok(reference)
}

pub(super) async fn a_halted_machine_is_started_again(bench: &Bench) -> Outcome {
    let machine = halted(bench).await?;
    for _ in 0..2 {
        bench.cloud.start(&machine).await?;
    }
    bench.clock.advance(DELAY);
    bench.cloud.start(&machine).await?;
    let state = bench.read(&machine).await?.state;
    ensure!(state == MachineState::Running, "a started machine reads as {state:?}");
    let restarts = Vec::from_iter(bench.vendor.history().iter().map(|machine| machine.restarts));
    ensure!(restarts == [1], "the vendor's machines were restarted {restarts:?} times");
    Ok(())
}

/// A vendor may accept the start and only then find no stock.
pub(super) async fn a_start_without_stock_leaves_the_machine_stopped(bench: &Bench) -> Outcome {
    let machine = halted(bench).await?;
    bench.vendor.set_stock(&bench.offer.instance_type, 0);
    if let Err(error) = bench.cloud.start(&machine).await {
        ensure!(error.kind() == ErrorKind::NoCapacity, "it is {:?}: {error}", error.kind());
    }
    bench.clock.advance(DELAY);
    let state = bench.read(&machine).await?.state;
    ensure!(state == MachineState::Stopped, "it reads as {state:?}");
    Ok(())
}

pub(super) async fn a_halted_machine_can_be_released(bench: &Bench) -> Outcome {
    bench.release(&halted(bench).await?).await
}

pub(super) async fn a_machine_is_halted_on_request(bench: &Bench) -> Outcome {
    let machine = bench.launch(&bench.request().await?).await?.reference;
    for _ in 0..2 {
        bench.clock.advance(DELAY);
        bench.cloud.stop(&machine).await?;
    }
    let state = bench.read(&machine).await?.state;
    ensure!(state == MachineState::Stopped, "a stopped machine reads as {state:?}");
    let is_halted = bench.vendor.machines().iter().all(|machine| machine.is_halted);
    ensure!(is_halted, "the vendor still bills it in full");
    Ok(())
}
