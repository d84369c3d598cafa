//! What all of the client's commands share: the server's address, the key, and the shell.

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpSocket, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use super::shell::Shell;
use crate::rig::{Authority, Installation, OPERATOR_KEY, Receiver, Reply, Rig};

#[tokio::test]
async fn the_key_comes_from_a_variable_or_its_file_and_is_never_printed() {
    let rig = Rig::start("").await;
    let shell = Shell::of(&rig);
    let keyless = shell.without("TIDINGS_OPERATOR_KEY");
    shell.save("key", format!("\u{feff}{OPERATOR_KEY}\r\n"));
    for (shell, code, words) in [
        (keyless.with("TIDINGS_KEY_FILE", "key"), 0, "none"),
        (keyless.with("TIDINGS_OPERATOR_KEY_FILE", "key"), 0, "none"),
        (keyless.clone(), 2, "set TIDINGS_KEY"),
        (shell.with("TIDINGS_KEY", ""), 2, "TIDINGS_KEY is empty"),
        (
            shell.with("TIDINGS_KEY_FILE", "absent"),
            2,
            "cannot read absent",
        ),
        (
            shell.with("TIDINGS_OPERATOR_KEY_FILE", "key"),
            2,
            "not both",
        ),
        (shell.with("TIDINGS_KEY", "hunter2\nmore"), 2, "one line"),
        (shell.with("TIDINGS_KEY", "hunter2"), 3, "error"),
        (
            shell.with(
                "TIDINGS_URL",
                &rig.operator.base.replace("//", "//me:hunter2@"),
            ),
            2,
            "password",
        ),
        (shell.with("TIDINGS_URL", "localhost:8484"), 2, "http://"),
        (shell.without("TIDINGS_ORGANIZATION"), 2, "--organization"),
        (
            shell.with("TIDINGS_ORGANIZATION", "absent"),
            4,
            "no such organization",
        ),
    ] {
        shell
            .run("endpoints list")
            .await
            .is(code)
            .says(words)
            .hides("hunter2")
            .hides(OPERATOR_KEY);
    }
    shell.run("endpoints delete ..").await.is(2);
}

#[tokio::test]
async fn a_server_that_is_not_there_is_told_at_once() {
    let reserved = TcpSocket::new_v4().unwrap();
    reserved.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let shell = Shell::at(&format!("http://{}", reserved.local_addr().unwrap()));
    for words in ["endpoints list", "tail", "tail --after 0", "send --type t"] {
        shell
            .run(words)
            .await
            .is(5)
            .says("cannot reach")
            .hides("may have been stored");
    }
}

#[tokio::test]
async fn a_destination_that_is_given_as_the_server_does_not_get_the_key() {
    let customer = Receiver::start(Reply::Status(401)).await;
    Shell::at(&customer.url("/hook"))
        .run("endpoints update e --active true")
        .await
        .is(2)
        .says("--destination");
    assert!(
        !customer
            .request(1)
            .await
            .headers
            .contains_key("authorization")
            && customer.count() == 1
    );
}

#[tokio::test]
async fn the_key_follows_no_redirect_and_no_proxy_and_a_stranger_is_not_believed() {
    let (front, elsewhere) = (
        Receiver::start(Reply::Status(404)).await,
        Receiver::start(Reply::Status(204)).await,
    );
    let shell = Shell::at(&front.url("/behind/a/proxy/")).with("HTTP_PROXY", &elsewhere.url(""));
    for (reply, words) in [
        (Reply::Redirect(307, elsewhere.url("/")), "redirects to"),
        (
            Reply::Body(200, "<html>".into()),
            "not that of a Tidings server",
        ),
        (Reply::Status(404), "answered 404"),
    ] {
        front.reply(reply);
        shell.run("send --type t").await.is(1).says(words);
    }
    assert_eq!(
        (&*front.request(1).await.target, elsewhere.count()),
        ("/behind/a/proxy/api/events", 0)
    );
}

#[tokio::test]
#[cfg_attr(
    not(target_os = "linux"),
    ignore = "other systems do not read SSL_CERT_FILE"
)]
async fn https_needs_a_trusted_certificate_and_http_needs_none() {
    let (rig, authority, stranger) = (Rig::start("").await, Authority::new(), Authority::new());
    let (listener, tls) = (
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
        authority.acceptor("127.0.0.1"),
    );
    let shell = Shell::at(&format!("https://{}", listener.local_addr().unwrap()));
    let server = rig.operator.base.replace("http://", "");
    let _terminator = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let Ok(mut stream) = tls.accept(stream).await else {
                continue;
            };
            let _ =
                copy_bidirectional(&mut stream, &mut TcpStream::connect(&server).await.unwrap())
                    .await;
        }
    }));
    shell
        .with("SSL_CERT_FILE", stranger.path())
        .run("organizations list")
        .await
        .is(5)
        .says("certificate");
    shell
        .with("SSL_CERT_FILE", authority.path())
        .run("organizations list")
        .await
        .is(0)
        .says("acme");
    Shell::of(&rig)
        .with("SSL_CERT_FILE", "absent")
        .run("organizations list")
        .await
        .is(0);
}

#[tokio::test]
async fn a_server_starts_in_the_environment_of_a_client() {
    let installation = Installation::new();
    let names = [
        "URL",
        "ORGANIZATION",
        "KEY",
        "KEY_FILE",
        "SIGNING_SECRET",
        "PRIVATE_KEY",
        "AUTH_HEADER_VALUE",
    ];
    let server = installation
        .spawn(
            installation
                .serve(&["--dev"])
                .envs(names.map(|name| (format!("TIDINGS_{name}"), "?"))),
        )
        .await;
    Shell::at(&server.operator.base)
        .run("send --type t --organization demo")
        .await
        .is(0)
        .says("is stored");
}

#[tokio::test]
async fn completions_know_the_commands_and_their_flags() {
    for name in ["bash", "zsh", "fish", "powershell", "elvish"] {
        Shell::new()
            .run(&format!("completions {name}"))
            .await
            .is(0)
            .says("rotate-secret")
            .says("forward-to");
    }
}
