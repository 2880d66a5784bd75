//! PostgreSQL with TLS and behind PgBouncer, each a real one that the test starts.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::{Pid, Signal, kill_process};
use stado_store::{Store, StoreError};
use tempfile::TempDir;

struct Server {
    child: Child,
    port: u16,
    stop: Signal,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.child), self.stop);
        let _ = self.child.wait();
    }
}

/// Neither program runs as root.
fn as_postgres(program: impl AsRef<Path>, folder: &Path) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--reuid=postgres", "--regid=postgres", "--clear-groups"]).arg(program.as_ref());
    command.current_dir(folder).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

fn postgres_program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").unwrap().map(|entry| entry.unwrap().path());
    versions.map(|version| version.join("bin").join(name)).filter(|it| it.exists()).max().unwrap()
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn start(command: &mut Command, port: u16, stop: Signal, is_ready: impl Fn() -> bool) -> Server {
    let mut server = Server { child: command.spawn().unwrap(), port, stop };
    while !is_ready() {
        assert_eq!(server.child.try_wait().unwrap(), None, "{command:?} has ended");
        std::thread::sleep(Duration::from_millis(50));
    }
    server
}

/// Its certificate is for `localhost`, and that of its authority is `root.pem` in its folder.
fn postgres() -> (Server, TempDir) {
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path();
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "an authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let own = CertificateParams::new(["localhost".to_owned()]).unwrap();
    fs::write(folder.join("root.pem"), authority.pem()).unwrap();
    fs::write(folder.join("own.pem"), own.signed_by(&key, &authority).unwrap().pem()).unwrap();
    fs::write(folder.join("own.key"), key.serialize_pem()).unwrap();
    fs::set_permissions(folder.join("own.key"), fs::Permissions::from_mode(0o600)).unwrap();
    assert!(Command::new("chown").args(["-R", "postgres"]).arg(folder).status().unwrap().success());

    let mut initdb = as_postgres(postgres_program("initdb"), folder);
    assert!(initdb.args(["--auth=trust", "--no-sync", "data"]).status().unwrap().success());
    let port = free_port();
    let address = ["-h", "127.0.0.1", "-p", &port.to_string()].map(str::to_owned);
    let mut postgres = as_postgres(postgres_program("postgres"), folder);
    postgres.args(["-D", "data", "-k", ""]).args(&address);
    postgres.args(["--ssl=on", "--ssl-cert-file=../own.pem", "--ssl-key-file=../own.key"]);
    let is_ready = || {
        as_postgres(postgres_program("pg_isready"), folder)
            .args(&address)
            .status()
            .unwrap()
            .success()
    };
    (start(&mut postgres, port, Signal::QUIT, is_ready), temporary)
}

fn pgbouncer(database: &Server, folder: &Path, settings: &str) -> Server {
    let (port, theirs) = (free_port(), database.port);
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={theirs} user=postgres\n[pgbouncer]\n\
         listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
         {settings}\n"
    );
    fs::write(folder.join("pgbouncer.ini"), settings).unwrap();
    let mut command = as_postgres("/usr/sbin/pgbouncer", folder);
    let is_ready = || TcpStream::connect(("127.0.0.1", port)).is_ok();
    // It has no handler for SIGQUIT, which a shell's background job inherits as ignored.
    start(command.arg("pgbouncer.ini"), port, Signal::KILL, is_ready)
}

async fn use_store(host: &str, server: &Server, options: &str) -> Result<(), StoreError> {
    let url = format!("postgres://postgres@{host}:{}/postgres?{options}", server.port);
    let store = Store::open_server(&url, "there", 4).await?;
    let used = async {
        store.delete_notices(jiff::Timestamp::now()).await?;
        store.live().await
    };
    let used = used.await;
    store.close().await;
    used.map(|_| ())
}

#[track_caller]
fn assert_advice(result: Result<(), StoreError>, advice: &str) {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(advice) && !error.is_outage(), "{error}");
}

#[tokio::test]
#[ignore = "needs root and postgresql"]
async fn tls_works_and_each_failed_check_names_its_fix() {
    let (server, folder) = postgres();
    let root = format!("sslrootcert={}/root.pem", folder.path().display());
    let (full, ca) = (format!("sslmode=verify-full&{root}"), format!("sslmode=verify-ca&{root}"));
    use_store("127.0.0.1", &server, "sslmode=require").await.unwrap();
    use_store("localhost", &server, &full).await.unwrap();
    use_store("127.0.0.1", &server, &ca).await.unwrap();
    assert_advice(use_store("localhost", &server, "sslmode=verify-full").await, "sslrootcert=FILE");
    assert_advice(use_store("127.0.0.1", &server, &full).await, "sslmode=verify-ca");
    assert_advice(use_store("localhost", &server, &format!("{full}.gone")).await, "root.pem.gone");
}

#[tokio::test]
#[ignore = "needs root, postgresql and pgbouncer"]
async fn pgbouncer_works_once_it_has_the_settings_that_the_errors_name() {
    const IGNORE: &str = "ignore_startup_parameters = extra_float_digits";
    let (database, folder) = postgres();
    let stock = pgbouncer(&database, folder.path(), "");
    assert_advice(use_store("127.0.0.1", &stock, "").await, IGNORE);

    let by_session = pgbouncer(&database, folder.path(), IGNORE);
    // The second time, it is given server connections that were used before.
    for _ in 0..2 {
        use_store("127.0.0.1", &by_session, "").await.unwrap();
    }
    assert_advice(use_store("127.0.0.1", &by_session, "sslmode=require").await, "turn on TLS");

    let settings = format!("{IGNORE}\npool_mode = transaction");
    let by_transaction = pgbouncer(&database, folder.path(), &settings);
    assert_advice(use_store("127.0.0.1", &by_transaction, "").await, "pool_mode = session");
}
