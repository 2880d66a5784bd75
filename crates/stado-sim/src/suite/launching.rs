use std::net::Ipv4Addr;

use stado_core::credential::Credential;
use stado_core::descriptor::Boots;
use stado_core::gpu_cloud::{Failure, LaunchRequest, MachineState};
use stado_core::{ErrorKind, Money, Retry, Stock};

use super::bench::{Bench, DELAY, NAME, Outcome, refusal};
use crate::{Fault, Operation, Status};

const IMAGE: &str = "registry.example/team/trainer:1.0";
const USERNAME: &str = "puller";
const PASSWORD: &str = "registry-password-93b1";

pub(super) async fn a_machine_is_launched_read_found_and_released(bench: &Bench) -> Outcome {
    const PRICE: Money = Money::cents(777);
    bench.vendor.set_price(&bench.offer.instance_type, PRICE);
    let request = bench.request().await?;
    let offer = &request.offer;
    ensure!(offer.stock != Stock::SoldOut, "a type in stock is offered as sold out");
    let stale = offer.price_date.is_none() && offer.price.is_some_and(|price| price != PRICE);
    ensure!(!stale, "{:?} is offered as the live price", offer.price);

    let machine = bench.launch(&request).await?.reference;
    let made: Vec<_> =
        bench.vendor.machines().into_iter().map(|m| (m.name, m.offer.instance_type)).collect();
    ensure!(made == [(NAME.into(), offer.instance_type.clone())], "the vendor has {made:?}");
    // Where a launch lasts as long as the boot, that is over by now.
    if bench.vendor.machines().iter().all(|machine| machine.status == Status::Booting) {
        let booting = bench.read(&machine).await?;
        ensure!(booting.state == MachineState::Starting, "while it boots it reads {booting:?}");
    }

    bench.clock.advance(DELAY);
    bench.vendor.set_address(&bench.newest()?, Ipv4Addr::LOCALHOST.into());
    let running = bench.read(&machine).await?;
    ensure!(running.state == MachineState::Running, "once booted it reads {running:?}");
    ensure!(running.name == NAME, "its name reads as `{}`", running.name);
    ensure!(running.ssh.is_some(), "the vendor shows its address, and `ssh` is not set");
    ensure!(running.price.is_none_or(|price| price == PRICE), "its price is {:?}", running.price);
    for seen in [bench.cloud.list().await?, bench.cloud.find(NAME).await?] {
        let ids: Vec<_> = seen.iter().map(|machine| &machine.reference.id).collect();
        ensure!(ids == [&machine.id], "{} is listed or found as {ids:?}", machine.id);
    }
    bench.release(&machine).await
}

pub(super) async fn the_script_arrives_intact(bench: &Bench) -> Outcome {
    const SCRIPT: &str = "#!/bin/bash\necho \"$HOME\" 'a\\b' `id` 100% a+b&c=d żółć\t\n\n";
    let mut request = bench.request().await?;
    request.script = Some(SCRIPT.to_owned());
    bench.launch(&request).await?;
    let sent = bench.vendor.machines().pop().and_then(|machine| machine.script);
    let intact = |sent: &String| match bench.cloud.descriptor().boots {
        Boots::Container => sent.contains(&format!("'{}'", SCRIPT.replace('\'', r"'\''"))),
        _ => sent == SCRIPT,
    };
    ensure!(sent.as_ref().is_some_and(intact), "the vendor got {sent:?}");
    Ok(())
}

pub(super) async fn the_image_and_its_login_arrive(bench: &Bench) -> Outcome {
    let machine = bench.launch(&private_image_request(bench).await?).await?;
    let sent = bench.vendor.machines().pop().and_then(|machine| machine.container);
    let sent = sent.map(|container| (container.image, container.login));
    let expected = (IMAGE.to_owned(), Some((USERNAME.to_owned(), PASSWORD.to_owned())));
    ensure!(sent == Some(expected), "the vendor got {sent:?}");
    bench.release(&machine.reference).await
}

pub(super) async fn a_registry_password_echoed_in_an_error_is_redacted(bench: &Bench) -> Outcome {
    let mut request = private_image_request(bench).await?;
    for kind in [ErrorKind::InvalidConfig, ErrorKind::Unexpected] {
        request.name.push('x');
        bench.vendor.inject(Operation::Launch, [Fault::Refuse(kind)]);
        let error = refusal(bench.launch(&request).await)?;
        ensure!(!format!("{error} {error:?}").contains(PASSWORD), "the error holds the password");
    }
    Ok(())
}

async fn private_image_request(bench: &Bench) -> Outcome<LaunchRequest> {
    let mut request = bench.request().await?;
    let login = Credential::new("the suite").with_field("username", USERNAME);
    request.registry_login = Some(login.with_field("password", PASSWORD));
    request.image = Some(IMAGE.to_owned());
    Ok(request)
}

pub(super) async fn a_stock_out_is_no_capacity(bench: &Bench) -> Outcome {
    let request = bench.request().await?;
    bench.vendor.set_stock(&bench.offer.instance_type, 0);
    ensure!(bench.quote().await?.stock != Stock::Available, "a sold-out type is offered");
    let launched = bench.launch(&request).await;
    // Some vendors take every order, and their machine then tells of the stock-out.
    if launched.as_ref().is_ok_and(|it| it.state == MachineState::Failed(Failure::NoCapacity)) {
        return Ok(());
    }
    let error = refusal(launched)?;
    let refused = error.kind() == ErrorKind::NoCapacity && error.retry() != Retry::OutcomeUnknown;
    ensure!(refused, "the error is {error:?}");
    Ok(())
}

pub(super) async fn a_refusal_keeps_its_kind_and_rents_nothing(bench: &Bench) -> Outcome {
    use ErrorKind::{CredentialRefused, NoCredit, QuotaExceeded, RateLimited};
    let request = bench.request().await?;
    for kind in [QuotaExceeded, NoCredit, CredentialRefused, RateLimited] {
        bench.vendor.inject(Operation::Launch, [Fault::Refuse(kind)]);
        let error = refusal(bench.launch(&request).await)?;
        let refused = error.kind() == kind && error.retry() != Retry::OutcomeUnknown;
        ensure!(refused, "{kind:?} is reported as {error:?}");
    }
    ensure!(bench.vendor.history().is_empty(), "a machine was rented");
    Ok(())
}

pub(super) async fn a_launch_without_an_answer_rents_one_machine_that_is_found(
    bench: &Bench,
) -> Outcome {
    let mut request = bench.request().await?;
    for fault in [Fault::LoseAnswer, Fault::FailAfterEffect, Fault::GarbleAnswer] {
        request.name.push('x');
        bench.vendor.inject(Operation::Launch, [fault.clone()]);
        let error = refusal(bench.launch(&request).await)?;
        ensure!(error.retry() == Retry::OutcomeUnknown, "{fault:?} is reported as {error:?}");
        let (rented, found) = (bench.vendor.machines(), bench.cloud.find(&request.name).await?);
        let counts = (rented.len(), found.len());
        ensure!(counts == (1, 1), "after {fault:?}, (rented, found) is {counts:?}");
        bench.release(&found[0].reference).await?;
    }
    Ok(())
}

pub(super) async fn twins_are_both_found(bench: &Bench) -> Outcome {
    bench.vendor.inject(Operation::Launch, [Fault::Twin]);
    bench.launch(&bench.request().await?).await?;
    let found = bench.cloud.find(NAME).await?;
    ensure!(found.len() == 2, "{} of 2 machines are found", found.len());
    for twin in found {
        bench.release(&twin.reference).await?;
    }
    Ok(())
}

pub(super) async fn a_spot_launch_is_preemptible(bench: &Bench) -> Outcome {
    let mut request = bench.request().await?;
    request.spot = true;
    let machine = bench.launch(&request).await?.reference;
    ensure!(bench.vendor.machines().iter().all(|machine| machine.spot), "it is on demand");
    bench.vendor.preempt(&bench.newest()?);
    let state = bench.cloud.get(&machine).await?.map(|machine| machine.state);
    let alive = matches!(state, Some(MachineState::Starting | MachineState::Running));
    ensure!(!alive, "once preempted it reads {state:?}");
    Ok(())
}

pub(super) async fn a_spot_launch_is_refused_before_any_call(bench: &Bench) -> Outcome {
    let mut request = LaunchRequest::new(NAME, bench.offer.clone());
    request.spot = true;
    refused_before_any_call(bench, &request).await
}

pub(super) async fn a_cluster_is_refused_before_any_call(bench: &Bench) -> Outcome {
    let mut request = LaunchRequest::new(NAME, bench.offer.clone());
    request.cluster = true;
    refused_before_any_call(bench, &request).await
}

pub(super) async fn an_image_is_refused_before_any_call(bench: &Bench) -> Outcome {
    let mut request = LaunchRequest::new(NAME, bench.offer.clone());
    request.image = Some(IMAGE.to_owned());
    refused_before_any_call(bench, &request).await
}

pub(super) async fn a_launch_is_refused_before_any_call(bench: &Bench) -> Outcome {
    refused_before_any_call(bench, &LaunchRequest::new(NAME, bench.offer.clone())).await
}

async fn refused_before_any_call(bench: &Bench, request: &LaunchRequest) -> Outcome {
    let error = refusal(bench.launch(request).await)?;
    ensure!(error.kind() == ErrorKind::Unsupported, "the error is {error:?}");
    ensure!(bench.vendor.calls().is_empty(), "the vendor got {:?}", bench.vendor.calls());
    Ok(())
}
