//! dstack, against the same simulated Lambda.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use tempfile::TempDir;

use crate::Bench;
use crate::lambda::{self, Lambda};
use crate::launching::SETTLING;
use crate::measure::{median, show, show_times, time};
use crate::process::{self, Daemon, Process, output};

struct Dstack<'a> {
    bench: &'a Bench,
    server: Daemon,
    lambda: Lambda,
    home: TempDir,
    ready_after: Duration,
}

pub fn run(bench: &Bench) -> Result<()> {
    // Its first start also compiles its Python, and is not counted.
    drop(Dstack::start(bench)?);
    let dstack = Dstack::start(bench)?;
    let mut starts = vec![dstack.ready_after];
    std::thread::sleep(SETTLING);
    show("dstack: server's memory, idle", Process(dstack.server.0.id()).memory()?);
    dstack.apply_fleet()?;
    let task = json!({"type": "task", "commands": ["true"], "resources": {"gpu": "24GB"}});
    fs::write(dstack.home.path().join("task.dstack.yml"), task.to_string())?;
    median("dstack: `apply` to launch", 5, || {
        dstack.lambda.time_launches(1, || dstack.cli("apply -f task.dstack.yml -y -d"))
    })?;
    median("dstack: a submit through its Python API, to launch", 5, || dstack.submit(1))?;
    median("dstack: `ps`", 5, || time(|| dstack.cli("ps")))?;
    drop(dstack);

    let dstack = Dstack::start(bench)?;
    starts.push(dstack.ready_after);
    dstack.apply_fleet()?;
    median("dstack: 100 jobs to 100 launches, through its Python API", 1, || dstack.submit(100))?;
    show(
        "dstack: calls a minute while 100 machines boot",
        dstack.lambda.calls_in_the_next_minute(),
    );
    drop(dstack);

    starts.push(Dstack::start(bench)?.ready_after);
    show_times("dstack: from a cold start until it is ready", starts);
    Ok(())
}

impl<'a> Dstack<'a> {
    fn start(bench: &'a Bench) -> Result<Self> {
        let (home, lambda) = (bench.folder()?, Lambda::start()?);
        let backend =
            json!({"type": "lambda", "creds": {"type": "api_key", "api_key": lambda::KEY}});
        let config = json!({"projects": [{"name": "main", "backends": [backend]}]});
        // The second file keeps its client from looking for an update.
        let files = [
            (".dstack/server", "config.yml", config.to_string()),
            (".cache/.dstack/cli", "last_check", String::new()),
        ];
        for (folder, name, text) in files {
            fs::create_dir_all(home.path().join(folder))?;
            fs::write(home.path().join(folder).join(name), text)?;
        }
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let log_path = home.path().join("server.log");
        let (log, mut command) =
            (File::create(&log_path)?, bench.peer_script("dstack", "dstack_server.py"));
        command.args([
            &lambda.endpoint(),
            &lambda.offer.instance_type,
            conformance::lambda::REGION,
        ]);
        command.envs([
            ("DSTACK_SERVER_ADMIN_TOKEN", "token-of-the-benchmark"),
            ("DSTACK_SERVER_HOST", "127.0.0.1"),
            ("DSTACK_SERVER_PORT", &address.port().to_string()),
            ("DSTACK_DEFAULT_CREDS_DISABLED", "1"),
            ("DSTACK_UPDATE_DEFAULT_PROJECT", "1"),
        ]);
        let started = Instant::now();
        command.env("HOME", home.path()).stdout(log.try_clone()?).stderr(log);
        let mut server = Daemon(command.spawn()?);
        // It listens only once it is ready.
        while std::net::TcpStream::connect(address).is_err() {
            ensure!(server.0.try_wait()?.is_none(), "{}", fs::read_to_string(&log_path)?);
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(Self { bench, server, lambda, home, ready_after: started.elapsed() })
    }

    fn apply_fleet(&self) -> Result<String> {
        let fleet = json!({"type": "fleet", "name": "bench", "nodes": "0..500"});
        fs::write(self.home.path().join("fleet.dstack.yml"), fleet.to_string())?;
        self.cli("apply -f fleet.dstack.yml -y -d")
    }

    fn cli(&self, words: &str) -> Result<String> {
        self.run(process::bare(self.bench.peers.join("dstack/bin/dstack")).args(words.split(' ')))
    }

    /// The time that its client takes to start is left out.
    fn submit(&self, jobs: usize) -> Result<Duration> {
        let mut script = self.bench.peer_script("dstack", "dstack_submit.py");
        let submit = || self.run(script.arg(jobs.to_string()));
        let (began, launched) = self.lambda.last_of_launches(jobs, submit)?;
        Ok(launched.duration_since(began.trim().parse::<Timestamp>()?).try_into()?)
    }

    fn run(&self, command: &mut Command) -> Result<String> {
        output(command.env("HOME", self.home.path()).current_dir(self.home.path()))
    }
}
