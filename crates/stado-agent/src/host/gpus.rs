//! GPUs, as `nvidia-smi` tells of them. A static agent cannot load the driver's library.

use std::io::{self, ErrorKind};
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use stado_core::{CudaVersion, Size};
use stado_model::Device;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};

use crate::process::{Children, Tree};

const INTERVAL: Duration = Duration::from_secs(5);
/// Without persistence mode, the driver takes a second or more to wake each GPU.
const PROBE_LIMIT: Duration = Duration::from_secs(20);
/// How long a result is held back for fresh figures.
const REFRESH_LIMIT: Duration = Duration::from_secs(5);
/// The last figures stand until so many probes in a row have failed.
const FAILURES_TO_GIVE_UP: u32 = 3;

#[derive(Clone)]
pub struct Gpus {
    devices: watch::Receiver<Vec<Device>>,
    /// Unset until the driver has answered. A new driver takes a reboot, and so a new agent.
    cuda: Arc<OnceLock<Option<CudaVersion>>>,
    /// Each sender is dropped after a probe that began later than it was sent.
    requests: mpsc::UnboundedSender<oneshot::Sender<()>>,
    closing: Arc<Notify>,
}

impl Gpus {
    /// Returns after the first probe, since a machine that greets without its GPUs is no use. For
    /// `patience`, one that fails does not count: the driver may still be loading.
    pub async fn watch(children: Children, patience: Duration) -> Self {
        let (sender, mut devices) = watch::channel(Vec::new());
        let (requests, asked) = mpsc::unbounded_channel();
        let closing = Arc::<Notify>::default();
        let (closed, cuda) = (closing.clone(), Arc::<OnceLock<_>>::default());
        let version = cuda.clone();
        tokio::spawn(async move {
            let mut running = None;
            tokio::select! {
                () = keep_probing(&children, &sender, &version, asked, &mut running, patience) => {}
                () = closed.notified() => {}
            }
            if let Some(mut tree) = running {
                tree.kill().await;
            }
        });
        let _ = devices.changed().await;
        Self { devices, cuda, requests, closing }
    }

    pub fn devices(&self) -> Vec<Device> {
        self.devices.borrow().clone()
    }

    /// The latest that the driver runs.
    pub fn cuda(&self) -> Option<CudaVersion> {
        self.cuda.get().copied().flatten()
    }

    pub async fn refresh(&self) {
        let (request, served) = oneshot::channel();
        let _ = self.requests.send(request);
        let _ = timeout(REFRESH_LIMIT, served).await;
    }

    /// Ends the probing, and a run of `nvidia-smi` that would outlive the agent.
    pub async fn close(&mut self) {
        self.closing.notify_one();
        while self.devices.changed().await.is_ok() {}
    }
}

async fn keep_probing(
    children: &Children,
    devices: &watch::Sender<Vec<Device>>,
    cuda: &OnceLock<Option<CudaVersion>>,
    mut asked: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
    running: &mut Option<Tree>,
    patience: Duration,
) {
    let mut loading_until = Some(Instant::now() + patience);
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").ok();
    let (mut failures, mut requests) = (0_u32, Vec::new());
    while !devices.is_closed() {
        match probe(children, running).await {
            Ok(listing) => {
                (failures, loading_until) = (0, None);
                let found = parse(&listing, visible.as_deref());
                if cuda.get().is_none()
                    && !found.is_empty()
                    && let Ok((summary, succeeded)) = ask(&[], children, running).await
                {
                    let version = cuda_version(&summary);
                    if succeeded || version.is_some() {
                        let _ = cuda.set(version);
                    }
                }
                devices.send_replace(found);
            }
            Err(_) if loading_until.is_some_and(|until| Instant::now() < until) => {}
            Err(error) => {
                failures = failures.saturating_add(1);
                if failures == 1 {
                    tracing::warn!("cannot read the GPUs from nvidia-smi: {error}");
                }
                devices.send_modify(|devices| devices.retain(|_| failures < FAILURES_TO_GIVE_UP));
            }
        }
        requests.clear();
        let _ = timeout(INTERVAL, asked.recv_many(&mut requests, usize::MAX)).await;
    }
}

/// A row for each GPU.
async fn probe(children: &Children, running: &mut Option<Tree>) -> io::Result<String> {
    let query = [
        "--query-gpu=index,name,memory.total,memory.free,utilization.gpu",
        "--format=csv,noheader,nounits",
    ];
    let (listing, succeeded) = ask(&query, children, running).await?;
    // With one GPU off the bus it fails, and still lists the others.
    if !succeeded && parse(&listing, None).is_empty() {
        return Err(io::Error::other(format!("it failed: {}", listing.trim())));
    }
    Ok(listing)
}

/// What `nvidia-smi` prints, which is nothing where it is not installed, and whether it succeeded.
/// A run that could not be killed stays in `running`, so that such runs do not pile up.
async fn ask(
    arguments: &[&str],
    children: &Children,
    running: &mut Option<Tree>,
) -> io::Result<(String, bool)> {
    if let Some(tree) = running
        && !tree.is_gone_within(Duration::ZERO).await
    {
        return Err(io::Error::other("it hangs"));
    }
    let (reader, writer) = io::pipe()?;
    let mut command = Command::new("nvidia-smi");
    command.args(arguments).stdin(Stdio::null()).stdout(writer).stderr(Stdio::null());
    let tree = match children.spawn(command) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
            return Ok((String::new(), true));
        }
        spawned => running.insert(spawned?),
    };
    let mut output = Receiver::from_owned_fd(reader.into())?.take(1 << 20);
    let mut listing = Vec::new();
    let finished = async { (output.read_to_end(&mut listing).await, tree.exit().await) };
    let Ok((read, status)) = timeout(PROBE_LIMIT, finished).await else {
        tree.kill().await;
        return Err(io::Error::other("it hangs"));
    };
    *running = None;
    read?;
    Ok((String::from_utf8_lossy(&listing).into_owned(), status.exit_status() == Some(0)))
}

/// No query gives it, so it is read from the heading of the summary, whose label has changed.
fn cuda_version(summary: &str) -> Option<CudaVersion> {
    let labels = ["CUDA Version:", "CUDA UMD Version:"];
    let (_, rest) = labels.iter().find_map(|label| summary.split_once(label))?;
    rest.split_whitespace().next()?.parse().ok()
}

fn parse(listing: &str, visible: Option<&str>) -> Vec<Device> {
    // Anything but a list of numbers, such as a UUID, says nothing of indexes.
    let visible: Option<Vec<i64>> = visible.and_then(|list| {
        let indexes = list.split(',').map(str::trim).filter(|index| !index.is_empty());
        indexes.map(|index| index.parse().ok()).collect()
    });
    let is_visible =
        |gpu: &Device| visible.as_ref().is_none_or(|only| only.contains(&gpu.index.into()));
    listing.lines().filter_map(device).filter(is_visible).collect()
}

fn device(row: &str) -> Option<Device> {
    let (index, rest) = row.split_once(',')?;
    // A name can hold a comma, and the last figure is not needed to use the GPU.
    let is_figure = |it: &&str| it.trim().starts_with('[') || it.trim().parse::<u64>().is_ok();
    let fields: Vec<_> = rest.split(',').collect();
    let figures = fields.iter().skip(1).rev().copied().take(3).take_while(is_figure).count();
    let (name, [total, free, busy @ ..]) = fields.split_at(fields.len() - figures) else {
        return None;
    };
    // A GPU that shares the host's memory gives `[N/A]` for both.
    let mib = |figure: &str| figure.trim().parse().ok().map(Size::mib);
    let memory = mib(total).unwrap_or_default();
    Some(Device {
        index: index.trim().parse().ok()?,
        name: name.join(",").trim().to_owned(),
        memory,
        memory_free: mib(free).unwrap_or(memory),
        utilization_percent: busy.first().and_then(|figure| figure.trim().parse().ok()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "0, NVIDIA L4, 23034, 22478, 87\n\
        Unable to determine the device handle for GPU1: Unknown Error\n\
        2, NVIDIA A100, 80GB, 81920, [N/A]\r\n\
        3, NVIDIA GB10, [N/A], [N/A], [Not Supported]\n";

    #[test]
    fn odd_rows_are_read_and_complaints_are_skipped() {
        let figures = |gpu: Device| (gpu.name, gpu.memory.as_mib(), gpu.memory_free.as_mib());
        let found: Vec<_> = parse(LISTING, None).into_iter().map(figures).collect();
        let expected = [
            ("NVIDIA L4", 23034, 22478),
            ("NVIDIA A100, 80GB", 81920, 81920),
            ("NVIDIA GB10", 0, 0),
        ];
        assert_eq!(found, expected.map(|(name, total, free)| (name.to_owned(), total, free)));
        let busy = parse(LISTING, None).into_iter().map(|gpu| gpu.utilization_percent);
        assert_eq!(busy.collect::<Vec<_>>(), [Some(87), None, None]);
    }

    #[test]
    fn the_cuda_version_is_read_under_either_label() {
        let headings = [
            ("| NVIDIA-SMI 550.54.14   Driver Version: 550.54.14   CUDA Version: 12.4   |", "12.4"),
            ("| NVIDIA-SMI 610.43.02   KMD Version: 610.43.02   CUDA UMD Version: 13.3  |", "13.3"),
            ("| NVIDIA-SMI 535.54.03   Driver Version: 535.54.03   CUDA Version: N/A    |", ""),
        ];
        for (heading, version) in headings {
            assert_eq!(cuda_version(heading), version.parse().ok(), "{heading}");
        }
    }

    #[test]
    fn the_agents_own_list_of_indexes_limits_its_gpus() {
        let cases: [(_, &[u32]); 4] =
            [("3, 0", &[0, 3]), ("", &[]), ("-1", &[]), ("GPU-8932f937", &[0, 2, 3])];
        for (visible, expected) in cases {
            let found: Vec<_> = parse(LISTING, Some(visible)).iter().map(|gpu| gpu.index).collect();
            assert_eq!(found, expected, "{visible}");
        }
    }
}
