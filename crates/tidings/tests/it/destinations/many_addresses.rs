//! A name with several addresses, of which some are dead. Only Linux has more than one IPv4 address
//! on loopback.
#![cfg(target_os = "linux")]

use std::{net::SocketAddr, time::Duration};

use serde_json::json;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::harness::{CertificateAuthority, Receiver, Reply, TestServer, as_str};

/// An address that neither accepts nor refuses. Linux ignores new connections to a listener whose
/// queue is full.
struct SilentAddress {
    _listener: TcpListener,
    _queued: TcpStream,
}

impl SilentAddress {
    async fn bind(address: SocketAddr) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(address).unwrap();
        Self {
            _listener: socket.listen(0).unwrap(),
            _queued: TcpStream::connect(address).await.unwrap(),
        }
    }
}

#[tokio::test]
async fn the_last_of_many_addresses_gets_its_turn_when_the_others_are_silent() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let mut silent = Vec::new();
    let mut addresses = Vec::new();
    for host in 2..=10 {
        let address = SocketAddr::from(([127, 0, 0, host], receiver.address.port()));
        silent.push(SilentAddress::bind(address).await);
        addresses.push(address.ip().to_string());
    }
    addresses.push("127.0.0.1".into());
    let addresses: Vec<_> = addresses.iter().map(String::as_str).collect();
    server.hosts.set("many.example", &addresses);
    let url = receiver.url_with_host("many.example");
    let fields = json!({"retry": {"timeoutSeconds": 2}});
    server.acme.create_endpoint("a", &url, fields).await;

    server.acme.publish("t").await;

    server.acme.wait_for_delivery("a", "success", 1).await;
}

#[tokio::test]
async fn an_address_that_stalls_the_handshake_gives_way_to_the_next() {
    let authority = CertificateAuthority::new();
    let server = TestServer::start(&format!("ca_file = '{}'", authority.certificate_path())).await;
    let receiver = Receiver::start_tls(&authority, "two.example").await;
    let stalling_address = SocketAddr::from(([127, 0, 0, 2], receiver.address.port()));
    let _stalling = TcpListener::bind(stalling_address).await.unwrap();
    server.hosts.set("two.example", &["127.0.0.2", "127.0.0.1"]);
    let url = receiver.url_with_host("two.example");
    let fields = json!({"retry": {"timeoutSeconds": 1}});
    server.acme.create_endpoint("a", &url, fields).await;

    server.acme.publish("t").await;

    server.acme.wait_for_delivery("a", "success", 1).await;
}

#[tokio::test]
async fn a_slow_handshake_is_not_given_up_for_silent_addresses() {
    let authority = CertificateAuthority::new();
    let server = TestServer::start(&format!("ca_file = '{}'", authority.certificate_path())).await;
    let receiver = Receiver::start_tls(&authority, "slow.example").await;
    let address_of = |host| SocketAddr::from(([127, 0, 0, host], receiver.address.port()));
    let slow = TcpListener::bind(address_of(3)).await.unwrap();
    let mut silent = Vec::new();
    for host in [2, 4, 5, 6, 7] {
        silent.push(SilentAddress::bind(address_of(host)).await);
    }
    let addresses = [2, 3, 4, 5, 6, 7].map(|host| address_of(host).ip().to_string());
    let addresses = addresses.each_ref().map(String::as_str);
    server.hosts.set("slow.example", &addresses);
    let url = receiver.url_with_host("slow.example");
    let fields = json!({"retry": {"timeoutSeconds": 1}});
    server.acme.create_endpoint("a", &url, fields).await;

    server.acme.publish("t").await;

    // The handshake is held up for twice as long as it takes every address to begin.
    let (mut sender, _) = slow.accept().await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    let mut upstream = TcpStream::connect(receiver.address).await.unwrap();
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut sender, &mut upstream).await });
    server.acme.wait_for_delivery("a", "success", 1).await;
}

#[tokio::test]
async fn a_timeout_says_how_far_the_attempt_came() {
    let server = TestServer::start("").await;
    let mute = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mute_address = mute.local_addr().unwrap();
    let silent_address = SocketAddr::from(([127, 0, 0, 2], mute_address.port()));
    let _silent = SilentAddress::bind(silent_address).await;
    let cases = [
        (
            "a",
            format!("http://{silent_address}/"),
            "accept a connection",
        ),
        ("b", format!("https://{mute_address}/"), "TLS handshake"),
        ("c", format!("http://{mute_address}/"), "did not answer"),
    ];
    for (id, url, _) in &cases {
        server.acme.create_endpoint(id, url, json!({})).await;
    }

    server.acme.publish("t").await;
    let mut connections = Vec::new();
    for _ in 0..2 {
        let (stream, _) = mute.accept().await.unwrap();
        stream.peek(&mut [0]).await.unwrap();
        connections.push(stream);
    }
    server.wait_for_due_work().await;
    server.advance_secs(15);

    for (id, _, stage) in cases {
        let delivery = server.acme.wait_for_delivery(id, "failed", 1).await;
        assert_eq!(delivery["errorCode"], "timeout");
        assert!(as_str(&delivery["lastError"]).contains(stage), "{delivery}");
    }
}
