//! Keys and sessions: how they are created and ended, and what each may do.

use serde_json::{Value, json};

use crate::harness::{ApiClient, OPERATOR_KEY, Reply, TestServer, as_str};

const OPERATOR_KEYS: &str = "/api/operator-keys";
const ACME_KEYS: &str = "/api/organizations/acme/keys";
const ACME_SESSIONS: &str = "/api/organizations/acme/sessions";

async fn create_session(server: &TestServer, fields: Value) -> Value {
    server
        .operator
        .post(ACME_SESSIONS, fields)
        .await
        .expect_status(201)
}

/// Creates a session, and returns a client that uses it.
async fn sign_in(server: &TestServer, fields: Value) -> ApiClient {
    let session = create_session(server, fields).await;
    server.operator.with_bearer(as_str(&session["token"]))
}

/// Creates an operator key, and returns a client that uses it.
async fn operator_with_scopes(server: &TestServer, scopes: &[&str]) -> ApiClient {
    let fields = json!({"scopes": scopes});
    let created = server
        .operator
        .post(OPERATOR_KEYS, fields)
        .await
        .expect_status(201);
    server.operator.with_bearer(as_str(&created["key"]))
}

#[tokio::test]
async fn a_key_is_shown_once_works_in_either_header_and_is_revoked_at_once() {
    let server = TestServer::start("").await;
    let fields = json!({"name": "CI", "scopes": ["webhook:read"]});
    let created = server
        .operator
        .post(ACME_KEYS, fields)
        .await
        .expect_status(201);
    let key = as_str(&created["key"]);
    assert!(key.starts_with("tdn_"));
    assert!(!server.store.contains_text(key));

    let path = format!("{ACME_KEYS}/{}", as_str(&created["id"]));
    let shown = server.operator.get(&path).await.expect_status(200);
    assert_eq!(shown.get("key"), None);
    assert_eq!(shown["name"], "CI");
    assert_eq!(server.operator.list(ACME_KEYS).await, [shown]);

    let anonymous = server.operator.anonymous();
    let callers = [
        anonymous.with_header("x-organization-key", key),
        anonymous.with_header("authorization", &format!("bearer {key}")),
    ];
    for caller in &callers {
        caller.get("/api/webhooks").await.expect_status(200);
    }

    server.operator.delete(&path).await.expect_status(204);
    for caller in &callers {
        let answer = caller.get("/api/webhooks").await;
        answer.expect_problem(401, "unauthorized");
    }
}

#[tokio::test]
async fn keys_and_sessions_expire_at_their_time() {
    let server = TestServer::start("").await;
    let key_fields = json!({"scopes": ["webhook:read"], "expiresAt": "2026-07-18T11:00:00Z"});
    let key = server
        .operator
        .post(ACME_KEYS, key_fields.clone())
        .await
        .expect_status(201);
    let session = create_session(&server, json!({"userId": "u", "role": "member"})).await;
    assert_eq!(session["expiresAt"], "2026-07-18T11:00:00.000Z");

    for (seconds, status) in [(3599, 200), (1, 401)] {
        server.advance_secs(seconds);
        for token in [&key["key"], &session["token"]] {
            let caller = server.operator.with_bearer(as_str(token));
            caller.get("/api/webhooks").await.expect_status(status);
        }
    }

    assert!(server.operator.list(ACME_SESSIONS).await.is_empty());
    let already_expired = server.operator.post(ACME_KEYS, key_fields).await;
    already_expired.expect_invalid("expiresAt");
}

#[tokio::test]
async fn a_session_has_its_roles_scopes_or_the_ones_given() {
    let server = TestServer::start("").await;

    // The new endpoint has no fields, so a caller who may create one gets 422.
    for (fields, create_status, read_status) in [
        (json!({"userId": "u", "role": "admin"}), 422, 200),
        (json!({"userId": "u", "role": "member"}), 403, 200),
        (json!({"userId": "u", "role": "viewer"}), 403, 403),
        (json!({"userId": "u"}), 403, 403),
        (
            json!({"userId": "u", "role": "admin", "scopes": ["webhook:create"]}),
            422,
            403,
        ),
    ] {
        let user = sign_in(&server, fields).await;
        user.post("/api/webhooks", json!({}))
            .await
            .expect_status(create_status);
        user.get("/api/webhooks").await.expect_status(read_status);
    }

    for (fields, invalid_field) in [
        (json!({"role": "admin"}), "userId"),
        (json!({"userId": "u", "role": "owner"}), "role"),
        (json!({"userId": "u", "ttlSeconds": 86_401}), "ttlSeconds"),
        (
            json!({"userId": "u", "scopes": ["operator:manage"]}),
            "scopes",
        ),
    ] {
        let answer = server.operator.post(ACME_SESSIONS, fields).await;
        answer.expect_invalid(invalid_field);
    }
}

#[tokio::test]
async fn all_of_one_users_sessions_end_together() {
    let server = TestServer::start("").await;
    let mut sessions = Vec::new();
    for (user, status_afterwards) in [("leaves", 401), ("leaves", 401), ("stays", 200)] {
        let session = sign_in(&server, json!({"userId": user})).await;
        session.get("/api/inbox").await.expect_status(200);
        sessions.push((session, status_afterwards));
    }

    let without_user = server.operator.delete(ACME_SESSIONS).await;
    without_user.expect_invalid("userId");
    let path = format!("{ACME_SESSIONS}?userId=leaves");
    server.operator.delete(&path).await.expect_status(204);

    for (session, status_afterwards) in sessions {
        session
            .get("/api/inbox")
            .await
            .expect_status(status_afterwards);
    }
}

#[tokio::test]
async fn a_sessions_user_is_the_actor_of_what_it_causes() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    let fields = json!({"userId": "u1", "email": "u1@acme.example", "scopes": ["resource:manage"]});
    let user = sign_in(&server, fields).await;

    user.put("/api/resources/r", json!({}))
        .await
        .expect_status(201);

    let actor = json!({
        "type": "user",
        "id": "u1",
        "name": null,
        "email": "u1@acme.example",
        "address": null,
    });
    assert_eq!(receiver.nth_request(1).await.json()["actor"], actor);
}

#[tokio::test]
async fn no_key_gets_a_scope_beyond_its_creator_or_its_kind() {
    let server = TestServer::start("").await;
    let limited = operator_with_scopes(&server, &["operator:manage", "event:publish"]).await;

    let within = json!({"scopes": ["event:publish"]});
    limited.post(OPERATOR_KEYS, within).await.expect_status(201);

    let beyond = json!({"scopes": ["webhook:read"]});
    let answer = limited.post(OPERATOR_KEYS, beyond).await;
    answer.expect_problem(403, "forbidden");

    for scopes in [json!(["session:create"]), json!(["webhook:all"]), json!([])] {
        let fields = json!({"scopes": scopes});
        let answer = server.operator.post(ACME_KEYS, fields).await;
        answer.expect_invalid("scopes");
    }
}

#[tokio::test]
async fn an_operator_must_name_an_organization_that_exists() {
    let server = TestServer::start("").await;

    let answer = server.operator.get("/api/webhooks").await;
    answer.expect_invalid("x-organization-id");

    let in_absent_organization = server.operator.with_header("x-organization-id", "absent");
    let answer = in_absent_organization.get("/api/webhooks").await;
    answer.expect_problem(404, "not_found");

    let key_in_wrong_header = server.acme.with_header("x-organization-key", OPERATOR_KEY);
    let answer = key_in_wrong_header.get("/api/webhooks").await;
    assert_eq!(answer.headers["www-authenticate"], "Bearer");
    let detail = answer.expect_problem(401, "unauthorized");
    assert!(detail.contains("Authorization: Bearer"));
}

#[tokio::test]
async fn a_session_with_no_role_and_no_scopes_reaches_only_its_own_inbox() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    let notify_viewers = json!({"notify": {"recipients": ["role:viewer"]}});
    server
        .operator
        .put("/api/event-types/t", notify_viewers)
        .await
        .expect_status(201);
    let users_sequence = acme
        .publish_event(json!({"type": "t", "recipients": ["u"]}))
        .await;
    acme.publish_event(json!({"type": "t", "recipients": ["another"]}))
        .await;
    server.wait_for_readers().await;

    let session = create_session(&server, json!({"userId": "u"})).await;
    let user = server.operator.with_bearer(as_str(&session["token"]));

    for path in [
        "events",
        "events/1",
        "events/stream",
        "feed",
        "search?q=t",
        "resources",
        "webhooks",
        "audit",
        "event-types",
        "event-types/t",
        "inbox?userId=another",
        "inbox?role=viewer",
    ] {
        let answer = user.get(&format!("/api/{path}")).await;
        answer.expect_problem(403, "forbidden");
    }

    let items = user.list("/api/inbox").await;
    assert_eq!(items.len(), 1);
    assert_eq!(items[0]["sequence"], users_sequence);
    user.post("/api/inbox/read-all", json!({}))
        .await
        .expect_status(200);
    assert_eq!(session["role"], json!(null));
    assert_eq!(session["scopes"], json!([]));
}

#[tokio::test]
async fn only_a_key_that_holds_secret_read_grants_it() {
    let server = TestServer::start("").await;

    for (granters_scopes, status) in [
        (&["operator:manage", "session:create"][..], 403),
        (&["operator:manage", "session:create", "secret:read"], 201),
    ] {
        let granter = operator_with_scopes(&server, granters_scopes).await;

        for (path, fields) in [
            (OPERATOR_KEYS, json!({"scopes": ["secret:read"]})),
            (ACME_KEYS, json!({"scopes": ["secret:read"]})),
            (
                ACME_SESSIONS,
                json!({"userId": "u", "scopes": ["secret:read"]}),
            ),
        ] {
            granter.post(path, fields).await.expect_status(status);
        }
    }
}
