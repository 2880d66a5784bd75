//! Tests of the simulated vendor itself.

use std::time::Duration;

use stado_core::gpu_cloud::{Failure, MachineRef, MachineState};
use stado_core::{ErrorKind, GpuCloud, Money, Stock};
use stado_sim::{Api, Clock, Event, Fault, Gate, Operation, Order, Rejection};
use stado_sim::{Status, Vendor, VirtualClock};

use crate::{ACME, acme};

const MINUTE: Duration = Duration::from_mins(1);

fn setup() -> (Vendor, Api, VirtualClock) {
    let clock = VirtualClock::default();
    let (vendor, _) = acme(clock.clone());
    let api = vendor.api("secret");
    (vendor, api, clock)
}

async fn launch(api: &Api, name: &str) -> String {
    api.launch(Order::new(name, "a10")).await.unwrap().id
}

fn events(vendor: &Vendor) -> Vec<String> {
    let describe = |event| match event {
        Event::PoweredOn(machine) => format!("on {}", machine.name),
        Event::PoweredOff(machine) => format!("off {}", machine.name),
    };
    vendor.drain_events().into_iter().map(describe).collect()
}

#[tokio::test]
async fn machines_power_on_in_the_order_of_their_boot_times() {
    let (vendor, api, clock) = setup();
    vendor.set_boot_delay(3 * MINUTE);
    launch(&api, "slow").await;
    let never = launch(&api, "released while booting").await;
    api.release(&never).await.unwrap();
    vendor.set_boot_delay(MINUTE);
    launch(&api, "quick").await;
    assert_eq!(vendor.next_change(), Some(clock.now() + MINUTE));
    assert!(events(&vendor).is_empty());

    clock.advance(5 * MINUTE);
    assert_eq!(events(&vendor), ["on quick", "on slow"]);
    assert_eq!(vendor.next_change(), None);
}

#[tokio::test]
async fn the_bill_runs_from_launch_to_the_end_of_the_release_in_whole_increments() {
    let (vendor, api, clock) = setup();
    vendor.set_release_delay(MINUTE);
    vendor.set_billing_increment(10 * MINUTE);
    vendor.plant("ours", "not ours to pay", &ACME.offers[1]);
    let id = launch(&api, "worker").await;
    vendor.set_price("a10", Money::cents(9999));
    clock.advance(10 * MINUTE);
    assert_eq!(vendor.bill(), Money::cents(10));
    api.release(&id).await.unwrap();
    clock.advance(60 * MINUTE);
    assert_eq!(vendor.bill(), Money::cents(20));
}

#[tokio::test]
async fn a_separate_disk_outlives_its_machine_and_bills_until_it_is_deleted() {
    let (vendor, api, clock) = setup();
    vendor.set_separate_disks(Money::cents(5));
    let id = launch(&api, "worker").await;
    api.resume(&id).await.unwrap();
    api.release(&id).await.unwrap();
    clock.advance(60 * MINUTE);
    assert_eq!(api.list().await.unwrap()[0].status, Status::Ended);

    api.release(&id).await.unwrap();
    clock.advance(60 * MINUTE);
    assert_eq!((vendor.machines(), vendor.bill()), (vec![], Money::cents(5)));
}

#[tokio::test]
async fn stock_returns_when_a_machine_ends() {
    let (vendor, api, _) = setup();
    vendor.set_stock("a10", 1);
    let id = launch(&api, "first").await;
    assert_eq!(api.offers().await.unwrap()[0].stock, Stock::SoldOut);
    let second = api.launch(Order::new("second", "a10")).await;
    assert!(matches!(second, Err(Rejection::Refused(ErrorKind::NoCapacity, _))));
    api.release(&id).await.unwrap();
    assert_eq!(api.offers().await.unwrap()[0].stock, Stock::Available);
}

#[tokio::test]
async fn keys_see_the_machines_of_their_own_account() {
    let (vendor, api, _) = setup();
    vendor.add_key("colleague", "ours");
    vendor.add_key("stranger", "theirs");
    let id = launch(&api, "worker").await;
    assert_eq!(vendor.api("stranger").release(&id).await, Ok(None));
    assert_eq!(vendor.api("colleague").get(&id).await.unwrap().unwrap().status, Status::Running);
}

#[tokio::test]
async fn reads_and_releases_lag_behind_a_launch() {
    let (vendor, api, clock) = setup();
    vendor.set_read_lag(MINUTE);
    let id = launch(&api, "worker").await;
    assert_eq!(api.list().await, Ok(vec![]));
    assert_eq!((api.get(&id).await, api.release(&id).await), (Ok(None), Ok(None)));
    assert_eq!(events(&vendor), ["on worker"]);
    clock.advance(MINUTE);
    assert_eq!(api.list().await, Ok(vendor.machines()));
}

#[tokio::test]
async fn a_phantom_never_exists() {
    let (vendor, api, clock) = setup();
    vendor.inject(Operation::Launch, [Fault::Phantom]);
    let phantom = launch(&api, "phantom").await;
    assert_ne!(launch(&api, "real").await, phantom);
    clock.advance(MINUTE);
    assert_eq!(api.get(&phantom).await, Ok(None));
    assert_eq!(events(&vendor), ["on real"]);
}

#[tokio::test]
async fn a_late_stock_out_fails_without_powering_on_or_billing() {
    let clock = VirtualClock::default();
    let (vendor, provider) = acme(clock.clone());
    vendor.inject(Operation::Launch, [Fault::LateStockOut]);
    let id = launch(&vendor.api("secret"), "worker").await;
    clock.advance(MINUTE);
    let machine = provider.get(&MachineRef::new(id)).await.unwrap().unwrap();
    assert_eq!(machine.state, MachineState::Failed(Failure::NoCapacity));
    assert_eq!((vendor.drain_events(), vendor.bill()), (vec![], Money::ZERO));
}

#[tokio::test]
async fn of_the_interrupted_machines_only_a_stopped_one_keeps_billing() {
    let (vendor, api, clock) = setup();
    vendor.lose(&launch(&api, "lost").await);
    vendor.stop(&launch(&api, "stopped").await);
    vendor.preempt(&launch(&api, "preempted").await);
    clock.advance(MINUTE);
    let shown: Vec<_> = api.list().await.unwrap().into_iter().map(|m| m.status).collect();
    assert_eq!(shown, [Status::Stopped, Status::Preempted]);
    assert_eq!(vendor.bill(), Money::cents(1));
    assert_eq!(events(&vendor).iter().filter(|event| event.starts_with("off")).count(), 3);
}

#[tokio::test]
async fn a_held_answer_comes_after_its_effect_and_blocks_no_other_call() {
    let (vendor, api, _) = setup();
    let gate = Gate::default();
    vendor.inject(Operation::Launch, [Fault::HoldAnswer(gate.clone())]);
    let caller = api.clone();
    let held = tokio::spawn(async move { launch(&caller, "worker").await });
    gate.reached().await;
    let listed = api.list().await.unwrap();
    assert!(!held.is_finished());
    gate.open();
    assert_eq!(held.await.unwrap(), listed[0].id);
}

#[tokio::test]
async fn a_scripted_fault_fires_once_and_an_outage_lasts_until_it_is_lifted() {
    let (vendor, api, _) = setup();
    vendor.inject(Operation::List, []);
    vendor.inject(Operation::List, [Fault::LoseAnswer]);
    let answers = [api.list().await, api.list().await, api.list().await];
    assert_eq!(answers, [Ok(vec![]), Err(Rejection::Lost), Ok(vec![])]);

    vendor.inject_until_lifted(Operation::ALL, Fault::Unreachable);
    assert_eq!(api.list().await, Err(Rejection::Unreachable));
    assert_eq!(api.launch(Order::new("worker", "a10")).await, Err(Rejection::Unreachable));
    vendor.lift_faults();
    assert_eq!(api.list().await, Ok(vec![]));
    assert_eq!(vendor.call_count(Operation::List), 5);
}

#[tokio::test]
async fn a_halted_machine_bills_only_its_disk_until_it_is_started() {
    let (vendor, api, clock) = setup();
    vendor.set_halted_price(Money::cents(6));
    vendor.set_stock("a10", 1);
    let id = launch(&api, "halted").await;
    clock.advance(10 * MINUTE);
    vendor.halt(&id);
    clock.advance(100 * MINUTE);
    assert_eq!(vendor.bill(), Money::cents(10 + 10));

    let other = launch(&api, "took its place").await;
    assert!(matches!(api.start(&id).await, Err(Rejection::Refused(ErrorKind::NoCapacity, _))));
    vendor.lose(&other);
    assert_eq!(api.start(&id).await.unwrap().restarts, 1);
    clock.advance(10 * MINUTE);
    vendor.add_traffic(&id, Money::cents(3));
    assert_eq!(vendor.bill(), Money::cents(10 + 10 + 10 + 3));
}
