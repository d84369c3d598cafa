//! What all of the client commands share: the server's address, the key, and shell completions.

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpSocket, TcpStream},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::shell::Shell;
use crate::harness::{
    CertificateAuthority, Installation, OPERATOR_KEY, Receiver, Reply, TestServer,
};

#[tokio::test]
async fn the_key_comes_from_a_variable_or_its_file_and_is_never_printed() {
    let server = TestServer::start("").await;
    let shell = Shell::for_server(&server);
    let keyless = shell.without_env("TIDINGS_OPERATOR_KEY");
    shell.write_file("key", format!("\u{feff}{OPERATOR_KEY}\r\n"));
    let url_with_password = server.operator.base_url.replace("//", "//me:hunter2@");

    for (shell, code, message) in [
        (keyless.with_env("TIDINGS_KEY_FILE", "key"), 0, "none"),
        (
            keyless.with_env("TIDINGS_OPERATOR_KEY_FILE", "key"),
            0,
            "none",
        ),
        (keyless.clone(), 2, "set TIDINGS_KEY"),
        (shell.with_env("TIDINGS_KEY", ""), 2, "TIDINGS_KEY is empty"),
        (
            shell.with_env("TIDINGS_KEY_FILE", "absent"),
            2,
            "cannot read absent",
        ),
        (
            shell.with_env("TIDINGS_OPERATOR_KEY_FILE", "key"),
            2,
            "not both",
        ),
        (
            shell.with_env("TIDINGS_KEY", "hunter2\nmore"),
            2,
            "one line",
        ),
        (shell.with_env("TIDINGS_KEY", "hunter2"), 3, "error"),
        (
            shell.with_env("TIDINGS_URL", &url_with_password),
            2,
            "password",
        ),
        (
            shell.with_env("TIDINGS_URL", "localhost:8484"),
            2,
            "http://",
        ),
        (
            shell.without_env("TIDINGS_ORGANIZATION"),
            2,
            "--organization",
        ),
        (
            shell.with_env("TIDINGS_ORGANIZATION", "absent"),
            4,
            "no such organization",
        ),
    ] {
        let output = shell.run("endpoints list").await;

        output.expect_code(code).expect_text(message);
        output
            .expect_no_text("hunter2")
            .expect_no_text(OPERATOR_KEY);
    }
    shell.run("endpoints delete ..").await.expect_code(2);
}

#[tokio::test]
async fn a_server_that_is_not_there_is_reported_at_once() {
    // The socket is bound but does not listen, so connections to its port are refused.
    let reserved = TcpSocket::new_v4().unwrap();
    reserved.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let shell = Shell::for_url(&format!("http://{}", reserved.local_addr().unwrap()));

    for command in ["endpoints list", "tail", "tail --after 0", "send --type t"] {
        let output = shell.run(command).await;

        output.expect_code(5).expect_text("cannot reach");
        output.expect_no_text("may have been stored");
    }
}

#[tokio::test]
async fn a_destination_that_is_given_as_the_server_does_not_get_the_key() {
    let customer = Receiver::start(Reply::Status(401)).await;
    let shell = Shell::for_url(&customer.url("/hook"));

    let output = shell.run("endpoints update e --active true").await;

    output.expect_code(2).expect_text("--destination");
    let request = customer.nth_request(1).await;
    assert!(!request.headers.contains_key("authorization"));
    assert_eq!(customer.count(), 1);
}

#[tokio::test]
async fn the_key_follows_no_redirect_and_no_proxy_and_a_stranger_is_not_believed() {
    let front = Receiver::start(Reply::Status(404)).await;
    let elsewhere = Receiver::start(Reply::Status(204)).await;
    let shell =
        Shell::for_url(&front.url("/behind/a/proxy/")).with_env("HTTP_PROXY", &elsewhere.url(""));

    for (reply, message) in [
        (Reply::Redirect(307, elsewhere.url("/")), "redirects to"),
        (
            Reply::Body(200, "<html>".into()),
            "not that of a Tidings server",
        ),
        (Reply::Status(404), "answered 404"),
    ] {
        front.set_reply(reply);
        let output = shell.run("send --type t").await;
        output.expect_code(1).expect_text(message);
    }

    assert_eq!(
        front.nth_request(1).await.target,
        "/behind/a/proxy/api/events"
    );
    assert_eq!(elsewhere.count(), 0);
}

/// Accepts TLS connections, one at a time, and passes their content on to `upstream`.
async fn terminate_tls(listener: TcpListener, tls: TlsAcceptor, upstream: String) {
    while let Ok((stream, _)) = listener.accept().await {
        let Ok(mut client) = tls.accept(stream).await else {
            continue;
        };
        let mut server = TcpStream::connect(&upstream).await.unwrap();
        let _ = copy_bidirectional(&mut client, &mut server).await;
    }
}

#[tokio::test]
#[cfg_attr(
    not(target_os = "linux"),
    ignore = "other systems do not read SSL_CERT_FILE"
)]
async fn https_needs_a_trusted_certificate_and_http_needs_none() {
    let server = TestServer::start("").await;
    let authority = CertificateAuthority::new();
    let other_authority = CertificateAuthority::new();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let https = Shell::for_url(&format!("https://{}", listener.local_addr().unwrap()));
    let upstream = server.operator.base_url.replace("http://", "");
    let proxy = terminate_tls(listener, authority.acceptor("127.0.0.1"), upstream);
    let _proxy = AbortOnDropHandle::new(tokio::spawn(proxy));

    let distrusting = https.with_env("SSL_CERT_FILE", other_authority.certificate_path());
    let output = distrusting.run("organizations list").await;
    output.expect_code(5).expect_text("certificate");

    let trusting = https.with_env("SSL_CERT_FILE", authority.certificate_path());
    let output = trusting.run("organizations list").await;
    output.expect_code(0).expect_text("acme");

    let http = Shell::for_server(&server).with_env("SSL_CERT_FILE", "absent");
    http.run("organizations list").await.expect_code(0);
}

#[tokio::test]
async fn a_server_starts_in_the_environment_of_a_client() {
    let installation = Installation::new();
    let mut serve = installation.serve_command(&["--dev"]);
    for name in [
        "URL",
        "ORGANIZATION",
        "KEY",
        "KEY_FILE",
        "SIGNING_SECRET",
        "PRIVATE_KEY",
        "AUTH_HEADER_VALUE",
    ] {
        serve.env(format!("TIDINGS_{name}"), "?");
    }

    let server = installation.spawn(&mut serve).await;

    let shell = Shell::for_url(&server.operator.base_url);
    let output = shell.run("send --type t --organization demo").await;
    output.expect_code(0).expect_text("is stored");
}

#[tokio::test]
async fn completions_know_the_commands_and_their_flags() {
    for name in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let output = Shell::new().run(&format!("completions {name}")).await;

        output
            .expect_code(0)
            .expect_text("rotate-secret")
            .expect_text("forward-to");
    }
}
