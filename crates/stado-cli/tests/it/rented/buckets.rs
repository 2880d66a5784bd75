//! A rented machine's transfers with a bucket, counted on their way to it and to the coordinator.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use conformance::isolation::Network;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::fixture::Fixture;
use crate::support::{assert_contains, wait_until, write_random_bytes};

const SECRET: &str = "secret-of-the-bucket";
const URL_LIFETIME: Duration = Duration::from_secs(3);
/// No port is taken in the test's own network.
const PLAIN_URL: &str = "http://127.0.0.1:8333/data";
const TLS_PORT: u16 = 8443;

/// SeaweedFS with the bucket `data`, and a certificate for [`Network::ADDRESS`].
struct Seaweed {
    server: Child,
    folder: TempDir,
}

impl Seaweed {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let certificates = format!(
            "{new} -subj /CN=root -keyout root.key -out root.pem && {new} -subj /CN=bucket -keyout \
             server.key -out server.pem -CA root.pem -CAkey root.key -addext \
             basicConstraints=CA:FALSE -addext subjectAltName=IP:{}",
            Network::ADDRESS
        );
        shell(folder.path(), &certificates).unwrap();
        let weed = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/seaweedfs/bin/weed");
        let arguments = format!(
            "server -dir=. -ip=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=256 \
             -volume.max=32 -filer.localSocket=filer -s3 -s3.localSocket=s3 -s3.port.iceberg=0 \
             -s3.port.https={TLS_PORT} -s3.cert.file=server.pem -s3.key.file=server.key"
        );
        let mut command = Command::new(weed);
        command.args(arguments.split(' ')).current_dir(&folder).env_clear();
        command.env("AWS_ACCESS_KEY_ID", "stado").env("AWS_SECRET_ACCESS_KEY", SECRET);
        let server = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let seaweed = Self { server, folder };
        seaweed.curl(&format!("--retry-all-errors -X PUT {PLAIN_URL}"));
        seaweed
    }

    /// The server answers 500 to an upload until its first volume is ready.
    #[track_caller]
    fn curl(&self, rest: &str) -> String {
        let line = format!(
            "curl -fsS --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 --user stado:{SECRET} \
             -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' --retry 120 --retry-delay 1 {rest}"
        );
        shell(self.folder.path(), &line).unwrap()
    }
}

impl Drop for Seaweed {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

fn shell(folder: &Path, line: &str) -> Result<String, String> {
    let output = Command::new("sh").args(["-c", line]).current_dir(folder).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// Passes connections on, and counts the bytes of both directions.
struct Meter {
    address: SocketAddr,
    machines: Arc<Lane>,
    coordinator: Arc<Lane>,
    _runtime: tokio::runtime::Runtime,
}

#[derive(Default)]
struct Lane {
    bytes: AtomicU64,
    /// The traffic stalls at this count. A change cuts the open connections.
    limit: watch::Sender<Option<u64>>,
}

impl Meter {
    fn before(server: SocketAddr) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind((Network::ADDRESS, 0))).unwrap();
        let address = listener.local_addr().unwrap();
        let [machines, coordinator] = [(); 2].map(|()| Arc::new(Lane::default()));
        let lanes = [machines.clone(), coordinator.clone()];
        runtime.spawn(async move {
            while let Ok((near, from)) = listener.accept().await {
                let lane = lanes[usize::from(from.ip() == Network::ADDRESS)].clone();
                tokio::spawn(async move { lane.join(near, server).await });
            }
        });
        Self { address, machines, coordinator, _runtime: runtime }
    }
}

impl Lane {
    fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    async fn join(&self, mut near: TcpStream, server: SocketAddr) -> std::io::Result<()> {
        let mut limit = self.limit.subscribe();
        let mut far = TcpStream::connect(server).await?;
        let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
        tokio::select! {
            _ = limit.changed() => Ok(()),
            ended = self.copy(from_near, to_far) => ended,
            ended = self.copy(from_far, to_near) => ended,
        }
    }

    async fn copy(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> std::io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = from.read(&mut buffer).await? {
            if self.is_stalled() {
                return std::future::pending().await;
            }
            to.write_all(&buffer[..length]).await?;
            self.bytes.fetch_add(length as u64, Ordering::Relaxed);
        }
        Ok(())
    }

    fn is_stalled(&self) -> bool {
        self.limit.borrow().is_some_and(|limit| self.bytes() >= limit)
    }

    /// Waits for the stall, cuts the connections once their URLs have expired, and sets a new limit.
    fn cut_after_expiry(&self, next_limit: Option<u64>) {
        wait_until("the transfer is under way", || self.is_stalled());
        std::thread::sleep(URL_LIFETIME + Duration::from_secs(1));
        self.limit.send_replace(next_limit);
    }
}

#[test]
#[ignore = "needs root, unshare, ip, curl, openssl and SeaweedFS in target/seaweedfs"]
fn a_machine_reads_and_writes_a_bucket_directly_by_urls_that_it_renews() {
    let Some(mut fixture) = Fixture::booting() else { return };
    let seaweed = Seaweed::start();
    let folder = seaweed.folder.path();
    write_random_bytes(&folder.join("large"), 100, 1);
    seaweed.curl(&format!("-T large {PLAIN_URL}/in/large"));
    seaweed.curl(&format!("-T root.pem '{PLAIN_URL}/in/small/[1-150]'"));
    let bucket = Meter::before((Ipv4Addr::LOCALHOST, TLS_PORT).into());
    let link = Meter::before(fixture.address);
    fixture.stado.env("SSL_CERT_FILE", folder.join("root.pem"));
    fixture.set("coordinator.public_url", &format!("https://{}", link.address));
    fixture.set("data.s3.endpoint", &format!("https://{}", bucket.address));
    fixture.set("data.url_lifetime", &format!("{}s", URL_LIFETIME.as_secs()));
    fixture.set("machines.idle_timeout", "1h");
    let stado = &fixture.stado;
    let key = format!(r#"{{"access_key_id": "stado", "secret_access_key": "{SECRET}"}}"#);
    let put = ["credentials", "item", "put", "--role", "data-s3", "--type", "bundle"];
    stado.run_with_input(&put, &key).success();

    let first = stado.run(&["run", "--vram=24", "--", "echo $STADO_OUTPUT_DIR"]).success().stdout;
    let agent_folder = Path::new(first.trim()).ancestors().nth(3).unwrap().display();
    let machine = fixture.machine(0);
    let root = std::fs::read_to_string(folder.join("root.pem")).unwrap();
    machine.run(&format!("echo '{root}' >>/etc/ssl/certs/ca-certificates.crt")).unwrap();

    let link_before = link.machines.bytes();
    bucket.machines.limit.send_replace(Some(30 << 20));
    let line = "cp $STADO_INPUT_DIR/in/large out/copy; ls $STADO_INPUT_DIR/in/small | wc -l >count";
    let data =
        ["--input=in=s3://data/in", "--mount=out=s3://data/out", "--output-to=s3://data/results"];
    let run = stado.spawn(&[&["run", "--vram=24"], &data[..], &["--", line]].concat());
    // Once in the download, and once in the upload.
    bucket.machines.cut_after_expiry(Some(130 << 20));
    bucket.machines.cut_after_expiry(None);
    run.finish().success();
    assert_eq!((fixture.job("b2")["attempts"].as_u64(), fixture.billed().len()), (Some(1), 1));
    seaweed.curl(&format!("{PLAIN_URL}/out/copy | cmp - large"));
    assert_eq!(seaweed.curl(&format!("{PLAIN_URL}/results/count")), "150\n");

    let direct = bucket.machines.bytes();
    let carried = link.machines.bytes() - link_before + bucket.coordinator.bytes();
    let peaks = fixture.peak_memory(&machine);
    println!("{direct} bytes went directly, and {carried} by the coordinator; peak MiB {peaks:?}");
    assert!((200 << 20..250 << 20).contains(&direct) && carried < direct / 100);

    // The agent's folder, and all that it has in memory.
    let dump = format!(
        r#"find {agent_folder} -type f -size -1024k -exec cat {{}} +
        for status in $(grep -ls '^Name:.stado' /proc/[0-9]*/status); do
            grep ' rw' ${{status%/*}}/maps | while IFS='- ' read -r from to _; do
                dd if=${{status%/*}}/mem bs=4096 skip=$((16#$from / 4096)) \
                    count=$(((16#$to - 16#$from) / 4096)) 2>/dev/null
            done
        done"#
    );
    let found =
        machine.run(&format!("({dump}) | grep -aoF -e {SECRET} -e s3://data/out | sort -u"));
    let found = found.unwrap();
    assert_contains(&found, "s3://data/out");
    assert!(!found.contains(SECRET));
}
