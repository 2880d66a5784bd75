//! Runs `nvidia-smi`, with a timeout, and parses its list of GPUs.

use std::io;
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::process::{Command, Stdio};
use std::time::Duration;

use stado_core::{Accelerator, CudaVersion, Size};
use stado_model::{Device, Outcome};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::time::timeout;

use crate::runtime::{Children, Execution, ProcessTree};

pub const DEVICE_FIELDS: &str = "index,name,memory.total,memory.free,utilization.gpu";
/// Without persistence mode, the driver takes a second or more to wake each GPU.
const TIMEOUT: Duration = Duration::from_secs(20);
/// `PATH` is tried first. WSL and Kubernetes keep the program where an SSH login does not look.
const PROGRAMS: [&str; 3] =
    ["nvidia-smi", "/usr/lib/wsl/lib/nvidia-smi", "/usr/local/nvidia/bin/nvidia-smi"];

pub struct Smi {
    children: Children,
    /// A run that could not be killed stays here, so that such runs do not pile up.
    running: Option<ProcessTree>,
}

pub struct Output {
    pub text: String,
    pub succeeded: bool,
}

impl Smi {
    pub fn new(children: Children) -> Self {
        Self { children, running: None }
    }

    /// Prints a row of these fields for each GPU.
    pub async fn query(&mut self, fields: &str) -> io::Result<Output> {
        self.run(&[&format!("--query-gpu={fields}"), "--format=csv,noheader,nounits"]).await
    }

    /// Fails with `NotFound` where it is not installed.
    pub async fn run(&mut self, arguments: &[&str]) -> io::Result<Output> {
        if let Some(tree) = &mut self.running
            && !tree.is_gone_within(Duration::ZERO).await
        {
            return Err(io::Error::other("it hangs"));
        }
        let (tree, reader) = self.spawn(arguments)?;
        let tree = self.running.insert(tree);
        let mut output = Receiver::from_owned_fd(reader.into())?.take(1 << 20);
        let mut text = Vec::new();
        let finished = async { (output.read_to_end(&mut text).await, tree.wait().await) };
        let Ok((read, status)) = timeout(TIMEOUT, finished).await else {
            tree.kill().await;
            return Err(io::Error::other("it hangs"));
        };
        self.running = None;
        read?;
        let text = String::from_utf8_lossy(&text).into_owned();
        Ok(Output { text, succeeded: status == Outcome::Exited(0) })
    }

    fn spawn(&self, arguments: &[&str]) -> io::Result<(ProcessTree, io::PipeReader)> {
        for program in PROGRAMS {
            let (reader, writer) = io::pipe()?;
            let mut command = Command::new(program);
            command.args(arguments).stdin(Stdio::null()).stdout(writer).stderr(Stdio::null());
            match self.children.spawn(command) {
                Err(error) if matches!(error.kind(), NotFound | PermissionDenied) => {}
                spawned => return Ok((spawned?, reader)),
            }
        }
        Err(io::Error::new(NotFound, "it is not installed"))
    }

    pub async fn close(&mut self) {
        if let Some(mut tree) = self.running.take() {
            tree.kill().await;
        }
    }
}

/// Returns a device for each row. Any other line is an error about a GPU that cannot be used.
pub fn parse_devices(listing: &str) -> Vec<Device> {
    listing.lines().filter_map(parse_row).collect()
}

fn parse_row(row: &str) -> Option<Device> {
    let (index, rest) = row.split_once(',')?;
    // A name can contain a comma, and the last number is optional.
    let is_number = |field: &&str| {
        let field = field.trim();
        field.starts_with('[') || field == "N/A" || field.parse::<u64>().is_ok()
    };
    let fields: Vec<_> = rest.split(',').collect();
    let numbers = fields.iter().skip(1).rev().copied().take(3).take_while(is_number).count();
    let (name, [total, free, busy @ ..]) = fields.split_at(fields.len() - numbers) else {
        return None;
    };
    let name = name.join(",").trim().to_owned();
    let mib = |number: &str| number.trim().parse().ok().map(Size::mib);
    let memory = mib(total).unwrap_or_else(|| unreported_memory(&name));
    Some(Device {
        index: index.trim().parse().ok()?,
        name,
        memory,
        memory_free: mib(free).unwrap_or(memory),
        utilization_percent: busy.first().and_then(|number| number.trim().parse().ok()),
    })
}

/// The memory that a GPU's name implies. A Jetson's GPU uses the host's memory.
pub fn unreported_memory(name: &str) -> Size {
    if ["Orin", "Thor", "nvgpu"].iter().any(|word| name.contains(word)) {
        let Ok(mut system) = sysinfo::System::new() else { return Size::ZERO };
        system.refresh_memory();
        return Size::bytes(system.total_memory());
    }
    Accelerator::from_device(name, Size::ZERO).memory
}

/// No query returns the CUDA version, so it is read from the summary's heading, whose label differs
/// between drivers.
pub fn cuda_version(summary: &str) -> Option<CudaVersion> {
    let labels = ["CUDA Version:", "CUDA UMD Version:"];
    let (_, rest) = labels.iter().find_map(|label| summary.split_once(label))?;
    rest.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "0, NVIDIA L4, 23034, 22478, 87\n\
        Unable to determine the device handle for GPU1: Unknown Error\n\
        2, NVIDIA A100, 80GB, 81920, [N/A]\r\n\
        3, NVIDIA GB10, [N/A], [N/A], [Not Supported]\n\
        4, NVIDIA H200, [Insufficient Permissions], [Insufficient Permissions], [N/A]\n";

    #[test]
    fn odd_rows_are_read_and_error_lines_are_skipped() {
        let numbers = |gpu: Device| (gpu.name, gpu.memory.as_mib(), gpu.memory_free.as_mib());
        let found: Vec<_> = parse_devices(LISTING).into_iter().map(numbers).collect();
        let expected = [
            ("NVIDIA L4", 23034, 22478),
            ("NVIDIA A100, 80GB", 81920, 81920),
            ("NVIDIA GB10", 128 << 10, 128 << 10),
            ("NVIDIA H200", 141 << 10, 141 << 10),
        ];
        assert_eq!(found, expected.map(|(name, total, free)| (name.to_owned(), total, free)));
        let busy = parse_devices(LISTING).into_iter().map(|gpu| gpu.utilization_percent);
        assert_eq!(busy.collect::<Vec<_>>(), [Some(87), None, None, None]);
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
}
