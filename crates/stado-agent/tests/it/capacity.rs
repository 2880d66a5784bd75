//! What the agent reports of its CPUs, memory, disk and GPUs.

use std::fs;
use std::sync::Arc;

use stado_core::Size;
use stado_model::Outcome;
use stado_protocol::link::ToAgent;

use crate::harness::{Agent, Harness, id, shell, until, write_program};

/// An agent whose `nvidia-smi` runs `line`.
fn with_driver(harness: &Harness, line: &str) -> Agent {
    write_program(&harness.path("bin/nvidia-smi"), &format!("#!/bin/sh\n{line}"));
    let path = format!("{}:{}", harness.path("bin").display(), std::env::var("PATH").unwrap());
    Agent::start(harness.command().env("PATH", path).env("CUDA_VISIBLE_DEVICES", "1,2"))
}

fn on_gpus(line: &str) -> ToAgent {
    let spec = Arc::new(shell(line));
    let secrets = Default::default();
    ToAgent::Start(stado_protocol::link::StartOrder {
        max_result_bytes: u64::MAX,
        attempt: id("b1.0.1"),
        spec,
        gpus: vec![1, 2],
        secrets,
        checkpoint: None,
        max_running: None,
    })
}

#[test]
fn the_greeting_describes_this_host() {
    let harness = Harness::new();
    let _agent = Agent::start(harness.command().env("PATH", harness.path("nothing")));
    let capacity = harness.accept().capacity;
    assert_eq!(capacity.cpus as usize, std::thread::available_parallelism().unwrap().get());
    assert_eq!((capacity.cpus_busy, capacity.gpus), (0, Vec::new()));
    assert!(Size::ZERO < capacity.memory_available && capacity.memory_available <= capacity.memory);
    assert!(Size::ZERO < capacity.disk_free && capacity.disk_free <= capacity.disk);
}

#[test]
fn the_memory_that_a_job_frees_is_reported_before_its_result() {
    let harness = Harness::new();
    fs::write(harness.path("free"), "100").unwrap();
    let rows = r#"for i in 0 1 2; do echo "$i, NVIDIA L4, 23034, $(cat "$TEST_DIR/free")"; done"#;
    let _agent = with_driver(&harness, rows);
    let mut link = harness.accept().welcome();
    let gpus = link.capacity.gpus.iter().map(|gpu| (gpu.index, gpu.memory_free.as_mib()));
    assert_eq!(gpus.collect::<Vec<_>>(), [(1, 100), (2, 100)]);

    link.send(&on_gpus(
        r#"echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER; echo 22888 >"$TEST_DIR/free""#,
    ));
    assert_eq!(link.finish("b1.0.1").1, "1,2 PCI_BUS_ID\n");
    assert_eq!(link.capacity.gpus[0].memory_free, Size::mib(22888));
}

#[test]
fn the_cuda_version_is_in_the_greeting_and_is_read_once() {
    let harness = Harness::new();
    let summary = r#"echo read >>"$TEST_DIR/summaries"; echo '| CUDA Version: 12.4 |'"#;
    let line = format!("if [ $# = 0 ]; then {summary}; else echo '1, NVIDIA L4, 23034, 22888'; fi");
    let _agent = with_driver(&harness, &line);
    let mut link = harness.accept().welcome();
    assert_eq!(link.greeting.capacity.cuda, "12.4".parse().ok());
    // The GPUs are read again after a job that had some.
    link.send(&on_gpus("true"));
    link.finish("b1.0.1");
    assert_eq!(fs::read_to_string(harness.path("summaries")).unwrap(), "read\n");
}

#[test]
fn a_hung_driver_does_not_block_a_result() {
    let harness = Harness::new();
    let hang = format!(r#"[ -e "$TEST_DIR/hang" ] && {}"#, until("never"));
    let _agent = with_driver(&harness, &format!("{hang}; echo '1, NVIDIA L4, 23034, 22888'"));
    let mut link = harness.accept().welcome();
    link.send(&on_gpus(r#"touch "$TEST_DIR/hang""#));
    assert_eq!(link.finish("b1.0.1").0, Outcome::Exited(0));
    assert_eq!(link.capacity.gpus.len(), 1);
}

#[test]
fn slices_are_handed_out_by_uuid_and_so_are_the_cards_beside_them() {
    let harness = Harness::new();
    let driver = r#"case "$1" in
        -L) echo 'GPU 1: NVIDIA H200 (UUID: GPU-1111)'
            echo '  MIG 1g.18gb     Device  0: (UUID: MIG-aaaa)'
            echo '  MIG 2g.35gb     Device  1: (UUID: MIG-bbbb)'
            echo 'GPU 2: NVIDIA H200 (UUID: GPU-2222)';;
        *mig.mode*) echo '1, Enabled'; echo '2, Disabled';;
        *)  echo '1, NVIDIA H200, [Insufficient Permissions], [Insufficient Permissions], [N/A]'
            echo '2, NVIDIA H200, 143771, 143156, 0';;
        esac"#;
    let _agent = with_driver(&harness, driver);
    let mut link = harness.accept().welcome();
    let gpus = link.capacity.gpus.iter().map(|gpu| (gpu.index, gpu.memory.as_mib()));
    assert_eq!(gpus.collect::<Vec<_>>(), [(200, 18 << 10), (201, 35 << 10), (2, 143_771)]);
    let mut start = on_gpus("echo $CUDA_VISIBLE_DEVICES");
    if let ToAgent::Start(stado_protocol::link::StartOrder { gpus, .. }) = &mut start {
        *gpus = vec![201, 2];
    }
    link.send(&start);
    assert_eq!(link.finish("b1.0.1").1, "MIG-bbbb,GPU-2222\n");
}
