//! Core's `rent` and `release_confirmed`, against the simulated vendor.

use std::sync::Mutex;
use std::time::Duration;

use jiff::Timestamp;
use stado_core::gpu_cloud::{self, LaunchRequest, MachineRef, Patience, RentError, Rented};
use stado_core::{ErrorKind, GpuCloud, Money, Need, Retry, Size};
use stado_sim::{Clock, Fault, Operation, Order, SimProvider, Status, Vendor};

/// A clock that advances a second on each read, so that delays are counted in calls.
#[derive(Default)]
struct Ticking(Mutex<Timestamp>);

impl Clock for Ticking {
    fn now(&self) -> Timestamp {
        let mut now = self.0.lock().unwrap();
        *now += Duration::from_secs(1);
        *now
    }
}

const SEVERAL_CALLS: Duration = Duration::from_secs(6);

fn acme() -> (Vendor, SimProvider) {
    crate::acme(Ticking::default())
}

/// Timeouts that a test does not reach.
fn long_timeouts() -> Patience {
    let mut patience = Patience::default();
    patience.poll = Duration::from_millis(1);
    patience
}

/// Timeouts that a test is meant to reach.
fn short_timeouts() -> Patience {
    let mut patience = long_timeouts();
    patience.grace = Duration::from_millis(20);
    patience.deadline = Duration::from_millis(20);
    patience
}

async fn rent(clouds: &[&dyn GpuCloud], patience: Patience) -> Result<Rented, RentError> {
    let mut serial = 0;
    gpu_cloud::rent(clouds, &Need::vram(Size::gib(24)), patience, |offer| {
        serial += 1;
        LaunchRequest::new(format!("{}-{serial}", offer.instance_type), offer.clone())
    })
    .await
}

fn launches(vendor: &Vendor) -> Vec<String> {
    let calls = vendor.calls().into_iter();
    calls.filter(|call| call.operation == Operation::Launch).map(|call| call.subject).collect()
}

fn ids(vendor: &Vendor) -> Vec<String> {
    vendor.machines().into_iter().map(|machine| machine.id).collect()
}

#[tokio::test]
async fn a_sold_out_rung_is_skipped_and_a_refused_one_leads_to_the_next() {
    let (vendor, cloud) = acme();
    vendor.set_stock("a10", 0);
    vendor.inject(Operation::Launch, [Fault::Refuse(ErrorKind::NoCapacity)]);
    let rented = rent(&[&cloud], long_timeouts()).await.unwrap();
    assert_eq!(launches(&vendor), ["l40-1", "h100-2"]);
    assert_eq!(ids(&vendor), [rented.machine.reference.id]);
}

#[tokio::test]
async fn an_unreachable_vendor_is_skipped() {
    let ((first, first_cloud), (second, second_cloud)) = (acme(), acme());
    first.inject_until_lifted(Operation::ALL, Fault::Unreachable);
    let rented = rent(&[&first_cloud, &second_cloud], long_timeouts()).await.unwrap();
    assert_eq!((rented.cloud, launches(&second)), (1, vec!["a10-1".to_owned()]));
}

#[tokio::test]
async fn a_bad_key_or_no_credit_skips_the_vendors_other_offers() {
    for kind in [ErrorKind::CredentialRefused, ErrorKind::NoCredit] {
        let ((first, first_cloud), (_, second_cloud)) = (acme(), acme());
        first.inject(Operation::Launch, [Fault::Refuse(kind)]);
        let rented = rent(&[&first_cloud, &second_cloud], long_timeouts()).await.unwrap();
        assert_eq!((rented.cloud, launches(&first)), (1, vec!["a10-1".to_owned()]));
    }
}

#[tokio::test]
async fn when_every_rung_is_refused_the_error_has_each_refusal() {
    let (vendor, cloud) = acme();
    vendor.inject_until_lifted(&[Operation::Launch], Fault::Refuse(ErrorKind::NoCapacity));
    let error = rent(&[&cloud], long_timeouts()).await.unwrap_err();
    assert!(matches!(&error, RentError::NoMachine(refusals) if refusals.len() == 3), "{error}");
}

#[tokio::test]
async fn a_launch_whose_answer_is_lost_is_adopted_once_reads_catch_up() {
    let (vendor, cloud) = acme();
    vendor.set_read_lag(SEVERAL_CALLS);
    vendor.inject(Operation::Launch, [Fault::LoseAnswer]);
    vendor.inject(Operation::List, [Fault::Unreachable]);
    let rented = rent(&[&cloud], long_timeouts()).await.unwrap();
    assert_eq!(launches(&vendor), ["a10-1"]);
    assert_eq!(ids(&vendor), [rented.machine.reference.id]);
}

#[tokio::test]
async fn a_duplicate_machine_is_released() {
    let (vendor, cloud) = acme();
    vendor.inject(Operation::Launch, [Fault::Twin, Fault::LoseAnswer]);
    let rented = rent(&[&cloud], long_timeouts()).await.unwrap();
    assert_eq!(vendor.history().len(), 2);
    assert_eq!(ids(&vendor), [rented.machine.reference.id]);
}

#[tokio::test]
async fn an_outcome_that_stays_unknown_rents_nothing_elsewhere() {
    let ((first, first_cloud), (second, second_cloud)) = (acme(), acme());
    first.inject(Operation::Launch, [Fault::LoseAnswer]);
    first.inject_until_lifted(&[Operation::List], Fault::Unreachable);
    let error = rent(&[&first_cloud, &second_cloud], short_timeouts()).await.unwrap_err();
    assert!(matches!(&error, RentError::Unsettled { name, .. } if name == "a10-1"), "{error}");
    assert_eq!((launches(&first).len(), second.calls()), (1, vec![]));
}

#[tokio::test]
async fn a_launch_of_several_steps_continues_after_a_lost_answer() {
    let (vendor, cloud) = acme();
    vendor.set_separate_disks(Money::cents(1));
    vendor.inject(Operation::Resume, [Fault::LoseAnswer]);
    let rented = rent(&[&cloud], long_timeouts()).await.unwrap();
    assert_eq!(ids(&vendor), [rented.machine.reference.id]);
    assert_eq!(vendor.machines()[0].status, Status::Running);
}

#[tokio::test]
async fn a_launch_that_fails_midway_leaves_no_disk_and_tries_the_next_rung() {
    let (vendor, cloud) = acme();
    vendor.set_separate_disks(Money::cents(1));
    vendor.inject(Operation::Resume, [Fault::Refuse(ErrorKind::NoCapacity)]);
    let rented = rent(&[&cloud], long_timeouts()).await.unwrap();
    assert_eq!(launches(&vendor), ["a10-1", "l40-2"]);
    assert_eq!(ids(&vendor), [rented.machine.reference.id]);
}

#[tokio::test]
async fn a_disk_left_by_a_lost_first_step_is_released_and_not_taken_for_a_machine() {
    let (vendor, cloud) = acme();
    vendor.set_separate_disks(Money::cents(1));
    vendor.inject(Operation::Launch, [Fault::LoseAnswer]);
    let error = rent(&[&cloud], long_timeouts()).await.unwrap_err();
    assert!(matches!(error, RentError::NoMachine(_)), "{error}");
    assert_eq!(vendor.machines(), []);
}

#[tokio::test]
async fn a_lost_launch_that_finds_no_stock_is_released_and_tries_the_next_rung() {
    let (vendor, cloud) = acme();
    vendor.inject(Operation::Launch, [Fault::LateStockOut, Fault::LoseAnswer]);
    let rented = rent(&[&cloud], long_timeouts()).await.unwrap();
    assert_eq!(launches(&vendor), ["a10-1", "l40-2"]);
    assert_eq!(ids(&vendor), [rented.machine.reference.id]);
}

async fn launched(vendor: &Vendor) -> MachineRef {
    let api = vendor.api("secret");
    let id = api.launch(Order::new("worker", "a10")).await.unwrap().id;
    MachineRef::new(api.resume(&id).await.unwrap().id)
}

#[tokio::test]
async fn a_release_outlasts_lagging_reads_failed_calls_and_the_disk() {
    let (vendor, cloud) = acme();
    vendor.set_separate_disks(Money::cents(1));
    vendor.set_read_lag(2 * SEVERAL_CALLS);
    vendor.set_release_delay(SEVERAL_CALLS);
    vendor.inject(Operation::Release, [Fault::Unreachable]);
    let machine = launched(&vendor).await;
    gpu_cloud::release_confirmed(&cloud, &machine, long_timeouts()).await.unwrap();
    assert_eq!(vendor.machines(), []);
}

#[tokio::test]
async fn a_release_that_is_never_confirmed_is_an_unknown_outcome() {
    let (vendor, cloud) = acme();
    vendor.set_release_delay(Duration::MAX);
    let machine = launched(&vendor).await;
    let error = gpu_cloud::release_confirmed(&cloud, &machine, short_timeouts()).await.unwrap_err();
    assert_eq!(error.retry(), Retry::OutcomeUnknown);
}
