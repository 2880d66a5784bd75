//! Cases about launching machines.

use std::net::Ipv4Addr;

use stado_core::credential::Credential;
use stado_core::descriptor::Boots;
use stado_core::gpu_cloud::{Failure, LaunchRequest, MachineState};
use stado_core::{ErrorKind, Money, Retry, Stock};

use super::fixture::{DELAY, Fixture, NAME, Outcome, refusal};
use crate::{Fault, Operation, Status};

const IMAGE: &str = "registry.example/team/trainer:1.0";
const USERNAME: &str = "puller";
const PASSWORD: &str = "registry-password-93b1";

pub(super) async fn a_machine_is_launched_read_found_and_released(fixture: &Fixture) -> Outcome {
    const PRICE: Money = Money::cents(777);
    fixture.vendor.set_price(&fixture.offer.instance_type, PRICE);
    let request = fixture.request().await?;
    let offer = &request.offer;
    ensure!(offer.stock != Stock::SoldOut, "a type in stock is offered as sold out");
    let stale = offer.price_date.is_none() && offer.price.is_some_and(|price| price != PRICE);
    ensure!(!stale, "{:?} is offered as the live price", offer.price);

    let machine = fixture.launch(&request).await?.reference;
    let made: Vec<_> =
        fixture.vendor.machines().into_iter().map(|m| (m.name, m.offer.instance_type)).collect();
    ensure!(made == [(NAME.into(), offer.instance_type.clone())], "the vendor has {made:?}");
    // Where a launch lasts as long as the boot, that is over by now.
    if fixture.vendor.machines().iter().all(|machine| machine.status == Status::Booting) {
        let booting = fixture.read(&machine).await?;
        ensure!(booting.state == MachineState::Starting, "while it boots it reads {booting:?}");
    }

    fixture.clock.advance(DELAY);
    fixture.vendor.set_address(&fixture.newest()?, Ipv4Addr::LOCALHOST.into());
    let running = fixture.read(&machine).await?;
    ensure!(running.state == MachineState::Running, "once booted it reads {running:?}");
    ensure!(running.name == NAME, "its name reads as `{}`", running.name);
    ensure!(running.ssh.is_some(), "the vendor shows its address, and `ssh` is not set");
    ensure!(running.price.is_none_or(|price| price == PRICE), "its price is {:?}", running.price);
    for seen in [fixture.cloud.list().await?, fixture.cloud.find(NAME).await?] {
        let ids: Vec<_> = seen.iter().map(|machine| &machine.reference.id).collect();
        ensure!(ids == [&machine.id], "{} is listed or found as {ids:?}", machine.id);
    }
    fixture.release(&machine).await
}

pub(super) async fn the_script_arrives_intact(fixture: &Fixture) -> Outcome {
    const SCRIPT: &str = "#!/bin/bash\necho \"$HOME\" 'a\\b' `id` 100% a+b&c=d żółć\t\n\n";
    let mut request = fixture.request().await?;
    request.script = Some(SCRIPT.to_owned());
    fixture.launch(&request).await?;
    let sent = fixture.vendor.machines().pop().and_then(|machine| machine.script);
    let intact = |sent: &String| match fixture.cloud.descriptor().boots {
        Boots::Container => sent.contains(&format!("'{}'", SCRIPT.replace('\'', r"'\''"))),
        _ => sent == SCRIPT,
    };
    ensure!(sent.as_ref().is_some_and(intact), "the vendor got {sent:?}");
    Ok(())
}

pub(super) async fn the_image_and_its_login_arrive(fixture: &Fixture) -> Outcome {
    let machine = fixture.launch(&private_image_request(fixture).await?).await?;
    let sent = fixture.vendor.machines().pop().and_then(|machine| machine.container);
    let sent = sent.map(|container| (container.image, container.login));
    let expected = (IMAGE.to_owned(), Some((USERNAME.to_owned(), PASSWORD.to_owned())));
    ensure!(sent == Some(expected), "the vendor got {sent:?}");
    fixture.release(&machine.reference).await
}

pub(super) async fn a_registry_password_echoed_in_an_error_is_redacted(
    fixture: &Fixture,
) -> Outcome {
    let mut request = private_image_request(fixture).await?;
    for kind in [ErrorKind::InvalidConfig, ErrorKind::Unexpected] {
        request.name.push('x');
        fixture.vendor.inject(Operation::Launch, [Fault::Refuse(kind)]);
        let error = refusal(fixture.launch(&request).await)?;
        ensure!(
            !format!("{error} {error:?}").contains(PASSWORD),
            "the error contains the password"
        );
    }
    Ok(())
}

async fn private_image_request(fixture: &Fixture) -> Outcome<LaunchRequest> {
    let mut request = fixture.request().await?;
    let login = Credential::new("the suite").with_field("username", USERNAME);
    request.registry_login = Some(login.with_field("password", PASSWORD));
    request.image = Some(IMAGE.to_owned());
    Ok(request)
}

pub(super) async fn a_stock_out_is_no_capacity(fixture: &Fixture) -> Outcome {
    let request = fixture.request().await?;
    fixture.vendor.set_stock(&fixture.offer.instance_type, 0);
    ensure!(fixture.quote().await?.stock != Stock::Available, "a sold-out type is offered");
    let launched = fixture.launch(&request).await;
    // Some vendors accept every order, and then report the stock-out in the machine's state.
    if launched.as_ref().is_ok_and(|it| it.state == MachineState::Failed(Failure::NoCapacity)) {
        return Ok(());
    }
    let error = refusal(launched)?;
    let refused = error.kind() == ErrorKind::NoCapacity && error.retry() != Retry::OutcomeUnknown;
    ensure!(refused, "the error is {error:?}");
    Ok(())
}

pub(super) async fn a_refusal_keeps_its_kind_and_rents_nothing(fixture: &Fixture) -> Outcome {
    use ErrorKind::{CredentialRefused, NoCredit, QuotaExceeded, RateLimited};
    let request = fixture.request().await?;
    for kind in [QuotaExceeded, NoCredit, CredentialRefused, RateLimited] {
        fixture.vendor.inject(Operation::Launch, [Fault::Refuse(kind)]);
        let error = refusal(fixture.launch(&request).await)?;
        let refused = error.kind() == kind && error.retry() != Retry::OutcomeUnknown;
        ensure!(refused, "{kind:?} is reported as {error:?}");
    }
    ensure!(fixture.vendor.history().is_empty(), "a machine was rented");
    Ok(())
}

pub(super) async fn a_launch_without_an_answer_rents_one_machine_that_is_found(
    fixture: &Fixture,
) -> Outcome {
    let mut request = fixture.request().await?;
    for fault in [Fault::LoseAnswer, Fault::FailAfterEffect, Fault::GarbleAnswer] {
        request.name.push('x');
        fixture.vendor.inject(Operation::Launch, [fault.clone()]);
        let error = refusal(fixture.launch(&request).await)?;
        ensure!(error.retry() == Retry::OutcomeUnknown, "{fault:?} is reported as {error:?}");
        let rented = fixture.vendor.machines();
        let found = fixture.cloud.find(&request.name).await?;
        let counts = (rented.len(), found.len());
        ensure!(counts == (1, 1), "after {fault:?}, (rented, found) is {counts:?}");
        fixture.release(&found[0].reference).await?;
    }
    Ok(())
}

pub(super) async fn twins_are_both_found(fixture: &Fixture) -> Outcome {
    fixture.vendor.inject(Operation::Launch, [Fault::Twin]);
    fixture.launch(&fixture.request().await?).await?;
    let found = fixture.cloud.find(NAME).await?;
    ensure!(found.len() == 2, "{} of 2 machines are found", found.len());
    for twin in found {
        fixture.release(&twin.reference).await?;
    }
    Ok(())
}

pub(super) async fn a_spot_launch_is_preemptible(fixture: &Fixture) -> Outcome {
    let mut request = fixture.request().await?;
    request.spot = true;
    let machine = fixture.launch(&request).await?.reference;
    ensure!(fixture.vendor.machines().iter().all(|machine| machine.spot), "it is on demand");
    fixture.vendor.preempt(&fixture.newest()?);
    let state = fixture.cloud.get(&machine).await?.map(|machine| machine.state);
    let alive = matches!(state, Some(MachineState::Starting | MachineState::Running));
    ensure!(!alive, "once preempted it reads {state:?}");
    Ok(())
}

pub(super) async fn a_spot_launch_is_refused_before_any_call(fixture: &Fixture) -> Outcome {
    refused_before_any_call(fixture, |request| request.spot = true).await
}

pub(super) async fn a_cluster_is_refused_before_any_call(fixture: &Fixture) -> Outcome {
    refused_before_any_call(fixture, |request| request.cluster = true).await
}

pub(super) async fn an_image_is_refused_before_any_call(fixture: &Fixture) -> Outcome {
    refused_before_any_call(fixture, |request| request.image = Some(IMAGE.to_owned())).await
}

pub(super) async fn a_launch_is_refused_before_any_call(fixture: &Fixture) -> Outcome {
    refused_before_any_call(fixture, |_| {}).await
}

async fn refused_before_any_call(fixture: &Fixture, edit: fn(&mut LaunchRequest)) -> Outcome {
    let mut request = LaunchRequest::new(NAME, fixture.offer.clone());
    edit(&mut request);
    let error = refusal(fixture.launch(&request).await)?;
    ensure!(error.kind() == ErrorKind::Unsupported, "the error is {error:?}");
    ensure!(fixture.vendor.calls().is_empty(), "the vendor got {:?}", fixture.vendor.calls());
    Ok(())
}
