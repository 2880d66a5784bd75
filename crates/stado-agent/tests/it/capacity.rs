use std::fs;
use std::sync::Arc;

use stado_core::Size;
use stado_model::Outcome;
use stado_protocol::link::ToAgent;

use crate::rig::{Agent, Rig, id, shell, until, write_program};

/// An agent whose `nvidia-smi` runs `line`.
fn with_driver(rig: &Rig, line: &str) -> Agent {
    write_program(&rig.path("bin/nvidia-smi"), &format!("#!/bin/sh\n{line}"));
    let path = format!("{}:{}", rig.path("bin").display(), std::env::var("PATH").unwrap());
    Agent::start(rig.command().env("PATH", path).env("CUDA_VISIBLE_DEVICES", "1,2"))
}

fn on_gpus(line: &str) -> ToAgent {
    let (spec, secrets) = (Arc::new(shell(line)), Default::default());
    ToAgent::Start {
        max_result_bytes: u64::MAX,
        attempt: id("b1.0.1"),
        spec,
        gpus: vec![1, 2],
        secrets,
        checkpoint: None,
        among: None,
    }
}

#[test]
fn the_greeting_tells_of_this_host() {
    let rig = Rig::new();
    let _agent = Agent::start(rig.command().env("PATH", rig.path("nothing")));
    let capacity = rig.accept().capacity;
    assert_eq!(capacity.cpus as usize, std::thread::available_parallelism().unwrap().get());
    assert_eq!((capacity.cpus_busy, capacity.gpus), (0, Vec::new()));
    assert!(Size::ZERO < capacity.memory_available && capacity.memory_available <= capacity.memory);
    assert!(Size::ZERO < capacity.disk_free && capacity.disk_free <= capacity.disk);
}

#[test]
fn the_memory_that_a_job_frees_is_told_before_its_result() {
    let rig = Rig::new();
    fs::write(rig.path("free"), "100").unwrap();
    let rows = r#"for i in 0 1 2; do echo "$i, NVIDIA L4, 23034, $(cat "$RIG/free")"; done"#;
    let _agent = with_driver(&rig, rows);
    let mut link = rig.accept().welcome();
    let gpus = link.capacity.gpus.iter().map(|gpu| (gpu.index, gpu.memory_free.as_mib()));
    assert_eq!(gpus.collect::<Vec<_>>(), [(1, 100), (2, 100)]);

    link.send(&on_gpus(
        r#"echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER; echo 22888 >"$RIG/free""#,
    ));
    assert_eq!(link.finish("b1.0.1").1, "1,2 PCI_BUS_ID\n");
    assert_eq!(link.capacity.gpus[0].memory_free, Size::mib(22888));
}

#[test]
fn the_cuda_version_is_in_the_greeting_and_is_read_once() {
    let rig = Rig::new();
    let summary = r#"echo read >>"$RIG/summaries"; echo '| CUDA Version: 12.4 |'"#;
    let line = format!("if [ $# = 0 ]; then {summary}; else echo '1, NVIDIA L4, 23034, 22888'; fi");
    let _agent = with_driver(&rig, &line);
    let mut link = rig.accept().welcome();
    assert_eq!(link.greeting.capacity.cuda, "12.4".parse().ok());
    // The GPUs are read again after a job that had some.
    link.send(&on_gpus("true"));
    link.finish("b1.0.1");
    assert_eq!(fs::read_to_string(rig.path("summaries")).unwrap(), "read\n");
}

#[test]
fn a_driver_that_hangs_holds_up_no_result() {
    let rig = Rig::new();
    let hang = format!(r#"[ -e "$RIG/hang" ] && {}"#, until("never"));
    let _agent = with_driver(&rig, &format!("{hang}; echo '1, NVIDIA L4, 23034, 22888'"));
    let mut link = rig.accept().welcome();
    link.send(&on_gpus(r#"touch "$RIG/hang""#));
    assert_eq!(link.finish("b1.0.1").0, Outcome::Exited(0));
    assert_eq!(link.capacity.gpus.len(), 1);
}

#[test]
fn slices_are_handed_out_by_uuid_and_so_are_the_cards_beside_them() {
    let rig = Rig::new();
    let driver = r#"case "$1" in
        -L) echo 'GPU 1: NVIDIA H200 (UUID: GPU-1111)'
            echo '  MIG 1g.18gb     Device  0: (UUID: MIG-aaaa)'
            echo '  MIG 2g.35gb     Device  1: (UUID: MIG-bbbb)'
            echo 'GPU 2: NVIDIA H200 (UUID: GPU-2222)';;
        *mig.mode*) echo '1, Enabled'; echo '2, Disabled';;
        *)  echo '1, NVIDIA H200, [Insufficient Permissions], [Insufficient Permissions], [N/A]'
            echo '2, NVIDIA H200, 143771, 143156, 0';;
        esac"#;
    let _agent = with_driver(&rig, driver);
    let mut link = rig.accept().welcome();
    let gpus = link.capacity.gpus.iter().map(|gpu| (gpu.index, gpu.memory.as_mib()));
    assert_eq!(gpus.collect::<Vec<_>>(), [(200, 18 << 10), (201, 35 << 10), (2, 143_771)]);
    let mut start = on_gpus("echo $CUDA_VISIBLE_DEVICES");
    if let ToAgent::Start { gpus, .. } = &mut start {
        *gpus = vec![201, 2];
    }
    link.send(&start);
    assert_eq!(link.finish("b1.0.1").1, "MIG-bbbb,GPU-2222\n");
}
