//! The commands that manage the sessions of an organization's users.

use serde_json::json;

use super::shell::Shell;
use crate::harness::{TestServer, as_str, field_values};

#[tokio::test]
async fn a_session_works_within_its_role_until_it_is_ended() {
    let server = TestServer::start("").await;
    let shell = Shell::for_server(&server);

    let session = shell
        .run_json("sessions create u1 --role member --name Ann --email a@example.com --ttl 2h")
        .await;

    assert_eq!(session["name"], "Ann");
    assert_eq!(session["email"], "a@example.com");
    assert_eq!(session["expiresAt"], "2026-07-18T12:00:00.000Z");
    assert!(as_str(&session["consoleUrl"]).starts_with("http://"));
    let token = as_str(&session["token"]);
    let user = shell.with_env("TIDINGS_KEY", token);
    user.run("endpoints list").await.expect_code(0);
    user.run("sources list").await.expect_code(3);

    let id = as_str(&session["id"]);
    for command in ["sessions list", &format!("sessions get {id}")] {
        let output = shell.run(command).await;
        output.expect_text("member").expect_no_text(token);
    }

    shell
        .run(&format!("sessions end {id}"))
        .await
        .expect_code(0);
    user.run("endpoints list").await.expect_code(3);
    let nobodys = shell.without_env("TIDINGS_ORGANIZATION");
    let output = nobodys.run("sessions list").await;
    output.expect_code(2).expect_text("--organization");
}

#[tokio::test]
async fn ending_all_of_a_users_sessions_leaves_other_users_signed_in() {
    let server = TestServer::start("").await;
    let shell = Shell::for_server(&server);
    let user = "auth0|a+b&c";
    for arguments in [user, &format!("{user} --scopes audit:read"), "other"] {
        shell
            .run_json(&format!("sessions create {arguments}"))
            .await;
    }

    let listed = shell
        .run_json_lines(&format!("sessions list --user {user}"))
        .await;
    assert_eq!(field_values(&listed, "scopes"), json!([["audit:read"], []]));

    shell.run("sessions end-all ").await.expect_code(2);
    let output = shell.run(&format!("sessions end-all {user}")).await;
    output.expect_code(0);
    let listed = shell.run_json_lines("sessions list").await;
    assert_eq!(field_values(&listed, "userId"), json!(["other"]));
}
