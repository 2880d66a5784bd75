//! GPUs, as `nvidia-smi` tells of them. A static agent cannot load the driver's library.

mod allotment;
mod layout;
mod listing;
mod probe;
mod readiness;
mod smi;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use stado_core::CudaVersion;
use stado_model::{Capacity, Device, Enrolment};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::timeout;

use self::probe::Probe;
use crate::process::Children;

const INTERVAL: Duration = Duration::from_secs(5);
const INTERVAL_WHILE_WAITING: Duration = Duration::from_secs(1);
/// How long a result is held back for fresh figures.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a machine that has been rebooted may take to load its GPU driver.
const RELOAD_TIMEOUT: Duration = Duration::from_mins(2);

#[derive(Clone)]
pub struct Gpus {
    reading: watch::Receiver<Reading>,
    /// Each sender is dropped after a probe that began later than it was sent.
    requests: mpsc::UnboundedSender<oneshot::Sender<()>>,
    closing: Arc<Notify>,
}

#[derive(Clone, Default)]
struct Reading {
    /// Those that jobs may use.
    devices: Vec<Device>,
    /// By index, the devices that CUDA would not find under that number.
    uuids: BTreeMap<u32, String>,
    cuda: Option<CudaVersion>,
    waiting_for: Option<String>,
    /// Whether the driver answered, or is absent and not expected.
    is_settled: bool,
}

impl Gpus {
    /// Returns after the first probe. A new rented machine then says what it
    /// still lacks. One that `has_run_jobs`, or a host, may have been rebooted, and first waits a
    /// while for its driver, so that the coordinator does not take its GPUs to be gone.
    pub async fn watch(
        children: Children,
        enrolment: Option<&Enrolment>,
        has_run_jobs: bool,
    ) -> Self {
        let (sender, mut reading) = watch::channel(Reading::default());
        let (requests, asked) = mpsc::unbounded_channel();
        let closing = Arc::<Notify>::default();
        let closed = closing.clone();
        let mut probe = Probe::new(children, enrolment);
        tokio::spawn(async move {
            tokio::select! {
                () = keep_probing(&mut probe, &sender, asked) => {}
                () = closed.notified() => {}
            }
            probe.close().await;
        });
        let _ = reading.changed().await;
        if enrolment.is_some_and(|enrolment| enrolment.gpus == 0 || has_run_jobs) {
            let _ = timeout(RELOAD_TIMEOUT, reading.wait_for(|reading| reading.is_settled)).await;
        }
        Self { reading, requests, closing }
    }

    /// Fills in the devices that jobs may use, the latest CUDA that their driver runs, and what a rented
    /// machine still waits for.
    pub fn describe(&self, capacity: &mut Capacity) {
        let reading = self.reading.borrow();
        capacity.gpus.clone_from(&reading.devices);
        capacity.cuda = reading.cuda;
        capacity.waiting_for.clone_from(&reading.waiting_for);
    }

    /// The value of `CUDA_VISIBLE_DEVICES` for a job that has these devices.
    pub fn visible_devices(&self, indexes: &[u32]) -> String {
        let reading = self.reading.borrow();
        let name = |index: &u32| reading.uuids.get(index).cloned().unwrap_or(index.to_string());
        indexes.iter().map(name).collect::<Vec<_>>().join(",")
    }

    pub async fn refresh(&self) {
        let (request, served) = oneshot::channel();
        let _ = self.requests.send(request);
        let _ = timeout(REFRESH_TIMEOUT, served).await;
    }

    /// Ends the probing, and a run of `nvidia-smi` that would outlive the agent.
    pub async fn close(&mut self) {
        self.closing.notify_one();
        while self.reading.changed().await.is_ok() {}
    }
}

async fn keep_probing(
    probe: &mut Probe,
    readings: &watch::Sender<Reading>,
    mut asked: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
) {
    let mut requests = Vec::new();
    while !readings.is_closed() {
        let reading = probe.read().await;
        let interval =
            if reading.waiting_for.is_some() { INTERVAL_WHILE_WAITING } else { INTERVAL };
        readings.send_replace(reading);
        requests.clear();
        let _ = timeout(interval, asked.recv_many(&mut requests, usize::MAX)).await;
    }
}
