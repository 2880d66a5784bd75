//! Every case runs on SQLite and on PostgreSQL.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stado_core::gpu_cloud::{MachineRef, SshAddress};
use stado_model::*;
use stado_store::{Changes, Deployment, Lease, LeaseHolder, Store, StoreError};

macro_rules! on_both_databases {
    ($($case:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $case() {
                let folder = tempfile::tempdir().unwrap();
                let url = format!("sqlite://{}/stado.db?mode=rwc", folder.path().display());
                super::$case(&url).await;
            }
        )*}
        mod postgres {$(
            #[tokio::test]
            #[ignore = "needs a PostgreSQL server, named by STADO_TEST_POSTGRES"]
            async fn $case() {
                super::$case(&super::fresh_postgres(stringify!($case)).await).await;
            }
        )*}
    };
}

on_both_databases!(
    what_is_committed_is_there_after_reopening,
    finished_work_is_not_loaded_but_can_be_read,
    any_number_of_rows_is_written_and_an_unstarted_attempt_is_deleted,
    a_former_leader_writes_nothing,
    nothing_is_written_once_a_later_release_has_migrated,
    a_lease_passes_only_once_it_has_expired_or_its_process_has_ended,
    old_unfinished_batches_stay_in_the_recent_list,
    machines_are_found_by_their_batch_and_by_the_end_of_their_bill,
);

async fn fresh_postgres(name: &str) -> String {
    use sqlx::{AssertSqlSafe, Connection, PgConnection};
    let server = std::env::var("STADO_TEST_POSTGRES").expect("STADO_TEST_POSTGRES is not set");
    let mut admin = PgConnection::connect(&format!("{server}/postgres")).await.unwrap();
    for sql in [format!("DROP DATABASE IF EXISTS {name}"), format!("CREATE DATABASE {name}")] {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut admin).await.unwrap();
    }
    format!("{server}/{name}")
}

fn deployment(mark: &str) -> Deployment {
    Deployment {
        mark: mark.into(),
        namespace: "n".into(),
        secret: "s".into(),
        certificate: "c".into(),
        certificate_key: "k".into(),
    }
}

fn now() -> Timestamp {
    Timestamp::from_second(1_800_000_000).unwrap()
}

fn batch(id: u32, next_index: u32, counts: Counts) -> Batch {
    Batch {
        id: BatchId(id),
        request_key: format!("key-{id}"),
        spec: Arc::new(JobSpec::new(Command::Shell("echo 'ü' $1".into())).into()),
        range: "1-1000000".parse().unwrap(),
        submitted_at: now(),
        next_index,
        counts,
        cancelled: false,
        waiting: None,
        state: BatchState { is_paused: true, ..BatchState::default() },
    }
}

fn job(id: &str, state: JobState) -> Job {
    let failure_counts = FailureCounts { failures: 1, losses: 2 };
    Job {
        id: id.parse().unwrap(),
        state,
        attempts: 1,
        failure_counts,
        exit_code: None,
        reason: None,
    }
}

fn attempt(id: &str) -> Attempt {
    let worker = WorkerId::Machine(MachineId(1));
    Attempt { gpus: vec![3], share: 0.125, ..Attempt::new(id.parse().unwrap(), worker, now()) }
}

fn machine(id: u32, phase: Phase) -> MachineRecord {
    MachineRecord {
        phase,
        reference: Some(MachineRef::new(format!("i-{id}")).with_note("disk", "d-1")),
        ..MachineRecord::new(MachineId(id), format!("m{id}"), "acme", "account", now())
    }
}

async fn what_is_committed_is_there_after_reopening(url: &str) {
    let store = Store::connect(url, 2).await.unwrap();
    let lease = store.take_lease(&deployment("k7x2")).await.unwrap();
    let changes = Changes {
        new_batches: vec![batch(1, 2, Counts { queued: 999_998, running: 1, ..Counts::default() })],
        jobs: vec![job("b1.1", JobState::Running), job("b1.900", JobState::Cancelled)],
        attempts: vec![attempt("b1.1.1")],
        machines: vec![machine(1, Phase::Ready)],
        providers: vec![ProviderRecord { id: "acme".into(), ..ProviderRecord::default() }],
        hosts: vec![HostRecord {
            id: HostId(1),
            name: "rack".into(),
            address: SshAddress::new("rack.example", 22, "me"),
            owner_only: true,
            draining: true,
            removed: false,
            connected: false,
            capacity: None,
            status_note: None,
        }],
        ..Changes::default()
    };
    store.commit(&lease, &changes).await.unwrap();
    store.commit(&lease, &changes).await.unwrap();

    let live = Store::connect(url, 2).await.unwrap().live().await.unwrap();
    assert_eq!((live.last_batch, live.last_machine), (1, 1));
    assert_eq!((live.batches, live.jobs), (changes.new_batches, changes.jobs));
    assert_eq!((live.attempts, live.machines), (changes.attempts, changes.machines));
    assert_eq!((live.providers, live.hosts), (changes.providers, changes.hosts));
}

async fn finished_work_is_not_loaded_but_can_be_read(url: &str) {
    let store = Store::connect(url, 2).await.unwrap();
    let lease = store.take_lease(&deployment("k7x2")).await.unwrap();
    let counts = Counts { failed: 1, cancelled: 999_999, ..Counts::default() };
    let ended = Batch { cancelled: true, ..batch(1, 2, counts) };
    let failed = Job { exit_code: Some(-1), ..job("b1.1", JobState::Failed) };
    let changes = Changes {
        new_batches: vec![batch(1, 1, Counts { queued: 1_000_000, ..Counts::default() })],
        batches: vec![ended.clone()],
        jobs: vec![Job { reason: Some("a\0b".into()), ..failed.clone() }],
        attempts: vec![Attempt { ended_at: Some(now()), ..attempt("b1.1.1") }],
        machines: vec![machine(4, Phase::Released)],
        ..Changes::default()
    };
    store.commit(&lease, &changes).await.unwrap();
    store.commit(&lease, &changes).await.unwrap();

    let live = store.live().await.unwrap();
    assert!(live.batches.is_empty() && live.jobs.is_empty());
    assert!(live.attempts.is_empty() && live.machines.is_empty());
    assert_eq!(live.last_machine, 4);
    assert_eq!(store.counts().await.unwrap(), counts);
    assert_eq!(store.batch_of_request("key-1").await.unwrap().as_ref(), Some(&ended));
    assert_eq!(store.batch(BatchId(2)).await.unwrap(), None);
    assert_eq!(store.machines_named("i-4").await.unwrap(), changes.machines);
    let expected = [
        (Job { reason: Some("ab".into()), ..failed }, changes.attempts),
        (
            Job {
                attempts: 0,
                failure_counts: FailureCounts::default(),
                ..job("b1.2", JobState::Cancelled)
            },
            Vec::new(),
        ),
    ];
    assert_eq!(store.jobs(&ended, 1..=2).await.unwrap(), expected);
}

async fn any_number_of_rows_is_written_and_an_unstarted_attempt_is_deleted(url: &str) {
    let store = Store::connect(url, 2).await.unwrap();
    let lease = store.take_lease(&deployment("k7x2")).await.unwrap();
    let counts = Counts { queued: 5, running: 39, ..Counts::default() };
    let jobs = |state| Vec::from_iter((1..=39).map(|index| job(&format!("b1.{index}"), state)));
    let attempts = Vec::from_iter((1..=39).map(|index| attempt(&format!("b1.{index}.1"))));
    let first = Changes {
        new_batches: vec![batch(1, 40, counts)],
        jobs: jobs(JobState::Queued),
        attempts: attempts.clone(),
        ..Changes::default()
    };
    let second = Changes {
        jobs: [jobs(JobState::Failed), jobs(JobState::Running)].concat(),
        unstarted: vec![attempts[0].id, attempts[1].id],
        attempts: vec![Attempt { worker: WorkerId::ThisHost, ..attempts[1].clone() }],
        ..Changes::default()
    };
    store.commit(&lease, &first).await.unwrap();
    store.commit(&lease, &second).await.unwrap();

    assert_eq!(store.live().await.unwrap().jobs, jobs(JobState::Running));
    assert_eq!(store.counts().await.unwrap(), counts);
    let mut left = store.attempts_on(MachineId(1)).await.unwrap();
    left.sort_by_key(|attempt| attempt.id);
    assert_eq!(left, attempts[2..]);
}

async fn a_former_leader_writes_nothing(url: &str) {
    let store = Store::connect(url, 2).await.unwrap();
    assert!(store.deployment().await.unwrap().is_none());
    let first = store.take_lease(&deployment("k7x2")).await.unwrap();
    let second = store.take_lease(&deployment("zzzz")).await.unwrap();
    assert_eq!(second.deployment.mark, "k7x2");

    let changes = Changes { machines: vec![machine(1, Phase::Intended)], ..Changes::default() };
    assert!(matches!(store.commit(&first, &changes).await, Err(StoreError::LeaseLost)));
    assert_eq!(store.open_machines().await.unwrap(), []);
    store.commit(&second, &changes).await.unwrap();
    assert_eq!(store.open_machines().await.unwrap(), changes.machines);
}

async fn nothing_is_written_once_a_later_release_has_migrated(url: &str) {
    use sqlx::{AnyConnection, Connection};
    let store = Store::connect(url, 2).await.unwrap();
    let lease = store.take_lease(&deployment("k7x2")).await.unwrap();
    let mut later = AnyConnection::connect(url).await.unwrap();
    sqlx::raw_sql("INSERT INTO migrations VALUES (99)").execute(&mut later).await.unwrap();

    let changes = Changes { machines: vec![machine(1, Phase::Intended)], ..Changes::default() };
    for refusal in [
        Store::connect(url, 2).await.err(),
        store.take_lease(&deployment("k7x2")).await.err(),
        store.commit(&lease, &changes).await.err(),
    ] {
        assert!(matches!(refusal, Some(StoreError::TooNew(99))), "{refusal:?}");
    }
    let epoch = sqlx::query_scalar::<_, i64>("SELECT epoch FROM deployment");
    assert_eq!(epoch.fetch_one(&mut later).await.unwrap(), 1);
    assert_eq!(store.open_machines().await.unwrap(), []);
}

async fn a_lease_passes_only_once_it_has_expired_or_its_process_has_ended(url: &str) {
    let store = Store::connect(url, 4).await.unwrap();
    let holder = |term: &str| LeaseHolder { term: term.into(), ..LeaseHolder::default() };
    let claim = async |term, ended| {
        store.claim_lease(&deployment("k7x2"), &holder(term), ended).await.unwrap()
    };
    let race = futures_util::future::join_all(["a", "b", "c", "d"].map(|term| claim(term, "")));
    let [first] = &Vec::from_iter(race.await.into_iter().flatten())[..] else {
        panic!("exactly one claim must win")
    };
    store.renew_lease(first, &holder("a"), Lease::LENGTH).await.unwrap();
    assert!(claim("e", "another").await.is_none());
    let restarted = claim("f", "a").await.unwrap();
    let late = store.renew_lease(first, &holder("a"), Lease::LENGTH).await;
    assert!(matches!(late, Err(StoreError::LeaseLost)));
    assert_eq!(store.leader().await.unwrap(), Some(holder("f")));

    store.renew_lease(&restarted, &holder("f"), Duration::ZERO).await.unwrap();
    assert!(store.renew_lease(&restarted, &holder("f"), Lease::LENGTH).await.is_err());
    assert!(store.leader().await.unwrap().is_none() && claim("g", "").await.is_some());
}

async fn old_unfinished_batches_stay_in_the_recent_list(url: &str) {
    let store = Store::connect(url, 2).await.unwrap();
    let lease = store.take_lease(&deployment("k7x2")).await.unwrap();
    let counts = |id| Counts { queued: u64::from(id == 1 || id == 5), ..Counts::default() };
    let new_batches = (1..=5).map(|id| batch(id, 1, counts(id))).collect();
    store.commit(&lease, &Changes { new_batches, ..Changes::default() }).await.unwrap();
    let recent = store.recent_batches(2).await.unwrap();
    assert_eq!(recent.iter().map(|batch| batch.id.0).collect::<Vec<_>>(), [5, 4, 1]);
}

async fn machines_are_found_by_their_batch_and_by_the_end_of_their_bill(url: &str) {
    let store = Store::connect(url, 2).await.unwrap();
    let lease = store.take_lease(&deployment("k7x2")).await.unwrap();
    let hour = Duration::from_hours(1);
    let meter = Meter::new(stado_core::Metering::by(hour), now());
    let metered = |id, batch, released_at| MachineRecord {
        meter: Some(Meter { rented_for: Some(BatchId(batch).into()), ..meter.clone() }),
        released_at,
        ..machine(id, Phase::Ready)
    };
    let machines =
        vec![metered(1, 7, Some(now())), metered(2, 7, None), machine(3, Phase::Released)];
    let changes = Changes { machines, attempts: vec![attempt("b1.1.1")], ..Changes::default() };
    store.commit(&lease, &changes).await.unwrap();

    let ids = |machines: Vec<MachineRecord>| {
        std::collections::BTreeSet::from_iter(machines.iter().map(|machine| machine.id.0))
    };
    assert_eq!(ids(store.machines_of(BatchId(7)).await.unwrap()), [1, 2].into());
    assert_eq!(ids(store.machines_of(BatchId(1)).await.unwrap()), [1].into());
    assert_eq!(ids(store.machines_billed_after(now() + hour / 2).await.unwrap()), [1, 2].into());
    assert_eq!(ids(store.machines_billed_after(now() + hour).await.unwrap()), [2].into());
    assert_eq!(store.attempts_on(MachineId(1)).await.unwrap(), changes.attempts);
}
