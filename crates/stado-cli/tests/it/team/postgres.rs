//! PostgreSQL for tests: a database on the shared server, or a server of a test's own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;

use crate::support::block_on;

pub const PASSWORD: &str = "pa55/w@rd";

/// The URL of a new, empty database.
pub fn fresh_database() -> String {
    let server = std::env::var("STADO_TEST_POSTGRES").expect("STADO_TEST_POSTGRES is not set");
    let name = format!("stado_{:x}", fastrand::u64(..));
    block_on(async {
        let mut admin = PgConnection::connect(&format!("{server}/postgres")).await.unwrap();
        let create = AssertSqlSafe(format!("CREATE DATABASE {name}"));
        sqlx::raw_sql(create).execute(&mut admin).await.unwrap();
    });
    format!("{server}/{name}")
}

/// For a test that has a network of its own, and so the usual port. It asks for a password.
pub struct Server(TempDir);

impl Server {
    pub const URL: &str = "postgres://postgres:pa55%2Fw%40rd@127.0.0.1/postgres";

    pub fn new() -> Self {
        let server = Self(tempfile::tempdir().unwrap());
        let folder = server.0.path();
        fs::write(folder.join("password"), PASSWORD).unwrap();
        assert!(Command::new("chown").arg("postgres").arg(folder).status().unwrap().success());
        server.run(
            "initdb",
            &["--auth=scram-sha-256", "--pwfile=password", "--no-sync", "--locale=C"],
        );
        server.start();
        server
    }

    pub fn start(&self) {
        self.run("pg_ctl", &["--wait", "-l", "log", "-o", "-h 127.0.0.1 -k ''", "start"]);
    }

    /// Stops the server without a checkpoint, as a power cut would.
    pub fn crash(&self) {
        self.run("pg_ctl", &["--wait", "-m", "immediate", "stop"]);
    }

    fn run(&self, program: &str, arguments: &[&str]) {
        let mut command = Command::new("runuser");
        command.args(["-u", "postgres", "--"]).arg(programs().join(program));
        let output = command.args(["-D", "data"]).args(arguments).current_dir(self.0.path());
        let output = output.output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // It leaves shared memory behind if it is killed with its namespace.
        if !std::thread::panicking() {
            self.crash();
        }
    }
}

fn programs() -> PathBuf {
    let versions = fs::read_dir(Path::new("/usr/lib/postgresql")).unwrap();
    versions.map(|version| version.unwrap().path().join("bin")).max().unwrap()
}
