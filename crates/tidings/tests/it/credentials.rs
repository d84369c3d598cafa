use serde_json::{Value, json};

use crate::rig::{OPERATOR_KEY, Reply, Rig, text};

async fn session(rig: &Rig, fields: Value) -> Value {
    rig.operator
        .post("/api/organizations/acme/sessions", fields)
        .await
        .is(201)
}

#[tokio::test]
async fn a_key_is_shown_once_works_in_either_header_and_is_revoked_at_once() {
    let rig = Rig::start("").await;
    let created = rig
        .operator
        .post(
            "/api/organizations/acme/keys",
            json!({"name": "CI", "scopes": ["webhook:read"]}),
        )
        .await
        .is(201);
    let (key, path) = (
        text(&created["key"]),
        format!("/api/organizations/acme/keys/{}", text(&created["id"])),
    );
    assert!(key.starts_with("tdn_") && !rig.place.holds(key));
    let shown = rig.operator.get(&path).await.is(200);
    assert_eq!((shown.get("key"), &shown["name"]), (None, &json!("CI")));
    assert_eq!(
        rig.operator.list("/api/organizations/acme/keys").await,
        [shown]
    );

    let anonymous = rig.operator.anonymous();
    let callers = [
        anonymous.with("x-organization-key", key),
        anonymous.with("authorization", &format!("bearer {key}")),
    ];
    for caller in &callers {
        caller.get("/api/webhooks").await.is(200);
    }
    rig.operator.delete(&path).await.is(204);
    for caller in &callers {
        caller
            .get("/api/webhooks")
            .await
            .is_problem(401, "unauthorized");
    }
}

#[tokio::test]
async fn keys_and_sessions_end_at_their_time() {
    let rig = Rig::start("").await;
    let fields = json!({"scopes": ["webhook:read"], "expiresAt": "2026-07-18T11:00:00Z"});
    let key = rig
        .operator
        .post("/api/organizations/acme/keys", fields.clone())
        .await
        .is(201);
    let session = session(&rig, json!({"userId": "u", "role": "member"})).await;
    assert_eq!(session["expiresAt"], "2026-07-18T11:00:00.000Z");

    for (seconds, status) in [(3599, 200), (1, 401)] {
        rig.advance(seconds);
        for token in [&key["key"], &session["token"]] {
            rig.operator
                .bearer(text(token))
                .get("/api/webhooks")
                .await
                .is(status);
        }
    }
    assert!(
        rig.operator
            .list("/api/organizations/acme/sessions")
            .await
            .is_empty()
    );
    rig.operator
        .post("/api/organizations/acme/keys", fields)
        .await
        .is_invalid("expiresAt");
}

#[tokio::test]
async fn a_session_has_its_roles_scopes_or_the_ones_given() {
    let rig = Rig::start("").await;
    for (fields, create, read) in [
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
        let user = rig
            .operator
            .bearer(text(&session(&rig, fields).await["token"]));
        user.post("/api/webhooks", json!({})).await.is(create);
        user.get("/api/webhooks").await.is(read);
    }
    for (fields, field) in [
        (json!({"role": "admin"}), "userId"),
        (json!({"userId": "u", "role": "owner"}), "role"),
        (json!({"userId": "u", "ttlSeconds": 86_401}), "ttlSeconds"),
        (
            json!({"userId": "u", "scopes": ["operator:manage"]}),
            "scopes",
        ),
    ] {
        rig.operator
            .post("/api/organizations/acme/sessions", fields)
            .await
            .is_invalid(field);
    }
}

#[tokio::test]
async fn all_of_one_users_sessions_end_together() {
    let rig = Rig::start("").await;
    let mut users = Vec::new();
    for (user, status) in [("leaves", 401), ("leaves", 401), ("stays", 200)] {
        let api = rig
            .operator
            .bearer(text(&session(&rig, json!({"userId": user})).await["token"]));
        api.get("/api/inbox").await.is(200);
        users.push((api, status));
    }
    rig.operator
        .delete("/api/organizations/acme/sessions")
        .await
        .is_invalid("userId");
    rig.operator
        .delete("/api/organizations/acme/sessions?userId=leaves")
        .await
        .is(204);
    for (api, status) in users {
        api.get("/api/inbox").await.is(status);
    }
}

#[tokio::test]
async fn a_sessions_user_is_the_actor_of_what_it_causes() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Status(204)).await;
    let session = session(
        &rig,
        json!({"userId": "u1", "email": "u1@acme.example", "scopes": ["resource:manage"]}),
    )
    .await;
    rig.operator
        .bearer(text(&session["token"]))
        .put("/api/resources/r", json!({}))
        .await
        .is(201);
    let actor = json!({"type": "user", "id": "u1", "name": null, "email": "u1@acme.example", "address": null});
    assert_eq!(receiver.request(1).await.json()["actor"], actor);
}

#[tokio::test]
async fn no_key_gets_a_scope_beyond_its_maker_or_its_kind() {
    let rig = Rig::start("").await;
    let limited = rig
        .operator
        .post(
            "/api/operator-keys",
            json!({"scopes": ["operator:manage", "event:publish"]}),
        )
        .await
        .is(201);
    let limited = rig.operator.bearer(text(&limited["key"]));
    limited
        .post("/api/operator-keys", json!({"scopes": ["event:publish"]}))
        .await
        .is(201);
    limited
        .post("/api/operator-keys", json!({"scopes": ["webhook:read"]}))
        .await
        .is_problem(403, "forbidden");
    for scopes in [json!(["session:create"]), json!(["webhook:all"]), json!([])] {
        rig.operator
            .post("/api/organizations/acme/keys", json!({"scopes": scopes}))
            .await
            .is_invalid("scopes");
    }
}

#[tokio::test]
async fn an_operator_must_name_an_organization_that_exists() {
    let rig = Rig::start("").await;
    rig.operator
        .get("/api/webhooks")
        .await
        .is_invalid("x-organization-id");
    rig.operator
        .with("x-organization-id", "absent")
        .get("/api/webhooks")
        .await
        .is_problem(404, "not_found");
    let misplaced = rig
        .acme
        .with("x-organization-key", OPERATOR_KEY)
        .get("/api/webhooks")
        .await;
    assert_eq!(misplaced.headers["www-authenticate"], "Bearer");
    assert!(
        misplaced
            .is_problem(401, "unauthorized")
            .contains("Authorization: Bearer")
    );
}

#[tokio::test]
async fn a_session_with_no_role_and_no_scopes_reaches_only_its_own_inbox() {
    let rig = Rig::start("").await;
    rig.operator
        .put(
            "/api/event-types/t",
            json!({"notify": {"recipients": ["role:viewer"]}}),
        )
        .await
        .is(201);
    let own = rig
        .acme
        .emit(json!({"type": "t", "recipients": ["u"]}))
        .await;
    rig.acme
        .emit(json!({"type": "t", "recipients": ["another"]}))
        .await;
    rig.until_read().await;
    let created = session(&rig, json!({"userId": "u"})).await;
    let user = rig.operator.bearer(text(&created["token"]));

    let closed = "events events/1 events/stream feed search?q=t resources webhooks audit event-types event-types/t \
                  inbox?userId=another inbox?role=viewer";
    for path in closed.split_whitespace() {
        user.get(&format!("/api/{path}"))
            .await
            .is_problem(403, "forbidden");
    }
    let items = user.list("/api/inbox").await;
    assert_eq!((items.len(), &items[0]["sequence"]), (1, &json!(own)));
    user.post("/api/inbox/read-all", json!({})).await.is(200);
    assert_eq!(
        (&created["role"], &created["scopes"]),
        (&json!(null), &json!([]))
    );
}

#[tokio::test]
async fn only_a_key_that_holds_secret_read_grants_it() {
    let rig = Rig::start("").await;
    for (own_scopes, status) in [
        (json!(["operator:manage", "session:create"]), 403),
        (
            json!(["operator:manage", "session:create", "secret:read"]),
            201,
        ),
    ] {
        let key = rig
            .operator
            .post("/api/operator-keys", json!({"scopes": own_scopes}))
            .await
            .is(201);
        let granter = rig.operator.bearer(text(&key["key"]));
        for (path, fields) in [
            ("/api/operator-keys", json!({"scopes": ["secret:read"]})),
            (
                "/api/organizations/acme/keys",
                json!({"scopes": ["secret:read"]}),
            ),
            (
                "/api/organizations/acme/sessions",
                json!({"userId": "u", "scopes": ["secret:read"]}),
            ),
        ] {
            granter.post(path, fields).await.is(status);
        }
    }
}
