//! Each way that TLS fails is explained by its cause and its remedy.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, date_time_ymd,
};
use rustls::{
    RootCertStore, ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer},
    server::{NoClientAuth, WebPkiClientVerifier, danger::ClientCertVerifier},
};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;

use crate::harness::{Receiver, Reply, TestServer, as_str};

const HOST: &str = "hooks.example";

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority(name: &str, parent: Option<&Authority>) -> Authority {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key = KeyPair::generate().unwrap();
    match parent {
        Some(parent) => CertifiedIssuer::signed_by(params, key, parent).unwrap(),
        None => CertifiedIssuer::self_signed(params, key).unwrap(),
    }
}

/// What a receiver shows in its handshake.
struct Identity {
    chain: Vec<CertificateDer<'static>>,
    key: KeyPair,
}

impl Identity {
    /// A certificate for [`HOST`], unless `edit` changes that. With no issuer it is self-signed.
    fn new(issuer: Option<&Authority>, edit: impl Fn(&mut CertificateParams)) -> Self {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new([HOST.to_owned()]).unwrap();
        edit(&mut params);
        let certificate = match issuer {
            Some(issuer) => params.signed_by(&key, issuer),
            None => params.self_signed(&key),
        };
        Self {
            chain: vec![certificate.unwrap().into()],
            key,
        }
    }

    fn with_intermediate(mut self, intermediate: &Authority) -> Self {
        self.chain.push(intermediate.der().clone());
        self
    }

    async fn serve(self, clients: Arc<dyn ClientCertVerifier>) -> Receiver {
        let key = PrivateKeyDer::Pkcs8(self.key.serialize_der().into());
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients)
            .with_single_cert(self.chain, key)
            .unwrap();
        let tls = TlsAcceptor::from(Arc::new(config));
        Receiver::bind(([127, 0, 0, 1], 0).into(), Some(tls), Reply::Status(204)).await
    }
}

/// Starts a server that trusts `root`, with the endpoint `a`.
async fn start_trusting(root: &Authority) -> TestServer {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, root.pem()).unwrap();
    let server = TestServer::start(&format!("ca_file = '{}'", file.path().display())).await;
    server.hosts.set(HOST, &["127.0.0.1"]);
    let url = format!("https://{HOST}/");
    server.acme.create_endpoint("a", &url, json!({})).await;
    server
}

async fn publish_to(server: &TestServer, port: u16) {
    let url = format!("https://{HOST}:{port}/");
    server.acme.update_endpoint("a", json!({"url": url})).await;
    server.acme.publish("t").await;
}

async fn assert_explained(server: &TestServer, cause: &str) {
    let delivery = server.acme.wait_for_delivery("a", "failed", 1).await;
    assert_eq!(delivery["errorCode"], "tls", "{delivery}");
    let error = as_str(&delivery["lastError"]);
    assert!(error.contains(cause), "{cause}: {error}");
    assert!(error.contains(". "), "there is no remedy: {error}");

    // A library's own wording shows in brackets, quotes or names such as `UnknownIssuer`.
    let has_camel_case = error
        .as_bytes()
        .windows(2)
        .any(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
    assert!(
        !has_camel_case && !error.contains(['(', '{', '"']),
        "{error}"
    );
}

#[tokio::test]
async fn each_fault_of_a_certificate_is_named() {
    let root = authority("root", None);
    let intermediate = authority("intermediate", Some(&root));
    let stranger = authority("stranger", None);
    let impostor = authority("root", None);
    let server = start_trusting(&root).await;
    let trusted = |edit: fn(&mut CertificateParams)| Identity::new(Some(&root), edit);

    for (identity, cause) in [
        (
            trusted(|params| params.not_after = date_time_ymd(2020, 3, 4)),
            "expired at 2020-03-04",
        ),
        (
            trusted(|params| params.not_before = date_time_ymd(3000, 3, 4)),
            "not valid until 3000-03-04",
        ),
        (
            trusted(|params| {
                let names = ["a.example", "b.example", "c.example", "d.example"];
                *params = CertificateParams::new(names.map(String::from)).unwrap();
            }),
            "is for a.example, b.example, c.example and others, not for hooks.example",
        ),
        (
            trusted(|params| params.subject_alt_names.clear()),
            "subject alternative names",
        ),
        (
            trusted(|params| {
                params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth]
            }),
            "not meant for a server",
        ),
        (Identity::new(None, |_| ()), "is self-signed"),
        (
            Identity::new(None, |params| {
                params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            }),
            "as a self-signed one often is",
        ),
        (
            Identity::new(Some(&intermediate), |_| ()),
            "without the intermediate ones",
        ),
        (
            Identity::new(Some(&stranger), |_| ()).with_intermediate(&stranger),
            "is not from a trusted authority, or its chain",
        ),
        (
            Identity::new(Some(&impostor), |_| ()),
            "a signature does not match",
        ),
    ] {
        let receiver = identity.serve(Arc::new(NoClientAuth)).await;
        publish_to(&server, receiver.address.port()).await;

        assert_explained(&server, cause).await;
        assert_eq!(receiver.count(), 0);
    }

    let complete = Identity::new(Some(&intermediate), |_| ()).with_intermediate(&intermediate);
    let receiver = complete.serve(Arc::new(NoClientAuth)).await;
    publish_to(&server, receiver.address.port()).await;
    server.acme.wait_for_delivery("a", "success", 1).await;
}

#[tokio::test]
async fn a_demand_for_a_client_certificate_is_named() {
    let root = authority("root", None);
    let server = start_trusting(&root).await;
    let mut roots = RootCertStore::empty();
    roots.add(root.der().clone()).unwrap();
    let clients =
        WebPkiClientVerifier::builder_with_provider(roots.into(), default_provider().into());
    let identity = Identity::new(Some(&root), |_| ());
    let receiver = identity.serve(clients.build().unwrap()).await;

    publish_to(&server, receiver.address.port()).await;

    assert_explained(&server, "demands a client certificate").await;
}

#[tokio::test]
async fn each_way_to_refuse_a_handshake_is_named() {
    let server = start_trusting(&authority("root", None)).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let alert = |code: u8| vec![0x15, 3, 1, 0, 2, 2, code];
    let tls_1_0_hello = [
        &[0x16, 3, 1, 0, 42, 2, 0, 0, 38, 3, 1][..],
        &[7; 32],
        &[0, 0, 0x2f, 0],
    ];

    for (answer, cause) in [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n".into(), "plain HTTP"),
        (Vec::new(), "closed the connection"),
        (tls_1_0_hello.concat(), "old version of TLS"),
        (alert(70), "old version of TLS"),
        (alert(40), "no cipher in common"),
        (alert(80), "an error of its own"),
        (alert(112), "does not know the URL's host name"),
        (alert(120), "does not offer HTTP/1.1"),
        (alert(250), "broke it off"),
        (vec![0x16, 3, 3, 0, 4, 99, 0, 0, 0], "does not follow"),
    ] {
        publish_to(&server, port).await;
        let (mut stream, _) = listener.accept().await.unwrap();
        stream
            .read_buf(&mut Vec::with_capacity(8192))
            .await
            .unwrap();
        stream.write_all(&answer).await.unwrap();
        stream.shutdown().await.unwrap();

        assert_explained(&server, cause).await;
    }
}

#[tokio::test]
async fn plain_http_to_a_tls_port_is_named() {
    let root = authority("root", None);
    let server = start_trusting(&root).await;
    let identity = Identity::new(Some(&root), |_| ());
    let receiver = identity.serve(Arc::new(NoClientAuth)).await;
    let url = format!("http://{}/", receiver.address);
    server.acme.update_endpoint("a", json!({"url": url})).await;

    server.acme.publish("t").await;

    let delivery = server.acme.wait_for_delivery("a", "failed", 1).await;
    assert!(
        as_str(&delivery["lastError"]).contains("https://"),
        "{delivery}"
    );
}
