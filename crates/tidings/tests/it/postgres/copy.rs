//! `tidings copy`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tidings_testbed::Database;

use crate::rig::{Api, Installation, Process, Receiver, Reply, eventually, text};

const FLAGS: &[&str] = &[
    "--dev",
    "--public-url",
    "http://localhost:8484",
    "--retry-delays",
    "1h",
];

/// Every list that the API has, and each delivery with its attempts.
async fn answers(node: &Process) -> BTreeMap<String, Value> {
    let lists = [
        "organizations",
        "plans",
        "event-types",
        "operator-keys",
        "organizations/demo/keys",
    ];
    let lists = lists.into_iter().chain([
        "organizations/demo/sessions",
        "resources",
        "sources",
        "webhooks",
        "events",
        "search?q=t",
        "inbox?userId=u",
        "audit",
        "audit/verify",
    ]);
    let (demo, mut paths) = (
        node.demo(),
        Vec::from_iter(lists.map(|list| format!("/api/{list}"))),
    );
    for endpoint in demo.list("/api/webhooks").await {
        let history = format!("/api/webhooks/{}/deliveries", text(&endpoint["id"]));
        paths.extend(
            demo.list(&history)
                .await
                .iter()
                .map(|delivery| format!("{history}/{}", text(&delivery["id"]))),
        );
        paths.push(history);
    }
    let mut answers = BTreeMap::new();
    for path in paths {
        let answer = demo.get(&path).await.is(200);
        assert_ne!(answer["data"], json!([]), "{path}");
        answers.insert(path, answer);
    }
    answers
}

/// Some of everything, with one delivery to `held` that is still waiting. Returns a key.
async fn fill(demo: &Api, good: &Receiver, bad: &Receiver, held: &Receiver) -> String {
    demo.put("/api/plans/paid", json!({"maxEndpoints": 10}))
        .await
        .is(201);
    demo.put(
        "/api/organizations/demo",
        json!({"planId": "paid", "name": "Zażółć"}),
    )
    .await
    .is(200);
    demo.put(
        "/api/event-types/t",
        json!({"schema": true, "example": {"a": 1}}),
    )
    .await
    .is(201);
    demo.post("/api/operator-keys", json!({"scopes": ["metrics:read"]}))
        .await
        .is(201);
    demo.post("/api/organizations/demo/sessions", json!({"userId": "u"}))
        .await
        .is(201);
    demo.post("/api/sources", json!({"scheme": "standard"}))
        .await
        .is(201);
    demo.put(
        "/api/resources/r",
        json!({"attributes": {"b": 1, "a": null}}),
    )
    .await
    .is(201);
    demo.subscribe(
        "good",
        &good.url("/"),
        json!({"signatures": ["ed25519"], "ordered": true, "filter": {}}),
    )
    .await;
    demo.post(
        "/api/webhooks/good/rotate-secret",
        json!({"graceSeconds": 60}),
    )
    .await
    .is(200);
    for id in ["failing", "cut", "deleted"] {
        demo.subscribe(id, &bad.url("/"), json!({})).await;
    }
    demo.post(
        "/api/events",
        json!({"type": "t", "id": "first", "resourceId": "r", "data": "a\0b", "recipients": ["u"]}),
    )
    .await
    .is(202);
    let binary = [
        ("specversion", "1.0"),
        ("id", "2"),
        ("source", "s"),
        ("type", "t2"),
    ]
    .into_iter();
    let binary = binary.fold(
        demo.with("content-type", "image/png"),
        |api, (name, value)| api.with(&format!("ce-{name}"), value),
    );
    binary.publish_text([0, 255, 1]).await.is(202);
    demo.count_reaches("cut", "failed", 2).await;
    demo.patch("/api/webhooks/cut", json!({"active": false}))
        .await
        .is(200);

    demo.subscribe(
        "held",
        &held.url("/"),
        json!({"authHeader": {"name": "x-key", "value": "sealed"}}),
    )
    .await;
    demo.subscribe("newest", &good.url("/"), json!({"eventTypes": ["none"]}))
        .await;
    demo.publish("t").await;
    for id in ["deleted", "newest"] {
        demo.delete(&format!("/api/webhooks/{id}")).await.is(204);
    }
    demo.count_reaches("good", "success", 3).await;
    demo.count_reaches("failing", "failed", 3).await;
    text(
        &demo
            .post(
                "/api/organizations/demo/keys",
                json!({"scopes": ["event:publish"]}),
            )
            .await
            .is(201)["key"],
    )
    .into()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copy_answers_as_its_original_did_and_goes_on_sending() {
    let (installation, target) = (Installation::on_sqlite(), Database::required().unwrap());
    let (good, bad) = (
        Receiver::start(Reply::Status(204)).await,
        Receiver::start(Reply::Body(500, "no".into())).await,
    );
    let (held, url) = (Receiver::start(Reply::Hang).await, target.url());
    let mut copy = installation.command(&["copy", "--to", &url]);
    assert!(
        Installation::refusal(&mut copy)
            .await
            .contains("no installation")
    );

    let original = installation.start(FLAGS).await;
    let key = fill(&original.demo(), &good, &bad, &held).await;
    installation.0.until_read().await;
    let item = original.demo().list("/api/inbox?userId=u").await.remove(0);
    original
        .demo()
        .post("/api/inbox/read-all?userId=u", json!({}))
        .await
        .is(200);
    original
        .demo()
        .patch(
            &format!("/api/inbox/{}?userId=u", text(&item["id"])),
            json!({"read": false}),
        )
        .await
        .is(200);
    let (before, first_try) = (answers(&original).await, held.request(1).await);
    assert!(
        Installation::refusal(&mut copy)
            .await
            .contains("another server is using")
    );
    original.kill().await;

    let output = copy.output().await.unwrap();
    assert!(
        output.status.success()
            && str::from_utf8(&output.stdout)
                .unwrap()
                .contains("4 of 4 rows"),
        "{output:?}"
    );
    assert!(Installation::refusal(&mut copy).await.contains("not empty"));
    let elsewhere = installation.command(&["copy", "--to", &format!("{url}_other")]);
    for mut command in [
        installation.serve(FLAGS),
        installation.command(&["backup", "stale.db"]),
        elsewhere,
    ] {
        let said = Installation::refusal(&mut command).await;
        assert!(
            said.contains("moved") && said.contains("delete ./tidings-data/tidings.moved"),
            "{said}"
        );
    }

    let mut serve = installation.serve(&[FLAGS, &["--database-url", &url]].concat());
    let node = installation
        .spawn(serve.env("TIDINGS_MASTER_KEY_FILE", "tidings-data/master.key"))
        .await;
    eventually("the search index", async || {
        node.demo().list("/api/search?q=t&limit=1").await.pop()
    })
    .await;
    assert_eq!(answers(&node).await, before);
    let again = held.request(2).await;
    assert_eq!(
        (again.header("webhook-id"), &again.body),
        (first_try.header("webhook-id"), &first_try.body)
    );
    assert_eq!(again.header("x-key"), first_try.header("x-key"));

    let holder = node.operator.bearer(&key);
    assert_eq!(
        holder
            .post("/api/events", json!({"type": "t", "id": "first"}))
            .await
            .is(200)["sequence"],
        9
    );
    node.demo()
        .subscribe("next", &good.url("/"), json!({}))
        .await;
    assert_eq!(
        holder.publish("t").await["sequence"],
        before["/api/events"]["lastSequence"].as_i64().unwrap() + 2
    );
    // Not the serial of `newest`, whose deliveries may yet be swept.
    assert_eq!(
        target
            .query("SELECT serial FROM endpoints WHERE id = 'next'")
            .unwrap(),
        "7"
    );

    let sql =
        "SELECT group_concat(tables.name || '.' || columns.name, ' ' ORDER BY tables.name, cid)
               FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns
               WHERE tables.type = 'table' AND tables.name NOT LIKE 'sqlite%'";
    let on_sqlite: String = installation
        .0
        .sqlite()
        .query_one(sql, [], |row| row.get(0))
        .unwrap();
    let sql = "SELECT string_agg(table_name || '.' || column_name, ' ' ORDER BY table_name, ordinal_position)
               FROM information_schema.columns
               WHERE table_schema = 'tidings' AND table_name !~ '^(format$|nodes$|notices$|origin$|search_)'";
    assert_eq!(target.query(sql).unwrap(), on_sqlite);

    node.kill().await;
    std::fs::remove_file(installation.path("tidings-data/tidings.moved")).unwrap();
    // A copy that is refused leaves no mark.
    assert!(Installation::refusal(&mut copy).await.contains("not empty"));
    installation
        .start(FLAGS)
        .await
        .operator
        .get("/readyz")
        .await
        .is(200);
}
