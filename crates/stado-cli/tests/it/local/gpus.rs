//! How this host's GPUs are matched and assigned to jobs.

use super::{gate, job, local, logs, open_gate, shared, wait_for_log, write_program};
use crate::support::{Stado, assert_contains};

const PRINT_DEVICES: &str = r#"echo "[$CUDA_VISIBLE_DEVICES]""#;

pub fn with_two_l4s() -> Stado {
    let mut stado = local();
    let rows = "echo '0, NVIDIA L4, 22888, 22478'; echo '1, NVIDIA L4, 22888, 22478'";
    let heading = "echo '| NVIDIA-SMI 550.54.14  Driver Version: 550.54.14  CUDA Version: 12.4 |'";
    write_program(&shared(&stado, "bin/nvidia-smi"), &format!("[ $# != 0 ] || {heading}; {rows}"));
    let path = std::env::var("PATH").unwrap();
    stado.env("PATH", format!("{}:{path}", shared(&stado, "bin").display()));
    stado
}

#[test]
fn a_gpu_is_matched_by_size_or_name_and_assigned_only_on_request() {
    let stado = with_two_l4s();
    let cases: [(&[&str], _); 3] =
        [(&["--vram", "24"], "[0]\n"), (&["--gpu", "L4:2"], "[0,1]\n"), (&[], "[]\n")];
    for (need, devices) in cases {
        let run = stado.run(&[&["run"], need, &["--", PRINT_DEVICES]].concat());
        assert_eq!(run.success().stdout, devices);
    }
    for [flag, value] in [["--vram", "32gb"], ["--gpu", "l4:3"], ["--gpu", "h100"]] {
        let refused = stado.run(&["run", flag, value, "--", "true"]);
        assert_eq!(refused.code, Some(1));
        assert_contains(&refused.stderr, "this host has 2 × nvidia-l4");
    }
}

#[test]
fn a_host_whose_driver_is_too_old_is_refused() {
    let stado = with_two_l4s();
    let run = |version| stado.run(&["run", "--gpu", "l4", "--min-cuda", version, "--", "true"]);
    run("12.4").success();
    let refused = run("12.10");
    assert_eq!(refused.code, Some(1));
    assert_contains(&refused.stderr, "CUDA 12.4");
}

#[test]
fn each_job_gets_its_own_gpu_and_a_third_job_waits() {
    // Each job also takes a core.
    if std::thread::available_parallelism().unwrap().get() < 2 {
        return;
    }
    let stado = with_two_l4s();
    let line = format!("{PRINT_DEVICES}; {}", gate(&stado));
    stado.run(&["submit", "--vram", "24", "--array", "1-3", "--", &line]).success();
    wait_for_log(&stado, "b1.2", "]");
    wait_for_log(&stado, "b1.1", "]");
    assert_eq!(logs(&stado, "b1"), "[0]\n[1]\n");
    assert_eq!(job(&stado, "b1.3")["waiting"], "local: no GPU is free");
    open_gate(&stado);
    stado.run(&["wait", "b1"]).success();
}

#[test]
fn a_host_matches_only_the_named_gpu_variant_or_any_model_in_a_list() {
    let stado = with_two_l4s();
    let rows =
        "echo '0, NVIDIA H100 PCIe, 81559, 81000'; echo '1, NVIDIA H100 80GB HBM3, 81559, 81000'";
    write_program(&shared(&stado, "bin/nvidia-smi"), rows);
    let file = stado.working_folder().join("job.toml");
    std::fs::write(&file, "gpu = ['a10', 'h100-sxm']").unwrap();
    for (need, devices) in [
        (["--gpu", "h100-sxm"], "[1]\n"),
        (["--gpu", "a10,h100-pcie"], "[0]\n"),
        (["-f", "job.toml"], "[1]\n"),
    ] {
        let run = stado.run(&[&["run"], &need[..], &["--", PRINT_DEVICES]].concat());
        assert_eq!(run.success().stdout, devices);
    }
    for name in ["h100-nvl", "h100-sxm:2", "H100-2:2"] {
        assert_ne!(stado.run(&["run", "--gpu", name, "--", "true"]).code, Some(0), "{name}");
    }
}

#[test]
fn a_cluster_schedulers_allocation_reaches_the_local_agent() {
    let mut stado = with_two_l4s();
    stado.env("SLURM_JOB_ID", "7");
    stado.env("SLURM_JOB_GPUS", "1");
    assert_eq!(stado.run(&["run", "--gpu", "l4", "--", PRINT_DEVICES]).success().stdout, "[1]\n");
    assert_eq!(stado.run(&["run", "--gpu", "l4:2", "--", "true"]).code, Some(1));
}
