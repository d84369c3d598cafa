//! Where settings come from, which source wins, and how a bad setting is reported.

use std::fs;

use serde_json::json;

use crate::harness::{Installation, Receiver, Reply, as_str};

#[tokio::test]
async fn a_flag_beats_the_environment_which_beats_the_file_which_beats_the_preset() {
    let installation = Installation::new();
    let receiver = Receiver::start(Reply::Status(204)).await;
    // The file has a byte order mark and CRLF line ends, as if it were written on Windows.
    let file = "\u{feff}preset = 'broodnet'\r\n\
                brand = 'File'\r\n\
                key_prefix = 'file_'\r\n\
                resource_name = 'filed'\r\n";
    fs::write(installation.path("tidings.toml"), file).unwrap();
    let mut serve =
        installation.serve_command(&["--config", "tidings.toml", "--brand", "Flag", "--dev"]);
    serve.env("TIDINGS_BRAND", "Variable");
    serve.env("TIDINGS_KEY_PREFIX", "variable_");

    let server = installation.spawn(&mut serve).await;
    let demo = server.demo();

    // The key prefix comes from the environment.
    let scopes = json!({"scopes": ["event:read"]});
    let key = demo
        .post("/api/organizations/demo/keys", scopes)
        .await
        .expect_status(201);
    assert!(as_str(&key["key"]).starts_with("variable_"));

    // The strict catalog comes from the preset.
    let answer = demo.post("/api/events", json!({"type": "unknown"})).await;
    answer.expect_invalid("type");

    // The brand comes from the flag, and the resource name from the file.
    demo.create_endpoint("a", &receiver.url("/"), json!({}))
        .await;
    demo.publish("email_sent").await;
    let request = receiver.nth_request(1).await;
    assert_eq!(request.header("user-agent"), "Flag-Webhooks/1.0");
    assert_eq!(request.json().get("filed"), Some(&json!(null)));
}

#[tokio::test]
async fn a_printed_preset_is_a_configuration_file_and_a_flag_can_switch_its_settings_off() {
    let installation = Installation::new();
    let mut print_preset = installation.command(&["config", "--preset", "broodnet"]);
    let printed = print_preset.output().await.unwrap();
    fs::write(installation.path("mine.toml"), printed.stdout).unwrap();

    let flags = ["--config", "mine.toml", "--strict-catalog=false"];
    let server = installation.start(&flags).await;

    let event_types = server.operator.list("/api/event-types").await;
    assert_eq!(event_types.len(), 8);
    for event_type in event_types {
        assert!(event_type["description"].is_string());
        assert!(event_type["example"].is_object());
    }
    let acme = server.operator.create_organization("acme").await;
    acme.publish("unknown").await;
}

#[tokio::test]
async fn a_bad_setting_stops_the_start_and_is_named() {
    let installation = Installation::new();

    for (file, message) in [
        ("retension = '1d'", "retension"),
        ("retention = 'a month'", "a month"),
        ("retention = '0s'", "positive duration"),
        ("timeout = 15", "30s"),
        ("allow_network = ['10.0.0.0/33']", "allow_network"),
        ("brand = 'Two Words'", "--brand"),
        ("resource_name = 'data'", "--resource-name"),
        ("ca_file = 'absent.pem'", "absent.pem"),
        ("ca_file = 'bad.toml'", "no PEM certificate"),
        ("default_plan = 'absent'", "[plans.absent]"),
        ("[plans.a]\nmax_endpoint = 1", "max_endpoint"),
        ("[event_types.'system.a']", "system."),
        (
            "[event_types.a]\nschema = { type = 'text' }",
            "event_types.\"a\": schema",
        ),
        ("time_zone = 'Warsaw'", "IANA"),
        ("operator_key = 'hunter2'", "operator_key"),
        (
            "dev = true\ndatabase_url = postgres://u:hunter2@db/app",
            "line 2",
        ),
    ] {
        fs::write(installation.path("bad.toml"), file).unwrap();

        let error = Installation::expect_failure(
            &mut installation.serve_command(&["--config", "bad.toml"]),
        )
        .await;

        assert!(error.contains(message), "{file}: {error}");
        assert!(!error.contains("hunter2"), "{file}: {error}");
    }

    let mut copy = installation.command(&["copy", "postgres://u:hunter2@db/app"]);
    let error = Installation::expect_failure(&mut copy).await;
    assert!(error.contains("postgres://"), "{error}");
    assert!(!error.contains("hunter2"), "{error}");

    let mut serve = installation.serve_command(&[]);
    serve.env("TIDINGS_OPERATOR_KEY", "short");
    let error = Installation::expect_failure(&mut serve).await;
    assert!(error.contains("16 characters"), "{error}");
}
