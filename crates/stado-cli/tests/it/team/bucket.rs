//! Jobs whose objects are in a bucket.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use tokio::sync::watch;

use super::postgres::fresh_database;
use crate::support::{Stado, assert_contains, wait_until, write_random_bytes};

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| unreachable!("{name} is not set"))
}

/// The URL of a new folder in the tests' bucket.
pub fn fresh_folder() -> String {
    format!("{}/{:x}", variable("STADO_TEST_BUCKET"), fastrand::u64(..))
}

/// A home that runs jobs on this host.
pub fn home(folder: &str, database: &str) -> Stado {
    let mut stado = Stado::new();
    let backend = variable("STADO_TEST_BUCKET_BACKEND");
    stado.env("WC_PROVIDERS", "local");
    stado.env("PATH", std::env::var_os("PATH").unwrap());
    stado.env("WC_STORAGE_BACKEND", &backend);
    stado.env("STADO_STORAGE_URL", folder);
    stado.env("STADO_DATABASE_URL", database);
    let put =
        ["credentials", "item", "put", "--role", &format!("storage-{backend}"), "--type", "bundle"];
    stado.run_with_input(&put, &variable("STADO_TEST_BUCKET_KEY")).success();
    stado
}

#[test]
#[ignore = "needs PostgreSQL and a bucket, named by STADO_TEST_POSTGRES and STADO_TEST_BUCKET"]
fn a_new_host_finds_a_jobs_inputs_and_results_in_the_bucket() {
    let folder = fresh_folder();
    let database = fresh_database();
    let mut first = home(&folder, &database);
    first.env("HF_TOKEN", "hf_sealed");
    let data = first.home().with_file_name("data");
    write_random_bytes(&data, 20, 1);
    fs::write(first.working_folder().join("code"), "echo $HF_TOKEN | rev").unwrap();
    let line = r#"if [ -e "$STADO_CHECKPOINT_DIR/saved" ]
        then sh code; seq 300000; cp "$STADO_INPUT_DIR/data" "$STADO_OUTPUT_DIR"
        else touch "$STADO_CHECKPOINT_DIR/saved"; exit 1; fi"#;
    let input = format!("data={}", data.display());
    let run = ["run", "--input", &input, "--secret", "HF_TOKEN", "--retries", "1", "--", line];
    let log = first.run(&run).success().stdout;
    assert!(log.starts_with("delaes_fh\n1\n") && log.lines().count() == 300_001);
    fs::write(first.working_folder().join("lines"), "echo one\necho two\n").unwrap();
    first.run(&["run", "--batch", "lines"]).success();
    first.json(&["quota", "set", "lambda", "a10", "--total", "3"]);
    assert_eq!(first.run(&["doctor"]).code, Some(0));
    let kept = first.files().into_iter().filter(|(path, _)| path.starts_with(first.home()));
    let large = kept.filter(|(_, bytes)| bytes.as_ref().is_some_and(|it| it.len() > 1 << 20));
    assert!(large.map(|(path, _)| path).all(|path| path.starts_with(first.home().join("agent"))));
    assert!(!first.home().join("store").exists() && !first.home().join("stado.db").exists());
    drop(first);

    let mut second = home(&folder, &database);
    write_random_bytes(&second.working_folder().join("data"), 20, 1);
    assert!(second.run(&["logs", "b1"]).success().stdout == log);
    assert_eq!(second.json(&["status", "b2"])["jobs"][1]["command"], "echo two");
    second.json(&["rerun", "b1"]);
    second.run(&["wait", "b3"]).success();
    assert!(second.run(&["logs", "b3"]).success().stdout == log);
    for batch in ["b1", "b3"] {
        second.json(&["results", batch, batch]);
        let mut compare = Command::new("cmp");
        compare.args(["data", &format!("{batch}/data")]).current_dir(second.working_folder());
        assert!(compare.status().unwrap().success());
    }
    second.json(&["coordinator", "stop"]);
    second.env("STADO_RETENTION_LOGS", "1ms");
    let _coordinator = second.spawn(&["coordinator"]);
    wait_until("the log goes", || {
        second.run(&["logs", "b1"]).stderr.contains("see retention.logs")
    });
    second.env("WC_PROVIDERS", "lambda");
    assert_contains(&second.run(&["quota"]).stdout, "nvidia-a10");
}

/// Passes connections on to the bucket's server while it is open, and cuts them when it is shut.
struct Gate {
    address: SocketAddr,
    is_open: watch::Sender<bool>,
    _runtime: tokio::runtime::Runtime,
}

impl Gate {
    fn before(server: String) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let is_open = watch::Sender::new(true);
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let state = is_open.subscribe();
        runtime.spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let mut state = state.clone();
                let mut far = tokio::net::TcpStream::connect(&server).await.unwrap();
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = state.wait_for(|is_open| !is_open) => {}
                        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                    }
                });
            }
        });
        Self { address, is_open, _runtime: runtime }
    }
}

#[test]
#[ignore = "needs a bucket, named by STADO_TEST_BUCKET"]
fn a_bucket_that_is_down_for_a_while_fails_no_job_and_loses_no_line() {
    let folder = fresh_folder();
    let server = folder.split('/').nth(2).unwrap();
    let gate = Gate::before(server.to_owned());
    let stado = home(&folder.replace(server, &gate.address.to_string()), "");
    let go = stado.home().with_file_name("go");
    // The first prints nothing, so it ends without the bucket, and the second cannot be read.
    let lines =
        format!("until [ -e {} ]; do sleep 0.1; done\necho two\necho three\n", go.display());
    fs::write(stado.working_folder().join("lines"), lines).unwrap();
    stado.json(&["submit", "--no-workdir", "--batch", "lines", "--parallel", "1"]);
    wait_until("the first runs", || stado.home().join("agent/attempts/b1.1.1").exists());
    gate.is_open.send_replace(false);
    fs::write(&go, "").unwrap();
    wait_until("the coordinator has given up more than once", || {
        let log = fs::read_to_string(stado.home().join("coordinator.log")).unwrap();
        log.matches("must wait").count() > 1
    });
    gate.is_open.send_replace(true);
    assert_eq!(stado.json(&["wait", "b1"])["counts"]["succeeded"], 3);
    assert_eq!(stado.run(&["logs", "b1"]).stdout, "two\nthree\n");
}

/// The bytes that a process has read and written, by any file or socket.
fn traffic(pid: rustix::process::Pid) -> u64 {
    let io = fs::read_to_string(format!("/proc/{}/io", pid.as_raw_nonzero())).unwrap();
    let count = |line: &str| line.split_once("char: ")?.1.parse::<u64>().ok();
    io.lines().filter_map(count).sum()
}

#[test]
#[ignore = "needs PostgreSQL and a bucket, named by STADO_TEST_POSTGRES and STADO_TEST_BUCKET"]
fn an_agent_moves_chunks_to_and_from_the_bucket_itself() {
    let stado = home(&fresh_folder(), &fresh_database());
    let _coordinator = stado.spawn(&["coordinator"]);
    wait_until("it runs", || stado.home().join("stado.sock").exists());
    stado.run(&["run", "--", "true"]).success();
    let coordinator = stado.coordinator_pid().unwrap();
    let before = traffic(coordinator);

    let write = "cd $STADO_OUTPUT_DIR; head -c 64M /dev/urandom >model; sha256sum model >sum";
    stado.json(&["submit", "--", write]);
    stado.run(&["wait", "b2"]).success();
    wait_until("its results are kept", || {
        stado.home().join("agent/attempts").read_dir().unwrap().count() == 0
    });
    stado.run(&["run", "--", "true"]).success();
    // The next job would otherwise find them on this machine.
    for replica in stado.home().join("agent/replicas").read_dir().unwrap() {
        fs::remove_dir_all(replica.unwrap().path().join("files")).unwrap();
    }
    stado.json(&["submit", "--mount=in=results:b2", "--", "cd in; sha256sum -c sum"]);
    stado.run(&["wait", "b4"]).success();
    let carried = traffic(coordinator) - before;
    assert!(carried < 4 << 20, "{carried}");

    stado.run(&["results", "b2", "out"]).success();
    assert!(traffic(coordinator) - before > 64 << 20);
}
