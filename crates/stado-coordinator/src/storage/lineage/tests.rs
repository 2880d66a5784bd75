//! Tests of the lookup of each job's latest run.

use jiff::Timestamp;
use stado_model::{BatchSpec, BatchState, Changes, Command, Counts, JobSpec};
use stado_store::Deployment;

use super::*;

fn batch(id: u32, range: &str, rerun_of: Option<u32>) -> Batch {
    let job = JobSpec::new(Command::Shell("true".into()));
    Batch {
        id: BatchId(id),
        request_key: id.to_string(),
        spec: Arc::new(BatchSpec { rerun_of: rerun_of.map(BatchId), ..job.into() }),
        range: range.parse().unwrap(),
        submitted_at: Timestamp::UNIX_EPOCH,
        next_index: 0,
        counts: Counts::default(),
        cancelled: true,
        waiting: None,
        state: BatchState::default(),
    }
}

#[tokio::test]
async fn a_rerun_stands_for_its_own_jobs_and_for_those_that_it_left_out() {
    let folder = tempfile::tempdir().unwrap();
    let objects = Objects::in_folder(folder.path().into());
    let store = Store::in_memory().await.unwrap();
    let mut scattered = batch(2, "1-3", Some(1));
    let picks = sweep_rows::store_numbers(&objects, &[11, 13, 14]).await.unwrap();
    Arc::make_mut(&mut scattered.spec).sweep.picks = Some(picks.clone());
    let mut again = batch(4, "2-2", Some(2));
    Arc::make_mut(&mut again.spec).sweep.picks = Some(picks);
    let new_batches = vec![batch(1, "10-14", None), scattered, batch(3, "10-10", Some(1)), again];
    let deployment = Deployment {
        mark: "k7x2".into(),
        namespace: "test".into(),
        secret: String::new(),
        certificate: String::new(),
        certificate_key: String::new(),
    };
    let lease = store.take_lease(&deployment).await.unwrap();
    store.commit(&lease, &Changes { new_batches, ..Changes::default() }).await.unwrap();

    let latest = async |target: &str| {
        let jobs = latest_jobs(&store, &objects, target.parse().unwrap()).await?;
        assert!(jobs.iter().all(|it| it.batch.id == it.job.id.batch && it.attempts.is_empty()));
        let jobs = jobs.iter().map(|it| format!("{}={}", it.origin, it.job.id));
        Result::Ok(Vec::from_iter(jobs).join(" "))
    };
    assert_eq!(latest("b1").await.unwrap(), "10=b1.10 11=b1.11 12=b1.12 13=b1.13 14=b1.14");
    assert_eq!(latest("b2").await.unwrap(), "10=b1.10 11=b2.1 12=b1.12 13=b2.2 14=b2.3");
    assert_eq!(latest("b4").await.unwrap(), "10=b1.10 11=b2.1 12=b1.12 13=b4.2 14=b2.3");
    assert_eq!(latest("b2.3").await.unwrap(), "14=b2.3");
    for unknown in ["b5", "b2.4"] {
        let refusal: ApiError = latest(unknown).await.unwrap_err();
        assert!(refusal.message.contains(unknown) && !refusal.retryable);
    }
}
