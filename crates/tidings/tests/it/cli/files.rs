//! Files as editors save them and as people paste them together.

use std::fs;

use super::shell::Shell;
use crate::harness::{Installation, SECRET, TestServer};

#[tokio::test]
async fn a_configuration_file_means_the_same_with_any_line_ends() {
    let installation = Installation::new();
    let file = "[event_types.a]\ndescription = '''\nOne.\nTwo.'''\n";

    for line_end in ["\r\n", "\r"] {
        let path = installation.path("tidings.toml");
        fs::write(path, file.replace('\n', line_end)).unwrap();

        let server = installation.start(&["--config", "tidings.toml"]).await;

        let event_type = server.operator.get("/api/event-types/a").await;
        assert_eq!(event_type["description"], "One.\nTwo.");
        server.kill().await;
    }
}

#[tokio::test]
async fn what_pasting_left_in_a_file_is_named() {
    let server = TestServer::start("").await;
    let shell = Shell::for_server(&server);
    let config = "config --config file";
    let schema = "event-types create t --schema-file file";
    let send = "send file";

    let cases: [(_, &[u8], _); 14] = [
        (config, b"```toml\nbrand = 'A'\n```", "code fence"),
        (config, "brand\u{a0}= 'A'".as_bytes(), "no-break space"),
        (config, "brand = “A”".as_bytes(), "curly quotes"),
        (config, b"\xff\xfeb\0", "not UTF-8"),
        (config, b"data_dir = ''", "--data-dir is empty"),
        (config, b"data_dir = '${DATA}'", "${…}"),
        (schema, b"```json\n{}\n```", "code fence"),
        (
            schema,
            b"{\"type\": \"object\",}",
            "no comma after the last",
        ),
        (schema, b"{} {}", "trailing characters"),
        (schema, b"\n", "file is empty"),
        (send, b"```json\n{}\n```", "code fence"),
        (send, b"// events\n{}", "a comment"),
        (send, b"{\"type\": \"t\",}", "no comma after the last"),
        (send, b"{\"type\": \"t\", \"data\": NaN}", "no NaN"),
    ];
    for (command, file, cause) in cases {
        shell.write_file("file", file);

        let output = shell.run(command).await;

        assert_ne!(output.code, Some(0), "{output:?}");
        output.expect_text(cause);
    }
    assert!(server.operator.list("/api/event-types").await.is_empty());
}

#[tokio::test]
async fn a_secrets_file_with_more_or_less_than_the_secret_is_refused_and_not_shown() {
    let shell = Shell::new().with_env("TIDINGS_OPERATOR_KEY_FILE", "key");

    for (file, cause) in [
        ("\"hunter2-hunter2-hunter2\" \r\n", "has quotes (\")"),
        ("hunter2-hunter2\nhunter2-hunter2\n", "has a line break"),
        ("h\0u\0n\0t\0e\0r\0", "has the invisible character '\\0'"),
        ("\r\n", "is empty"),
    ] {
        shell.write_file("key", file);

        let output = shell.run("serve --listen 127.0.0.1:0").await;

        output
            .expect_code(1)
            .expect_text(&format!("TIDINGS_OPERATOR_KEY_FILE: key {cause}"))
            .expect_no_text("hunter2");
    }
}

#[tokio::test]
async fn a_file_of_headers_may_have_any_line_ends_and_letters() {
    let shell = Shell::new().with_env("TIDINGS_SIGNING_SECRET", SECRET);
    // This is the example of the Standard Webhooks libraries.
    shell.write_file("body", r#"{"test": 2432232314}"#);
    let headers = [
        "POST /hook HTTP/1.1",
        "x-note: café",
        "webhook-id: msg_p5jXN8AQM9LWM0D4loKWxJek",
        "webhook-timestamp: 1614265330",
        "webhook-signature: v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
    ];
    shell.write_file("headers", headers.join("\r"));

    let output = shell
        .run("verify body --headers headers --at 2021-02-25T15:02:10Z")
        .await;

    output.expect_code(0).expect_text("standard: valid");
}
