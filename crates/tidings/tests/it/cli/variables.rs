//! Environment variables as Compose, Helm, Kubernetes and `docker --env-file` write them.

use std::fs;

use super::shell::Shell;
use crate::harness::{Installation, OPERATOR_KEY, TestServer};

const STORE_VARIABLES: [&str; 2] = ["TIDINGS_DATA_DIR", "TIDINGS_DATABASE_URL"];
const SERVE: &str = "serve --listen 127.0.0.1:0";

/// Returns the variables that the help of `command` names beside its flags.
async fn variables_of(command: &str) -> Vec<&'static str> {
    let help = Shell::new().run(&format!("{command} -h")).await.stdout;
    let names: Vec<_> = help
        .leak()
        .split("[env:")
        .skip(1)
        .map(|rest| rest.split_once(']').unwrap().0.trim())
        .collect();
    assert!(names.len() > 1);
    names
}

#[tokio::test]
async fn an_empty_variable_counts_as_unset_and_the_log_says_so() {
    let installation = Installation::new();
    let mut serve = installation.serve_command(&["--data-dir", "tidings-data"]);
    for name in variables_of("serve").await {
        if !STORE_VARIABLES.contains(&name) {
            serve.env(name, "");
        }
    }
    serve.env("TIDINGS_LOG", "");
    serve.env("TIDINGS_OPERATOR_KEY_FILE", " \r");
    serve.env("TIDINGS_ALLOW_NETWORK", ",");

    let server = installation.spawn(&mut serve).await;

    let output = server.output();
    assert!(output.contains("TIDINGS_PROXY is empty"), "{output}");
    assert!(output.contains("retention=30d"), "{output}");
    let client = Shell::for_url(&server.operator.base_url)
        .with_env("TIDINGS_ORGANIZATION", "")
        .with_env("TIDINGS_OPERATOR_KEY_FILE", "");
    client.run("organizations list").await.expect_code(0);
}

#[tokio::test]
async fn a_spoilt_variable_never_opens_another_store() {
    let installation = Installation::on_sqlite();

    for (name, value, cause) in [
        ("TIDINGS_DATA_DIR", "", "is empty"),
        ("TIDINGS_DATA_DIR", " \r", "is empty"),
        ("TIDINGS_DATA_DIR", "\"data\"", "has quotes (\")"),
        ("TIDINGS_DATA_DIR", "'data'\r", "has quotes (')"),
        ("TIDINGS_DATA_DIR", "data\"", "has quotes (\")"),
        ("TIDINGS_DATA_DIR", "data # the store", "has a comment"),
        ("TIDINGS_DATA_DIR", "${DATA:-data}", "placeholder ${…}"),
        ("TIDINGS_DATA_DIR", "$(DATA)/a", "placeholder $(…)"),
        ("TIDINGS_DATA_DIR", "data/$USER", "placeholder $NAME"),
        ("TIDINGS_DATA_DIR", "$data_dir", "placeholder $name"),
        ("TIDINGS_DATA_DIR", "data/$_dir/a", "placeholder $name"),
        ("TIDINGS_DATA_DIR", "%APPDATA%", "placeholder %NAME%"),
        ("TIDINGS_DATA_DIR", "{{ .Values.a }}", "placeholder {{…}}"),
        ("TIDINGS_DATA_DIR", "<no value>", "placeholder <no value>"),
        ("TIDINGS_DATA_DIR", "~/data", "begins with ~"),
        ("TIDINGS_DATABASE_URL", "", "is empty"),
        ("TIDINGS_DATABASE_URL_FILE", "", "is empty"),
        ("TIDINGS_DATABASE_URL_FILE", "absent", "cannot read absent"),
        ("TIDINGS_CONFIG", "", "is empty"),
        ("TIDINGS_CONFIG_FILE", "a.toml", "is not a variable"),
        ("TIDINGS_DATABASE_URI", "hunter2", "is not a variable"),
        ("TIDINGS_DATA_DIR ", "data", "is not a variable"),
    ] {
        for arguments in [
            &["serve", "--listen", "127.0.0.1:0"],
            &["restore", "--resume", "a"],
        ] {
            let mut command = installation.command(arguments);

            let error = Installation::expect_failure(command.env(name, value)).await;

            assert!(error.contains(name) && error.contains(cause), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
    assert_eq!(fs::read_dir(installation.path("")).unwrap().count(), 0);
}

#[tokio::test]
async fn the_docker_images_data_directory_excuses_no_misnamed_database() {
    let installation = Installation::on_sqlite();
    let serve_in_image = || {
        let mut serve = installation.serve_command(&[]);
        serve.env("TIDINGS_DATA_DIR", "data");
        serve
    };

    for name in ["TIDINGS_DATABASE_URI", "TIDINGS_DB_URL"] {
        let error = Installation::expect_failure(serve_in_image().env(name, "x")).await;

        assert!(error.contains(name), "{error}");
        assert!(!installation.path("data").exists());
    }

    let mut serve = serve_in_image();
    serve.env("TIDINGS_CONFIG", "");
    serve.env("TIDINGS_DB_SERVICE_HOST", "127.0.0.1");
    let _server = installation.spawn(&mut serve).await;
    assert!(installation.path("data/tidings.db").exists());
}

#[tokio::test]
async fn every_variable_of_every_command_is_refused_in_quotes_without_being_shown() {
    for command in [
        "serve",
        "config",
        "copy",
        "rekey",
        "backup file",
        "listen --forward-to http://127.0.0.1:1",
        "plans list",
    ] {
        let names = variables_of(command).await;
        let mut shell = Shell::new();
        for name in &names {
            shell = shell.with_env(name, "\"hunter2\"");
        }

        let output = shell.run(command).await;

        output.expect_code(2).expect_no_text("hunter2");
        for name in names {
            output.expect_text(&format!("{name} has quotes (\")"));
        }
    }
}

#[tokio::test]
async fn a_refusal_names_the_variable_and_its_stray_characters_but_no_secret() {
    let key = "TIDINGS_OPERATOR_KEY";
    for (name, value, cause) in [
        (key, "\"hunter2-hunter2-hunter2\"", "has quotes (\")"),
        (key, "\\\"hunter2-hunter2-hunter2\\\"", "has quotes (\")"),
        (key, "${hunter2_hunter2_hunter2}", "placeholder ${…}"),
        (key, "$(cat hunter2-hunter2)", "placeholder $(…)"),
        (key, "hunter2-hunter2 # the key", "has a comment"),
        (key, "hunter2-hunter2\nhunter2", "has a line break"),
        ("TIDINGS_MASTER_KEY", "'hunter2'", "has quotes (')"),
        ("TIDINGS_MASTER_KEY_FILE", "“key”", "has quotes (“)"),
        ("TIDINGS_MASTER_KEY_FILE", "hunter2-hunter2-hunter2", "path"),
        ("TIDINGS_LOG", "\"tidings=debug\"", "has quotes (\")"),
        ("TIDINGS_PROXY", "http://u:hunter2@${HOST}", "${…}"),
        ("TIDINGS_SOURCE", "urn:\u{200b}a", "'\\u{200b}'"),
        ("TIDINGS_ALLOW_NETWORK", "[10.0.0.0/8 ::1]", "has brackets"),
        ("TIDINGS_RETRY_DELAYS", "1s,'2s',3s", "has quotes (')"),
        ("TIDINGS_RETENTION", "90", "not a positive duration"),
        ("TIDINGS_LOG_FORMAT", "yaml", "text, json"),
    ] {
        let output = Shell::new().with_env(name, value).run(SERVE).await;

        output.expect_text(name).expect_text(cause);
        output.expect_no_text("hunter2").expect_no_text("listening");
    }
}

#[tokio::test]
async fn white_space_around_a_value_or_an_item_is_dropped() {
    let shell = Shell::new()
        .with_env("TIDINGS_CONFIG", " a.toml\r")
        .with_env("TIDINGS_DATA_DIR", "data \r")
        .with_env("TIDINGS_LISTEN", "[::1]:80\r")
        .with_env("TIDINGS_BRAND", "\u{feff}Acme\u{a0}")
        .with_env("TIDINGS_STRICT_CATALOG", "True\n")
        .with_env("TIDINGS_DEFAULT_SIGNATURES", "standard, skribly,\r")
        .with_env("TIDINGS_ALLOW_NETWORK", "10.0.0.0/8\n10.1.0.0/16\n")
        .with_env("TIDINGS_PROXY_FILE", "proxy\r");
    shell.write_file("a.toml", "timeout = '1s'");
    shell.write_file("proxy", "http://u:hunter2@127.0.0.1:3128\r\n");

    let output = shell.run("config").await;

    output.expect_code(0).expect_no_text("hunter2");
    for (name, origin, value) in [
        ("timeout", "file", "1s"),
        ("data-dir", "variable", "data"),
        ("listen", "variable", "[::1]:80"),
        ("brand", "variable", "Acme"),
        ("strict-catalog", "variable", "true"),
        ("default-signatures", "variable", "standard,skribly"),
        ("allow-network", "variable", "10.0.0.0/8,10.1.0.0/16"),
        ("proxy", "variable", "127.0.0.1:3128"),
    ] {
        output.expect_text(&format!("{name:<20}{origin:<10}{value}\n"));
    }

    // A directory that has the white space in its name may be the one with the data.
    shell.write_file("data \r", "");
    let output = shell.run("config").await;
    output.expect_code(2).expect_text("\"data \\r\" exists");
}

#[tokio::test]
async fn a_flag_wins_over_a_spoilt_variable_and_help_shows_no_value() {
    let server = TestServer::start("").await;
    let url = &server.operator.base_url;
    let shell = Shell::for_url("\"hunter2\"")
        .with_env("TIDINGS_ORGANIZATION", "acme\r")
        .with_env("TIDINGS_DATABASE_URL", "postgres://u:hunter2@db/app")
        .with_env("TIDINGS_DATA_DIR", "");

    for command in [
        &*format!("endpoints list --url {url}"),
        &format!("endpoints --url {url} list"),
        "serve --help",
        "copy --help",
    ] {
        let output = shell.run(command).await;
        output.expect_code(0).expect_no_text("hunter2");
    }
}

#[tokio::test]
async fn an_empty_key_does_not_fall_back_to_the_operators() {
    let server = TestServer::start("").await;

    for name in ["TIDINGS_KEY", "TIDINGS_KEY_FILE"] {
        let shell = Shell::for_server(&server).with_env(name, "\r");

        let output = shell.run("endpoints list").await;

        output
            .expect_code(2)
            .expect_text(&format!("{name} is empty"));
    }
}

#[tokio::test]
async fn kubernetes_service_variables_and_a_keys_own_punctuation_are_no_mistakes() {
    let installation = Installation::on_sqlite();
    let key = format!("'{OPERATOR_KEY}$x#{{é%(");
    let mut serve = installation.serve_command(&[]);
    serve.envs([
        ("TIDINGS_OPERATOR_KEY", key.as_str()),
        ("TIDINGS_PORT", "tcp://10.0.0.11:8484"),
        ("TIDINGS_PORT_8484_TCP_ADDR", "10.0.0.11"),
        ("TIDINGS_SERVICE_HOST", "10.0.0.11"),
        ("TIDINGS_DB_SERVICE_PORT", "5432"),
        ("TIDINGS_DATABASE_PORT", "tcp://10.0.0.12:5432"),
        ("TIDINGS_RETENSION", "90d"),
    ]);

    let server = installation.spawn(&mut serve).await;

    let output = server.output();
    assert_eq!(output.matches("is ignored").count(), 1, "{output}");
    assert!(output.contains("TIDINGS_RETENSION"), "{output}");
    let client = Shell::for_url(&server.operator.base_url).with_env("TIDINGS_KEY", &key);
    client.run("organizations list").await.expect_code(0);
}
