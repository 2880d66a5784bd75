//! Tests of the planner: a small fleet goes in, and a description of the plan comes out.

mod properties;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::time::Duration;

use insta::assert_snapshot;
use stado_core::descriptor::Ceiling;
use stado_core::quota::Reservation;
use stado_core::{Accelerator, Arch, GpuNeed, Need, Offer, Size, Stock};
use stado_model::{
    BatchId, BatchSpec, Capacity, Command, Device, MachineId, Node, Placement, WorkerId, WorkloadId,
};

use super::budget::Runway;
use super::market::{Market, QuoteState};
use super::placement::{AllowedUsers, Readiness, Supply};
use super::plan::{Launch, OpenDemand, Plan, Start, Waiting};
use super::planner::{Snapshot, plan};
use super::quota::Quota;
use crate::allocatable::Allocatable;
use crate::providers::Provider;
use crate::reasons::join;

#[derive(Default)]
struct Fleet {
    /// The need and the number of queued jobs of b1, b2 and so on.
    queue: Vec<(Need, u64)>,
    supplies: Vec<Supply<'static>>,
    /// Each vendor's offers, with the quota that is left for each.
    vendors: Vec<(&'static str, Vec<(Offer, u32)>)>,
}

/// The plan for `fleet`, with one line for each action.
fn check(fleet: Fleet) -> String {
    describe(plan_for(fleet))
}

fn plan_for(fleet: Fleet) -> Plan {
    let spec = |need: &Need| {
        BatchSpec::from(stado_model::JobSpec {
            need: need.clone(),
            ..stado_model::JobSpec::new(Command::Argv(vec![]))
        })
    };
    let specs: Vec<_> = fleet.queue.iter().map(|(need, queued)| (spec(need), *queued)).collect();
    let demands = (1..).zip(&specs).map(|(batch, (spec, queued))| OpenDemand {
        workload: BatchId(batch).into(),
        spec,
        nodes_per_unit: 1,
        unplaced: *queued,
        next_unit: Vec::new(),
        priority: 0,
        placement: Placement::Ladder,
        payer: BatchId(batch).into(),
        data_holders: BTreeMap::new(),
        headroom: None,
        life_needed: Duration::from_hours(1),
        vendors: fleet.vendors.iter().map(|(id, _)| *id).collect(),
        excluded: Default::default(),
        has_supply: false,
        reasons: Vec::new(),
    });
    let catalogues: Vec<Vec<Offer>> = (fleet.vendors.iter())
        .map(|(_, offers)| offers.iter().map(|(offer, _)| offer.clone()).collect())
        .collect();
    let state = Provider::default();
    let markets = fleet.vendors.iter().zip(&catalogues).map(|((provider, quota), offers)| Market {
        provider,
        state: &state,
        closed: None,
        is_unresponsive: false,
        arch: Some(Arch::X86_64),
        declared: offers,
        metering: stado_core::Metering::by(Duration::from_secs(1)),
        quotes: specs
            .iter()
            .map(|(spec, _)| (&spec.need, QuoteState::Offers(offers, &[])))
            .collect(),
        quota: Quota::new(Ceiling::Overlay, quota.iter().map(declared).collect()),
        failing_images: BTreeMap::new(),
        launches_allowed: u32::MAX,
    });
    let runway = Runway { first: Duration::ZERO, further: Duration::ZERO };
    plan(Snapshot {
        demands: demands.collect(),
        supplies: fleet.supplies,
        markets: markets.collect(),
        shared_headroom: vec![],
        runway,
    })
}

fn describe(plan: Plan) -> String {
    let mut lines = String::new();
    for Start { workload, nodes } in plan.starts {
        let [Node { worker, gpus }] = &nodes[..] else { panic!("a job has {nodes:?}") };
        let worker = match worker {
            WorkerId::ThisHost | WorkerId::Host(_) => "this host".to_owned(),
            WorkerId::Machine(id) => format!("machine {}", id.0),
        };
        writeln!(lines, "start {workload} on {worker}, GPUs {gpus:?}").unwrap();
    }
    for Launch { workload, provider, offer } in plan.launches {
        writeln!(lines, "rent {} from {provider} for {workload}", offer.instance_type).unwrap();
    }
    for machine in plan.awaited {
        writeln!(lines, "await machine {}", machine.0).unwrap();
    }
    for Waiting { workload, reasons, .. } in plan.waiting {
        writeln!(lines, "{workload} waits: {}", join(reasons)).unwrap();
    }
    lines
}

fn cpus(cpus: u32) -> Need {
    let mut need = Need::default();
    need.cpus = cpus;
    need
}

fn gpus(count: u32, gib: u64) -> Need {
    let mut need = Need::default();
    need.gpu = Some(GpuNeed::new(None, Size::gib(gib), count));
    need
}

fn offer(model: &str, count: u32, gib: u64) -> Offer {
    let accelerator = Accelerator::new(format!("nvidia-{model}"), Size::gib(gib));
    Offer::gpu(format!("{model}x{count}"), count, accelerator)
}

/// An idle host with eight cores, and a GPU for each size in MiB.
fn capacity(cards: &[u64]) -> Capacity {
    let device = |(index, mib): (u32, &u64)| {
        let memory = Size::mib(*mib);
        let name = "NVIDIA L4".to_owned();
        Device { index, name, memory, memory_free: memory, utilization_percent: None }
    };
    let memory = Size::gib(32);
    let disk = Size::gib(500);
    let gpus = (0..).zip(cards).map(device).collect();
    Capacity {
        cpus: 8,
        cpus_busy: 0,
        memory,
        memory_available: memory,
        disk,
        disk_free: disk,
        gpus,
        cuda: None,
        is_leaving: false,
        waiting_for: None,
        is_preempted: false,
        has_login: false,
    }
}

fn host(capacity: &Capacity) -> Supply<'static> {
    Supply {
        worker: Some(WorkerId::ThisHost),
        provider: "local",
        resources: Allocatable::from_capacity(capacity, None),
        readiness: Readiness::Connected,
        owner: None,
        life_left: Duration::MAX,
        spot: false,
        image: None,
        users: AllowedUsers::Anyone,
        payment: None,
    }
}

fn machine(id: u32, offer: &Offer, readiness: Readiness, rented_for: u32) -> Supply<'static> {
    Supply {
        worker: Some(WorkerId::Machine(MachineId(id))),
        provider: "acme",
        resources: Allocatable::from_offer(offer, &gpus(1, 0)),
        readiness,
        owner: Some(BatchId(rented_for).into()),
        ..host(&capacity(&[]))
    }
}

fn running(mut supply: Supply<'static>, need: &Need, gpus: &[u32]) -> Supply<'static> {
    supply.resources.reserve(need, gpus);
    supply
}

fn on_host(capacity: &Capacity, queue: Vec<(Need, u64)>) -> Fleet {
    Fleet { queue, supplies: vec![host(capacity)], ..Fleet::default() }
}

fn declared((offer, left): &(Offer, u32)) -> (&str, Reservation) {
    (offer.quota_key(), Reservation::new(Some(*left), 0))
}

#[test]
fn this_host_comes_before_a_warm_machine_and_a_warm_machine_before_renting() {
    let a10 = offer("a10", 1, 24);
    assert_snapshot!(check(Fleet {
        queue: vec![(gpus(1, 24), 3)],
        supplies: vec![machine(1, &a10, Readiness::Connected, 1), host(&capacity(&[22_888]))],
        vendors: vec![("acme", vec![(a10, 5)])],
    }), @"
    start b1 on this host, GPUs [0]
    start b1 on machine 1, GPUs [0]
    rent a10x1 from acme for b1
    b1 waits: local: no GPU is free; acme: no GPU is free; acme: a machine is booting
    ");
}

#[test]
fn vendors_go_in_order_and_each_ladder_from_the_smallest_card_within_its_quota() {
    let mut sold_out = offer("a6000", 1, 48);
    sold_out.stock = Stock::SoldOut;
    let acme = vec![
        (offer("h100", 1, 80), 1),
        (offer("t4", 1, 16), 9),
        (offer("a10", 1, 24), 2),
        (offer("a100", 1, 40), 0),
        (sold_out, 9),
    ];
    assert_snapshot!(check(Fleet {
        queue: vec![(gpus(1, 24), 1_000_000)],
        vendors: vec![("acme", acme), ("bolt", vec![(offer("l4", 1, 24), 1)])],
        ..Fleet::default()
    }), @"
    rent a10x1 from acme for b1
    rent a10x1 from acme for b1
    rent h100x1 from acme for b1
    rent l4x1 from bolt for b1
    b1 waits: acme: a machine is booting; acme: no nvidia-a10 quota is left; acme: no nvidia-a100 quota is left; acme: a6000x1 is out of stock; acme: no nvidia-h100 quota is left; bolt: a machine is booting; bolt: no nvidia-l4 quota is left
    ");
}

#[test]
fn eight_one_gpu_jobs_share_an_eight_gpu_machine() {
    let eight = offer("h100", 8, 80);
    let queue = vec![(gpus(1, 80), 5), (gpus(1, 40), 3)];
    let vendors = vec![("acme", vec![(eight.clone(), 9)])];
    let fleet = |supplies| Fleet { queue: queue.clone(), supplies, vendors: vendors.clone() };
    assert_snapshot!(check(fleet(vec![])), @"
    rent h100x8 from acme for b1
    b1 waits: acme: a machine is booting
    b2 waits: acme: a machine is booting
    ");
    assert_snapshot!(check(fleet(vec![machine(1, &eight, Readiness::Connected, 1)])), @"
    start b1 on machine 1, GPUs [0]
    start b1 on machine 1, GPUs [1]
    start b1 on machine 1, GPUs [2]
    start b1 on machine 1, GPUs [3]
    start b1 on machine 1, GPUs [4]
    start b2 on machine 1, GPUs [5]
    start b2 on machine 1, GPUs [6]
    start b2 on machine 1, GPUs [7]
    ");
}

#[test]
fn booting_machines_are_supply_and_only_those_that_are_needed_are_awaited() {
    let a10 = offer("a10", 1, 24);
    let fleet = |queued| Fleet {
        queue: vec![(gpus(1, 24), queued)],
        supplies: [1, 2].map(|id| machine(id, &a10, Readiness::Booting, 1)).into(),
        vendors: vec![("acme", vec![(a10.clone(), 9)])],
    };
    assert_snapshot!(check(fleet(1)), @"
    await machine 1
    b1 waits: acme: a machine is booting
    ");
    assert_snapshot!(check(fleet(3)), @"
    rent a10x1 from acme for b1
    await machine 1
    await machine 2
    b1 waits: acme: a machine is booting
    ");
}

#[test]
fn a_job_sized_by_nominal_memory_runs_on_the_card_that_reports_less() {
    let queue = vec![(gpus(1, 49), 1), (gpus(1, 24), 1), (gpus(1, 48), 1)];
    assert_snapshot!(check(on_host(&capacity(&[45_776, 22_888]), queue)), @"
    start b2 on this host, GPUs [1]
    start b3 on this host, GPUs [0]
    ");
}

#[test]
fn a_rented_slice_takes_the_job_that_it_was_sized_for_though_its_driver_holds_an_eighth() {
    let mut capacity = capacity(&[24_576]);
    capacity.gpus[0].memory_free = Size::mib(21_424);
    assert!(
        Allocatable::from_capacity(&capacity, Some(&offer("a40", 1, 24)))
            .take(&gpus(1, 24))
            .is_some()
    );
    assert!(Allocatable::from_capacity(&capacity, None).take(&gpus(1, 24)).is_none());
}

#[test]
fn vram_that_others_use_is_not_offered() {
    let mut capacity = capacity(&[22_888, 22_888]);
    capacity.gpus[0].memory_free = Size::gib(10);
    capacity.gpus[1].memory_free = Size::mib(22_400);
    assert_snapshot!(check(on_host(&capacity, vec![(gpus(1, 24), 2), (gpus(1, 8), 1)])), @"
    start b1 on this host, GPUs [1]
    start b2 on this host, GPUs [0]
    b1 waits: local: no GPU is free
    ");
}

#[test]
fn a_full_disk_takes_no_job_and_a_job_reserves_the_disk_that_it_names() {
    let free = |disk_free| Capacity { disk_free, ..capacity(&[]) };
    assert_snapshot!(check(on_host(&free(Size::mib(900)), vec![(cpus(1), 1)])), @"b1 waits: local: no disk is free");
    let mut need = cpus(1);
    need.disk = Size::gib(40);
    assert_snapshot!(check(on_host(&free(Size::gib(100)), vec![(need, 3)])), @"
    start b1 on this host, GPUs []
    start b1 on this host, GPUs []
    b1 waits: local: no disk is free
    ");
}

#[test]
fn load_lowers_capacity_but_never_blocks_a_first_job() {
    let busy = |cpus_busy| Capacity { cpus_busy, ..capacity(&[]) };
    assert_snapshot!(check(on_host(&busy(6), vec![(cpus(1), 9)])), @"
    start b1 on this host, GPUs []
    start b1 on this host, GPUs []
    b1 waits: local: no CPU is free
    ");
    let overloaded = Capacity { memory_available: Size::mib(10), ..busy(8) };
    assert_snapshot!(check(on_host(&overloaded, vec![(cpus(4), 9)])), @"
    start b1 on this host, GPUs []
    b1 waits: local: no CPU is free
    ");
}

#[test]
fn later_small_jobs_do_not_starve_a_large_one_on_this_host() {
    assert_snapshot!(check(Fleet {
        queue: vec![(cpus(8), 1), (cpus(1), 1000)],
        supplies: vec![running(host(&capacity(&[])), &cpus(1), &[])],
        ..Fleet::default()
    }), @"
    b1 waits: local: no CPU is free
    b2 waits: local: no CPU is free
    ");
}

#[test]
fn later_small_jobs_do_not_starve_a_large_one_on_the_machine_that_was_rented_for_them() {
    let idle = || machine(1, &offer("h100", 2, 80), Readiness::Connected, 2);
    let queue = vec![(gpus(2, 80), 1), (gpus(1, 80), 1000)];
    let fleet = |one| Fleet { queue: queue.clone(), supplies: vec![one], ..Fleet::default() };
    assert_snapshot!(check(fleet(running(idle(), &gpus(1, 80), &[0]))), @"
    b1 waits: acme: no GPU is free
    b2 waits: acme: no GPU is free
    ");
    assert_snapshot!(check(fleet(idle())), @"
    start b1 on machine 1, GPUs [0, 1]
    b2 waits: acme: no GPU is free
    ");
}

#[test]
fn an_older_small_job_does_not_take_the_machine_that_was_rented_for_a_large_one() {
    assert_snapshot!(check(Fleet {
        queue: vec![(gpus(1, 24), 1), (gpus(1, 80), 1)],
        supplies: vec![machine(1, &offer("h100", 1, 80), Readiness::Connected, 2)],
        vendors: vec![("acme", vec![(offer("a10", 1, 24), 1)])],
    }), @"
    start b2 on machine 1, GPUs [0]
    rent a10x1 from acme for b1
    b1 waits: acme: no GPU is free; acme: a machine is booting
    ");
}

#[test]
fn a_rented_machine_takes_no_job_that_it_does_not_suit() {
    let warm = |id| machine(id, &offer("a10", 1, 24), Readiness::Connected, 1);
    let old = Supply { life_left: Duration::from_mins(59), ..warm(1) };
    assert_snapshot!(check(Fleet {
        queue: vec![(cpus(1), 1), (gpus(1, 24), 3)],
        supplies: vec![old, Supply { spot: true, ..warm(2) }, warm(3)],
        ..Fleet::default()
    }), @"
    start b2 on machine 3, GPUs [0]
    b2 waits: acme: no GPU is free
    ");
}
