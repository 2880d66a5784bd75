//! Cases about reading and listing machines.

use stado_core::ErrorKind;
use stado_core::gpu_cloud::{MachineState, Release};

use super::fixture::{ACCOUNT, Fixture, KEY, NAME, Outcome, refusal};
use crate::{Fault, Operation};

pub(super) async fn a_missing_machine_reads_as_none(fixture: &Fixture) -> Outcome {
    let machine = fixture.plant(NAME).await?;
    fixture.vendor.lose(&fixture.newest()?);
    let read = fixture.cloud.get(&machine).await?;
    ensure!(read.as_ref().is_none_or(|m| m.state == MachineState::Ended), "it reads as {read:?}");
    Ok(())
}

pub(super) async fn another_accounts_machine_is_not_seen(fixture: &Fixture) -> Outcome {
    let machine = fixture.plant(NAME).await?;
    fixture.vendor.add_key(KEY, "another account");
    ensure!(fixture.cloud.list().await?.is_empty(), "it is listed");
    // A vendor may omit the machine without reporting not-found, which is an error.
    ensure!(!matches!(fixture.cloud.get(&machine).await, Ok(Some(_))), "it is read");
    let release = fixture.cloud.release(&machine).await?;
    ensure!(release == Release::Gone, "Pending, although the vendor did not know the machine");
    Ok(())
}

pub(super) async fn a_long_list_is_whole(fixture: &Fixture) -> Outcome {
    const MACHINES: usize = 260;
    for serial in 0..MACHINES {
        fixture.vendor.plant(ACCOUNT, &format!("machine-{serial}"), &fixture.offer);
    }
    let listed = fixture.cloud.list().await?.len();
    ensure!(listed == MACHINES, "{listed} of {MACHINES} machines are listed");
    let found = fixture.cloud.find("machine-25").await?.len();
    ensure!(found == 1, "{found} machines are found by one name");
    Ok(())
}

pub(super) async fn a_nameless_machine_is_listed(fixture: &Fixture) -> Outcome {
    fixture.vendor.plant(ACCOUNT, "", &fixture.offer);
    fixture.vendor.plant(ACCOUNT, NAME, &fixture.offer);
    let mut names: Vec<_> = fixture.cloud.list().await?.into_iter().map(|m| m.name).collect();
    names.sort();
    ensure!(names == ["", NAME], "the list has {names:?}");
    Ok(())
}

pub(super) async fn an_unknown_word_hides_no_other_machine(fixture: &Fixture) -> Outcome {
    fixture.plant("plain").await?;
    let odd = fixture.plant("odd").await?;
    fixture.vendor.set_word(&fixture.newest()?, Some("levitating"));
    let mut states: Vec<_> =
        fixture.cloud.list().await?.into_iter().map(|m| (m.name, m.state)).collect();
    states.sort_by(|a, b| a.0.cmp(&b.0));
    let expected = [("odd".into(), MachineState::Unknown), ("plain".into(), MachineState::Running)];
    ensure!(states == expected, "the list has {states:?}");
    let read = fixture.read(&odd).await?;
    ensure!(read.state == MachineState::Unknown && read.word == "levitating", "it reads {read:?}");
    Ok(())
}

pub(super) async fn an_unreadable_list_is_an_error_and_never_empty(fixture: &Fixture) -> Outcome {
    fixture.plant(NAME).await?;
    for fault in [Fault::Refuse(ErrorKind::NotFound), Fault::GarbleAnswer, Fault::LoseAnswer] {
        fixture.vendor.inject_until_lifted(&[Operation::List, Operation::Get], fault);
        refusal(fixture.cloud.list().await)?;
        refusal(fixture.cloud.find(NAME).await)?;
        fixture.vendor.lift_faults();
    }
    Ok(())
}

pub(super) async fn a_failed_read_is_not_a_missing_machine(fixture: &Fixture) -> Outcome {
    let machine = fixture.plant(NAME).await?;
    for fault in [Fault::Unreachable, Fault::GarbleAnswer, Fault::Refuse(ErrorKind::NoCredit)] {
        fixture.vendor.inject_until_lifted(Operation::ALL, fault);
        refusal(fixture.cloud.get(&machine).await)?;
        fixture.vendor.lift_faults();
    }
    Ok(())
}

pub(super) async fn a_bad_key_is_refused_and_not_repeated(fixture: &Fixture) -> Outcome {
    let machine = fixture.plant(NAME).await?;
    fixture.vendor.revoke_key(KEY);
    for error in [
        refusal(fixture.cloud.list().await)?,
        refusal(fixture.cloud.get(&machine).await)?,
        refusal(fixture.cloud.release(&machine).await)?,
    ] {
        ensure!(error.kind() == ErrorKind::CredentialRefused, "the error is {error:?}");
        ensure!(!format!("{error} {error:?}").contains(KEY), "the error contains the key");
    }
    Ok(())
}

pub(super) async fn a_key_echoed_by_a_server_error_is_redacted(fixture: &Fixture) -> Outcome {
    fixture.vendor.inject_until_lifted(Operation::ALL, Fault::Refuse(ErrorKind::Unexpected));
    let error = refusal(fixture.cloud.list().await)?;
    ensure!(!format!("{error} {error:?}").contains(KEY), "the error contains the key");
    Ok(())
}
