//! Many rented machines, each played by a light client that speaks the real link over TLS.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{SinkExt, StreamExt};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stado_core::Size;
use stado_model::{AgentInfo, Capacity, Device, Enrolment};
use stado_protocol::link::{self, Identity, ToCoordinator};
use stado_sim::Instance;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use crate::Bench;
use crate::home::Home;
use crate::lambda::Lambda;
use crate::measure::{median, show, time, wait_until};

const DIALLING_AT_ONCE: usize = 100;
/// These stay queued, so that the coordinator always has something to place.
const SPARE_JOBS: usize = 1000;

pub fn run(bench: &Bench) -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    // The largest is watched for long enough to write every machine's record anew.
    for (machines, seconds) in [(100, 30), (1000, 30), (10_000, 130)] {
        hold(bench, machines, Duration::from_secs(seconds))?;
    }
    Ok(())
}

fn hold(bench: &Bench, machines: usize, watched_for: Duration) -> Result<()> {
    let lambda = Lambda::start()?;
    let home = Home::renting(bench, &lambda, machines)?;
    let _coordinator = home.start_coordinator()?;
    let submit = format!("submit --vram 24 --array 1-{} -- true", machines + SPARE_JOBS);
    median(&format!("{machines} machines: launching them"), 1, || {
        lambda.time_launches(machines, || home.run(&submit))
    })?;

    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let client = reqwest::Client::builder().no_proxy().http1_only();
    let client = client.tls_danger_accept_invalid_certs(true).build()?;
    let (mut agents, dialling) = (JoinSet::new(), Arc::new(Semaphore::new(DIALLING_AT_ONCE)));
    for machine in lambda.vendor.machines() {
        agents.spawn_on(play(client.clone(), machine, dialling.clone()), runtime.handle());
    }
    let mut all_are_at_work = || -> Result<bool> {
        if let Some(ended) = agents.try_join_next() {
            ended??;
        }
        Ok(home.json("status b1")?["counts"]["running"] == machines)
    };
    wait_until("every machine has a job", &mut all_are_at_work)?;

    let coordinator = home.coordinator()?;
    let before = coordinator.processor_time()?;
    std::thread::sleep(watched_for);
    let cores = (coordinator.processor_time()? - before).div_duration_f64(watched_for);
    ensure!(all_are_at_work()?, "a machine has lost its job");
    show(
        &format!("{machines} machines: coordinator's share of a core"),
        format!("{:.2}%", cores * 100.0),
    );
    show(&format!("{machines} machines: coordinator's peak memory"), coordinator.peak_memory()?);
    median(&format!("{machines} machines: `status`"), 5, || time(|| home.run("status")))
}

/// Takes a job and never ends it. It returns only if its link fails.
async fn play(client: reqwest::Client, machine: Instance, dialling: Arc<Semaphore>) -> Result<()> {
    let script = machine.script.as_deref().unwrap_or_default();
    let enrolment = script.lines().find_map(|line| serde_json::from_str::<Enrolment>(line).ok());
    let enrolment = enrolment.context("the script holds no enrolment")?;
    let turn = dialling.acquire().await?;
    let request = (client.get(format!("https://{}{}", enrolment.addresses[0], link::PATH)))
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", "c3RhZG8gc3RhZG8gc3RhZA==");
    let pipe = request.send().await?.upgrade().await?;
    let config = WebSocketConfig::default().read_buffer_size(4 << 10);
    let mut socket = WebSocketStream::from_raw_socket(pipe, Role::Client, Some(config)).await;
    let greeting = AgentInfo {
        name: machine.name,
        run: machine.id.clone(),
        capacity: capacity(),
        attempts: Vec::new(),
        batches: Vec::new(),
        host_keys: Vec::new(),
        login: None,
    };
    let identity = Some(Identity { token: enrolment.token, key: machine.id });
    socket
        .send(text(&ToCoordinator::Hello { version: link::VERSION, identity, greeting })?)
        .await?;
    drop(turn);

    // As often as a real agent's, and not in step with the others'.
    let period = link::HEARTBEAT / 2;
    let first = tokio::time::Instant::now() + period.mul_f64(fastrand::f64());
    let mut heartbeat = tokio::time::interval_at(first, period);
    loop {
        tokio::select! {
            _ = heartbeat.tick() => {
                socket.send(text(&ToCoordinator::Capacity { capacity: capacity() })?).await?;
            }
            frame = socket.next() => if frame.transpose()?.is_none() {
                bail!("the coordinator hung up");
            }
        }
    }
}

/// Its figures differ each time, as those of a machine at work do.
fn capacity() -> Capacity {
    let gpu = Device {
        index: 0,
        name: "A10".to_owned(),
        memory: Size::mib(23_028),
        memory_free: Size::mib(23_028),
        utilization_percent: Some(fastrand::u8(..=100)),
    };
    Capacity {
        cpus: 8,
        cpus_busy: 0,
        memory: Size::gib(64),
        memory_available: Size::mib(fastrand::u64(30_000..60_000)),
        disk: Size::gib(500),
        disk_free: Size::mib(fastrand::u64(300_000..400_000)),
        gpus: vec![gpu],
        cuda: None,
        is_leaving: false,
        waiting_for: None,
        is_preempted: false,
        has_login: false,
    }
}

fn text(message: &ToCoordinator) -> Result<Message> {
    Ok(Message::text(serde_json::to_string(message)?))
}
