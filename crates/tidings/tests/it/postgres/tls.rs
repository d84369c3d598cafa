//! Each way in which libpq can be told to use TLS is honoured, or refused by name.

use std::{fs, sync::Arc};

use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use tidings_testbed::Postgres;
use tokio::{
    io,
    net::{TcpListener, TcpStream},
    process::Command,
};
use tokio_rustls::TlsAcceptor;

use crate::harness::{CertificateAuthority, Installation, TestStore};

/// What a server prints once it has started.
const STARTS: &str = "listening";
const NO_TLS: &str = "server does not support TLS";

/// Builds `tidings serve` on the installation's database, with the installation's directory as
/// `HOME`.
///
/// `settings` are separated by spaces. Those that begin with `PG` are variables, and the others go
/// in the URL.
fn serve(installation: &Installation, settings: &str) -> Command {
    let (variables, parameters): (Vec<_>, Vec<_>) =
        settings.split(' ').partition(|word| word.starts_with("PG"));
    let url = format!(
        "{}?password=hunter2&{}",
        installation.store.expect_postgres().url(),
        parameters.join("&")
    );

    let mut command = installation.serve_command(&["--database-url", &url]);
    command.env("HOME", installation.path(""));
    for variable in variables {
        let (name, value) = variable.split_once('=').unwrap();
        command.env(name, value);
    }
    command
}

/// Starts a server for each case. A case is some settings for [`serve`], and either [`STARTS`] or
/// words of the expected error. No output may show the password.
async fn assert_outcomes(installation: &Installation, cases: &[(&str, &str)]) {
    for &(settings, expected) in cases {
        let mut command = serve(installation, settings);
        let output = match expected {
            STARTS => installation.spawn(&mut command).await.output(),
            _ => Installation::expect_failure(&mut command).await,
        };

        assert!(output.contains(expected), "{settings}: {output}");
        assert!(!output.contains("hunter2"), "{settings}: {output}");
    }
}

/// Writes a client's certificate and its key to one file.
fn save_client_certificate(installation: &Installation, authority: &CertificateAuthority) {
    let (certificate, key) = authority.issue("known");
    fs::write(
        installation.path("client.pem"),
        certificate.pem() + &key.serialize_pem(),
    )
    .unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nothing_that_asks_for_tls_reaches_a_server_without_it() {
    let installation = Installation::new();
    let authority = CertificateAuthority::new();
    fs::copy(authority.certificate_path(), installation.path("ca.pem")).unwrap();
    save_client_certificate(&installation, &authority);

    let cases = [
        ("sslrootcert=absent.pem", "sslrootcert absent.pem"),
        (
            "sslmode=prefer sslrootcert=absent.pem",
            "sslrootcert absent.pem",
        ),
        ("PGSSLROOTCERT=absent.pem", "PGSSLROOTCERT absent.pem"),
        ("sslrootcert=", "sslrootcert is empty"),
        ("sslrootcert=ca.pem", NO_TLS),
        ("sslmode=allow sslrootcert=ca.pem", NO_TLS),
        ("sslmode=prefer sslrootcert=system", "verify-full"),
        ("PGSSLROOTCERT=ca.pem", NO_TLS),
        ("PGSSLROOTCERT=system", NO_TLS),
        ("PGSSLCERT=client.pem PGSSLKEY=client.pem", NO_TLS),
        ("ssl=true", NO_TLS),
        ("requiressl=1", NO_TLS),
        ("ssl%6Dode=requir%65", NO_TLS),
        ("sslmode=disable sslmode=require", NO_TLS),
        ("sslmode=require PGSSLMODE=disable", NO_TLS),
        ("PGSSLMODE=require", NO_TLS),
        ("PGSSLMODE=verify-full", NO_TLS),
        ("PGREQUIRESSL=1", NO_TLS),
        ("channel_binding=require", "channel binding"),
        ("PGCHANNELBINDING=require", "channel binding"),
        ("PGSSLNEGOTIATION=direct", "PGSSLNEGOTIATION=direct needs"),
        (
            "sslrootcert=ca.pem PGSSLMODE=disable",
            "PGSSLMODE is disable",
        ),
        ("ssl=true sslmode=disable", "ssl asks for TLS"),
        (
            "sslmode=disable PGSSLMODE=require PGSSLROOTCERT=absent.pem",
            STARTS,
        ),
        ("PGSSLMODE=prefer PGREQUIRESSL=1", STARTS),
        (
            "PGSSLMODE= PGSSLROOTCERT= PGSERVICE= \
             requiressl=0 gssencmode=disable sslcompression=0",
            STARTS,
        ),
    ];
    assert_outcomes(&installation, &cases).await;
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused_by_name_for_every_url() {
    let installation = Installation::on_sqlite();
    // No connection is tried, and the directory does not exist.
    let url = "postgres:///app?host=/nonexistent&password=hunter2";
    let commands = [
        ["serve", "--database-url"],
        ["serve", "--outbox-url"],
        ["copy", "--to"],
    ];

    for (parameter, variable, value) in [
        ("sslrootcert", Some("PGSSLROOTCERT"), "absent.pem"),
        ("sslcert", Some("PGSSLCERT"), "absent.pem"),
        ("sslkey", Some("PGSSLKEY"), "absent.pem"),
        ("sslmode", Some("PGSSLMODE"), "required"),
        ("sslcrl", Some("PGSSLCRL"), "revoked.pem"),
        ("sslcrldir", Some("PGSSLCRLDIR"), "revoked"),
        ("sslpassword", None, "hunter2"),
        ("sslcertmode", Some("PGSSLCERTMODE"), "require"),
        ("sslcompression", Some("PGSSLCOMPRESSION"), "1"),
        ("sslkeylogfile", None, "keys"),
        (
            "ssl_max_protocol_version",
            Some("PGSSLMAXPROTOCOLVERSION"),
            "TLSv1.1",
        ),
        ("gssencmode", Some("PGGSSENCMODE"), "require"),
        ("require_auth", Some("PGREQUIREAUTH"), "scram-sha-256"),
        ("requirepeer", Some("PGREQUIREPEER"), "postgres"),
        ("service", Some("PGSERVICE"), "production"),
    ] {
        for [command, flag] in commands {
            let with_parameter = format!("{url}&{parameter}={value}");
            let mut attempts = vec![(
                parameter,
                installation.command(&[command, flag, &with_parameter]),
            )];
            if let Some(variable) = variable {
                let mut with_variable = installation.command(&[command, flag, url]);
                with_variable.env(variable, value);
                attempts.push((variable, with_variable));
            }

            for (name, mut attempt) in attempts {
                attempt
                    .env("HOME", installation.path(""))
                    .env("TIDINGS_LISTEN", "127.0.0.1:0");
                let output = Installation::expect_failure(&mut attempt).await;
                assert!(output.contains(name), "{name}: {output}");
                assert!(output.contains(flag), "{name}: {output}");
                assert!(!output.contains("hunter2"), "{name}: {output}");
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn variables_and_default_files_decide_what_is_checked_and_shown() {
    let authority = CertificateAuthority::new();
    let stranger = CertificateAuthority::new();
    let (certificate, key) = authority.issue("db.example");
    let files = [
        ("server.crt", certificate.pem()),
        ("server.key", key.serialize_pem()),
        (
            "root.crt",
            fs::read_to_string(authority.certificate_path()).unwrap(),
        ),
        (
            "pg_hba.conf",
            "hostssl all postgres all trust\nhostssl all known all trust clientcert=verify-ca"
                .into(),
        ),
    ];
    let files = files.each_ref().map(|(name, text)| (*name, text.as_str()));
    // With TLS 1.2, OpenSSL takes a client's key only if it is on the server's curve.
    let settings = [
        "ssl=on",
        "ssl_ca_file=root.crt",
        "ssl_max_protocol_version=TLSv1.2",
        "ssl_ecdh_curve=secp384r1",
        "fsync=off",
    ];
    let postgres = Postgres::start(&settings, &files).unwrap();

    let installation = Installation::with_store(TestStore::with_database(Some(
        postgres.create_database().unwrap(),
    )));
    installation
        .store
        .expect_postgres()
        .query("CREATE ROLE known LOGIN SUPERUSER")
        .unwrap();

    fs::copy(authority.certificate_path(), installation.path("ours.pem")).unwrap();
    fs::copy(stranger.certificate_path(), installation.path("theirs.pem")).unwrap();
    save_client_certificate(&installation, &authority);

    let cases = [
        ("sslrootcert=theirs.pem", "against sslrootcert theirs.pem"),
        (
            "sslmode=prefer PGSSLROOTCERT=theirs.pem",
            "against PGSSLROOTCERT theirs.pem",
        ),
        ("sslrootcert=ours.pem PGSSLROOTCERT=theirs.pem", STARTS),
        (
            "sslrootcert=ours.pem PGSSLMODE=verify-full",
            "not valid for name",
        ),
        (
            "sslrootcert=ours.pem sslmode=verify-full ssl=true",
            "not valid for name",
        ),
        ("ssl_min_protocol_version=TLSv1.3", "ProtocolVersion"),
        ("PGSSLMINPROTOCOLVERSION=TLSv1.3", "ProtocolVersion"),
        ("ssl_min_protocol_version=TLSv1.2 sslsni=0", STARTS),
        (
            "user=known PGSSLCERT=client.pem PGSSLKEY=client.pem",
            STARTS,
        ),
    ];
    assert_outcomes(&installation, &cases).await;

    // As in libpq, the files in `~/.postgresql` apply when no setting names others.
    fs::create_dir(installation.path(".postgresql")).unwrap();
    let make_default = |source: &str, name: &str| {
        fs::copy(
            installation.path(source),
            installation.path(".postgresql").join(name),
        )
        .unwrap();
    };

    make_default("theirs.pem", "root.crt");
    let cases = [
        ("", "root.crt"),
        ("sslmode=require", "root.crt"),
        ("sslrootcert=ours.pem", STARTS),
    ];
    assert_outcomes(&installation, &cases).await;

    make_default("ours.pem", "root.crt");
    make_default("client.pem", "postgresql.crt");
    make_default("client.pem", "postgresql.key");
    let cases = [
        ("user=known sslmode=verify-ca", STARTS),
        ("user=known sslcertmode=disable", "client certificate"),
    ];
    assert_outcomes(&installation, &cases).await;

    make_default("ours.pem", "root.crl");
    let cases = [("sslmode=verify-ca", "root.crl is not supported")];
    assert_outcomes(&installation, &cases).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn direct_negotiation_names_its_protocol_and_an_address_alone_is_checked() {
    let installation = Installation::new();
    let authority = CertificateAuthority::new();
    let (certificate, key) = authority.issue("127.0.0.1");

    let mut config =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.into()],
                PrivateKeyDer::Pkcs8(key.serialize_der().into()),
            )
            .unwrap();
    config.alpn_protocols = vec![b"postgresql".into()];
    let acceptor = TlsAcceptor::from(Arc::new(config));

    // This proxy stands in for PostgreSQL 17, which takes TLS at once from a client that names the
    // protocol.
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy_port = proxy.local_addr().unwrap().port();
    let database_port = installation.store.expect_postgres().port;
    tokio::spawn(async move {
        while let Ok((client, _)) = proxy.accept().await {
            let handshake = acceptor.accept(client);
            tokio::spawn(async move {
                let mut client = handshake.await?;
                let (_, connection) = client.get_ref();
                if connection.alpn_protocol().is_some() {
                    let mut server = TcpStream::connect(("127.0.0.1", database_port)).await?;
                    io::copy_bidirectional(&mut client, &mut server).await?;
                }
                io::Result::Ok(())
            });
        }
    });

    let name = &installation.store.expect_postgres().name;
    let base_url = format!("postgres:///{name}?user=postgres&hostaddr=127.0.0.1&port={proxy_port}");
    let url = format!(
        "{base_url}&sslmode=verify-full&sslrootcert={}&sslnegotiation=direct",
        authority.certificate_path()
    );
    let node = installation.start(&["--dev", "--database-url", &url]).await;

    node.demo().publish("t").await;
}
