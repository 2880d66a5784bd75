use stado_core::ErrorKind;
use stado_core::gpu_cloud::{MachineState, Release};

use super::bench::{ACCOUNT, Bench, KEY, NAME, Outcome, refusal};
use crate::{Fault, Operation};

pub(super) async fn a_missing_machine_reads_as_none(bench: &Bench) -> Outcome {
    let machine = bench.plant(NAME).await?;
    bench.vendor.lose(&bench.newest()?);
    let read = bench.cloud.get(&machine).await?;
    ensure!(read.as_ref().is_none_or(|m| m.state == MachineState::Ended), "it reads as {read:?}");
    Ok(())
}

pub(super) async fn another_accounts_machine_is_not_seen(bench: &Bench) -> Outcome {
    let machine = bench.plant(NAME).await?;
    bench.vendor.add_key(KEY, "another account");
    ensure!(bench.cloud.list().await?.is_empty(), "it is listed");
    // A vendor may answer with a silence that is not its not-found, and so is an error.
    ensure!(!matches!(bench.cloud.get(&machine).await, Ok(Some(_))), "it is read");
    let release = bench.cloud.release(&machine).await?;
    ensure!(release == Release::Gone, "Pending, although the vendor did not know the machine");
    Ok(())
}

pub(super) async fn a_long_list_is_whole(bench: &Bench) -> Outcome {
    const MACHINES: usize = 260;
    for serial in 0..MACHINES {
        bench.vendor.plant(ACCOUNT, &format!("machine-{serial}"), &bench.offer);
    }
    let listed = bench.cloud.list().await?.len();
    ensure!(listed == MACHINES, "{listed} of {MACHINES} machines are listed");
    let found = bench.cloud.find("machine-25").await?.len();
    ensure!(found == 1, "{found} machines are found by one name");
    Ok(())
}

pub(super) async fn a_nameless_machine_is_listed(bench: &Bench) -> Outcome {
    bench.vendor.plant(ACCOUNT, "", &bench.offer);
    bench.vendor.plant(ACCOUNT, NAME, &bench.offer);
    let mut names: Vec<_> = bench.cloud.list().await?.into_iter().map(|m| m.name).collect();
    names.sort();
    ensure!(names == ["", NAME], "the list has {names:?}");
    Ok(())
}

pub(super) async fn an_unknown_word_hides_no_other_machine(bench: &Bench) -> Outcome {
    bench.plant("plain").await?;
    let odd = bench.plant("odd").await?;
    bench.vendor.set_word(&bench.newest()?, Some("levitating"));
    let mut states: Vec<_> =
        bench.cloud.list().await?.into_iter().map(|m| (m.name, m.state)).collect();
    states.sort_by(|a, b| a.0.cmp(&b.0));
    let expected = [("odd".into(), MachineState::Unknown), ("plain".into(), MachineState::Running)];
    ensure!(states == expected, "the list has {states:?}");
    let read = bench.read(&odd).await?;
    ensure!(read.state == MachineState::Unknown && read.word == "levitating", "it reads {read:?}");
    Ok(())
}

pub(super) async fn an_unreadable_list_is_an_error_and_never_empty(bench: &Bench) -> Outcome {
    bench.plant(NAME).await?;
    for fault in [Fault::Refuse(ErrorKind::NotFound), Fault::GarbleAnswer, Fault::LoseAnswer] {
        bench.vendor.inject_until_lifted(&[Operation::List, Operation::Get], fault);
        refusal(bench.cloud.list().await)?;
        refusal(bench.cloud.find(NAME).await)?;
        bench.vendor.lift_faults();
    }
    Ok(())
}

pub(super) async fn a_failed_read_is_not_a_missing_machine(bench: &Bench) -> Outcome {
    let machine = bench.plant(NAME).await?;
    for fault in [Fault::Unreachable, Fault::GarbleAnswer, Fault::Refuse(ErrorKind::NoCredit)] {
        bench.vendor.inject_until_lifted(Operation::ALL, fault);
        refusal(bench.cloud.get(&machine).await)?;
        bench.vendor.lift_faults();
    }
    Ok(())
}

pub(super) async fn a_bad_key_is_refused_and_not_repeated(bench: &Bench) -> Outcome {
    let machine = bench.plant(NAME).await?;
    bench.vendor.revoke_key(KEY);
    for error in [
        refusal(bench.cloud.list().await)?,
        refusal(bench.cloud.get(&machine).await)?,
        refusal(bench.cloud.release(&machine).await)?,
    ] {
        ensure!(error.kind() == ErrorKind::CredentialRefused, "the error is {error:?}");
        ensure!(!format!("{error} {error:?}").contains(KEY), "the error holds the key");
    }
    Ok(())
}

pub(super) async fn a_key_echoed_by_a_server_error_is_redacted(bench: &Bench) -> Outcome {
    bench.vendor.inject_until_lifted(Operation::ALL, Fault::Refuse(ErrorKind::Unexpected));
    let error = refusal(bench.cloud.list().await)?;
    ensure!(!format!("{error} {error:?}").contains(KEY), "the error holds the key");
    Ok(())
}
