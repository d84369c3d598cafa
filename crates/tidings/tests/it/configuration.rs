use std::fs;

use serde_json::json;

use crate::rig::{Installation, Receiver, Reply, text};

#[tokio::test]
async fn a_flag_beats_the_environment_which_beats_the_file_which_beats_the_preset() {
    let (installation, receiver) = (
        Installation::new(),
        Receiver::start(Reply::Status(204)).await,
    );
    let file = "\u{feff}preset = 'broodnet'\r\nbrand = 'File'\r\nkey_prefix = 'file_'\r\nresource_name = 'filed'\r\n";
    fs::write(installation.path("tidings.toml"), file).unwrap();
    let mut command = installation.serve(&["--config", "tidings.toml", "--brand", "Flag", "--dev"]);
    let server = installation
        .spawn(command.envs([
            ("TIDINGS_BRAND", "Variable"),
            ("TIDINGS_KEY_PREFIX", "variable_"),
        ]))
        .await;

    let demo = server.operator.with("x-organization-id", "demo");
    let key = demo
        .post(
            "/api/organizations/demo/keys",
            json!({"scopes": ["event:read"]}),
        )
        .await
        .is(201);
    assert!(text(&key["key"]).starts_with("variable_"));
    demo.post("/api/events", json!({"type": "unknown"}))
        .await
        .is_invalid("type");
    demo.subscribe("a", &receiver.url("/"), json!({})).await;
    demo.publish("email_sent").await;
    let request = receiver.request(1).await;
    assert_eq!(
        (request.header("user-agent"), request.json().get("filed")),
        ("Flag-Webhooks/1.0", Some(&json!(null)))
    );
}

#[tokio::test]
async fn a_printed_preset_is_a_configuration_file_and_a_flag_can_switch_its_settings_off() {
    let installation = Installation::new();
    let printed = installation
        .command(&["config", "--preset", "broodnet"])
        .output()
        .await
        .unwrap();
    fs::write(installation.path("mine.toml"), printed.stdout).unwrap();
    let server = installation
        .start(&["--config", "mine.toml", "--strict-catalog=false"])
        .await;

    let types = server.operator.list("/api/event-types").await;
    assert!(
        types.len() == 8
            && types
                .iter()
                .all(|entry| entry["description"].is_string() && entry["example"].is_object())
    );
    server
        .operator
        .organization("acme")
        .await
        .publish("unknown")
        .await;
}

#[tokio::test]
async fn a_bad_setting_stops_the_start_and_is_named() {
    let installation = Installation::new();
    for (file, words) in [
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
        let said = Installation::refusal(&mut installation.serve(&["--config", "bad.toml"])).await;
        assert!(
            said.contains(words) && !said.contains("hunter2"),
            "{file}: {said}"
        );
    }
    let said =
        Installation::refusal(&mut installation.command(&["copy", "postgres://u:hunter2@db/app"]))
            .await;
    assert!(
        said.contains("postgres://") && !said.contains("hunter2"),
        "{said}"
    );
    let said =
        Installation::refusal(installation.serve(&[]).env("TIDINGS_OPERATOR_KEY", "short")).await;
    assert!(said.contains("16 characters"), "{said}");
}
