//! Tests of the listener, against a mock gateway.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use http::HeaderMap;
use stado_core::GpuCloud;
use stado_core::gpu_cloud::{Machine, MachineRef, MachineState, Reach, SshAddress};
use stado_salad::Salad;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};
use tokio_tungstenite::{WebSocketStream, accept_hdr_async};

use crate::adapter;

const TIMEOUT: Duration = Duration::from_mins(1);

async fn start() -> (TcpListener, Salad) {
    let gateway = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", gateway.local_addr().unwrap());
    (gateway, adapter(&endpoint, |config| config.ping_interval = Duration::from_millis(20)))
}

async fn reach(salad: &Salad, name: &str) -> Reach {
    let mut machine = Machine::new(MachineRef::new(name), name, MachineState::Unknown, "");
    let host = format!("{name}.gateway.invalid");
    machine.ssh = Some(SshAddress::new(host, 443, "root"));
    salad.reach(&machine).await.unwrap()
}

async fn dial(address: &SshAddress) -> std::io::Result<TcpStream> {
    TcpStream::connect((address.host.as_str(), address.port)).await
}

#[allow(clippy::result_large_err)]
async fn accept(gateway: &TcpListener) -> (WebSocketStream<TcpStream>, HeaderMap) {
    let (connection, _) = timeout(TIMEOUT, gateway.accept()).await.unwrap().unwrap();
    let mut headers = HeaderMap::new();
    let note = |request: &Request, response: Response| {
        headers = request.headers().clone();
        Ok(response)
    };
    (accept_hdr_async(connection, note).await.unwrap(), headers)
}

async fn refuse(gateway: &TcpListener, status: u16) {
    let (connection, _) = timeout(TIMEOUT, gateway.accept()).await.unwrap().unwrap();
    let mut lines = BufReader::new(connection).lines();
    while !lines.next_line().await.unwrap().unwrap().is_empty() {}
    let answer = format!("HTTP/1.1 {status} No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
    lines.get_mut().write_all(answer.as_bytes()).await.unwrap();
}

async fn rest_of(mut caller: TcpStream) -> Vec<u8> {
    let mut rest = Vec::new();
    let _ = timeout(TIMEOUT, caller.read_to_end(&mut rest)).await.unwrap();
    rest
}

#[tokio::test]
async fn a_connection_retries_503s_and_loses_no_data_in_either_direction() {
    let (gateway, salad) = start().await;
    let reach = reach(&salad, "worker").await;
    let mut caller = dial(reach.address()).await.unwrap();
    caller.write_all(b"early").await.unwrap();
    refuse(&gateway, 503).await;
    refuse(&gateway, 503).await;
    let (mut socket, headers) = accept(&gateway).await;
    assert_eq!(headers["host"], "worker.gateway.invalid");
    assert!(!format!("{headers:?}").contains("secret-key"), "{headers:?}");
    while socket.next().await.unwrap().unwrap() != Message::binary(&b"early"[..]) {}
    socket.send(Message::binary(&b"last words"[..])).await.unwrap();
    socket.close(None).await.unwrap();
    assert_eq!(rest_of(caller).await, b"last words");
}

#[tokio::test]
async fn an_idle_connection_pings_and_the_listener_outlives_a_cut_and_a_refusal() {
    let (gateway, salad) = start().await;
    let reach = reach(&salad, "worker").await;
    for _ in 0..2 {
        let caller = dial(reach.address()).await.unwrap();
        let (mut socket, _) = accept(&gateway).await;
        for _ in 0..3 {
            assert!(timeout(TIMEOUT, socket.next()).await.unwrap().unwrap().unwrap().is_ping());
        }
        drop(socket);
        assert_eq!(rest_of(caller).await, b"");

        let caller = dial(reach.address()).await.unwrap();
        refuse(&gateway, 404).await;
        assert_eq!(rest_of(caller).await, b"");
    }
}

#[tokio::test]
async fn a_node_that_does_not_read_applies_backpressure() {
    let (gateway, salad) = start().await;
    let reach = reach(&salad, "worker").await;
    let mut caller = dial(reach.address()).await.unwrap();
    let _unread = accept(&gateway).await;
    let (mebibyte, mut written) = (vec![0; 1 << 20], 0);
    while timeout(Duration::from_secs(1), caller.write_all(&mebibyte)).await.is_ok() {
        written += 1;
        assert!(written < 128, "the listener keeps what it cannot send");
    }
}

#[tokio::test]
async fn a_node_has_one_listener_which_ends_with_its_last_reach_or_its_release() {
    let (gateway, salad) = start().await;
    let first = reach(&salad, "worker").await;
    let second = reach(&salad, "worker").await;
    let other = reach(&salad, "other").await;
    assert!(first.address() == second.address() && first.address() != other.address());

    drop(first);
    let address = second.address().clone();
    let other_address = other.address();
    let callers = [dial(&address).await.unwrap(), dial(other_address).await.unwrap()];
    let _sockets = (accept(&gateway).await, accept(&gateway).await);
    drop((second, gateway));
    salad.release(&MachineRef::new("other")).await.unwrap_err();
    for caller in callers {
        assert_eq!(rest_of(caller).await, b"");
    }
    let closed = async {
        while dial(&address).await.is_ok() || dial(other_address).await.is_ok() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(TIMEOUT, closed).await.unwrap();
}
