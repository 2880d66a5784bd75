//! Properties of every plan, checked on random fleets with fixed seeds.

use super::*;

const SIZES: [u64; 3] = [24, 48, 80];

#[test]
fn no_plan_exceeds_a_quota_books_a_gpu_twice_or_rents_what_no_job_needs() {
    let mut started = 0;
    let mut rented = 0;
    for seed in 0..2000 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let an_offer = |random: &mut fastrand::Rng, gib| {
            offer(&format!("x{gib}"), random.choice([1, 2, 8]).unwrap(), gib)
        };
        let queue =
            Vec::from_iter((0..random.usize(1..5)).map(|_| {
                (gpus(random.u32(1..=3), random.choice(SIZES).unwrap()), random.u64(1..12))
            }));
        let held = Vec::from_iter((0..random.u32(0..4)).map(|_| {
            let gib = random.choice(SIZES).unwrap();
            (
                an_offer(random, gib),
                random.choice([Readiness::Connected, Readiness::Booting]).unwrap(),
            )
        }));
        let vendors = Vec::from_iter(["acme", "bolt"].map(|id| {
            (id, Vec::from_iter(SIZES.map(|gib| (an_offer(random, gib), random.u32(0..4)))))
        }));
        let supplies =
            (0..).zip(&held).map(|(id, (offer, readiness))| machine(id, offer, *readiness, 1));
        let plan = plan_for(Fleet {
            queue: queue.clone(),
            supplies: supplies.collect(),
            vendors: vendors.clone(),
        });

        let need_of = |id: WorkloadId| &queue[id.batch().unwrap().0 as usize - 1].0;
        let mut booked = BTreeSet::new();
        for Start { workload: batch, nodes } in &plan.starts {
            let [Node { worker, gpus: cards }] = &nodes[..] else { panic!("seed {seed}") };
            let (offer, readiness) = &held[worker.machine().unwrap().0 as usize];
            assert!(
                *readiness == Readiness::Connected && offer.covers(need_of(*batch)),
                "seed {seed}"
            );
            assert_eq!(Some(cards.len() as u32), need_of(*batch).gpu.as_ref().map(|it| it.count));
            assert!(
                cards.iter().all(|card| *card < offer.gpus && booked.insert((worker, card))),
                "seed {seed}"
            );
        }
        assert!(
            plan.launches.iter().all(|it| it.offer.covers(need_of(it.workload))),
            "seed {seed}"
        );
        for (id, offers) in &vendors {
            for (offer, quota) in offers {
                let launched = plan
                    .launches
                    .iter()
                    .filter(|it| (it.provider, &it.offer) == (id, offer))
                    .count();
                assert!(launched <= *quota as usize, "seed {seed}");
            }
        }
        for (batch, (_, queued)) in (1..).map(|id| WorkloadId::Batch(BatchId(id))).zip(&queue) {
            let starts = plan.starts.iter().filter(|it| it.workload == batch).count() as u64;
            let launches = plan.launches.iter().filter(|it| it.workload == batch).count() as u64;
            let has_reason = plan.waiting.iter().any(|wait| wait.workload == batch);
            assert!(
                starts + launches <= *queued && (starts == *queued || has_reason),
                "seed {seed}"
            );
        }
        started += plan.starts.len();
        rented += plan.launches.len();
    }
    assert!(started > 1000 && rented > 1000, "{started} {rented}");
}
