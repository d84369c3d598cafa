use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::{OPERATOR_KEY, Rig, column, eventually, sequences, text};

const SETTINGS: &str = "retention = '1h'\naudit_retention = '10h'\nevent_types.t.audit = true";

/// A log of five entries.
async fn five() -> Rig {
    let rig = Rig::start(SETTINGS).await;
    rig.acme.publish_many(5).await;
    rig.until_read().await;
    rig
}

async fn verdict(rig: &Rig) -> Value {
    rig.acme.get("/api/audit/verify").await.is(200)
}

async fn until_entries(rig: &Rig, count: usize) {
    eventually("pruning", async || {
        (rig.advance(60), verdict(rig).await["entries"] == count)
            .1
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_entry_is_made_of_each_event_whose_type_was_audited_and_has_none_of_its_data() {
    let rig = Rig::start(SETTINGS).await;
    let actor = json!({"type": "user", "id": "u".repeat(2048), "name": "Support", "email": null, "address": null});
    let data = json!({"changes": {"a": "private"}});
    rig.acme.emit(json!({"type": "t", "id": "e", "subject": "s", "time": "2026-01-02T03:04:05+01:00", "actor": actor, "data": data})).await;
    rig.acme.publish("later").await;
    rig.operator
        .put("/api/event-types/later", json!({"audit": true}))
        .await
        .is(201);
    rig.operator.delete("/api/event-types/t").await.is(204);
    rig.until_read().await;

    let entries = rig.acme.list("/api/audit?action=t").await;
    let expected = json!({
        "sequence": 1, "eventId": "e", "time": "2026-01-02T02:04:05.000Z", "receivedAt": "2026-07-18T10:00:00.000Z",
        "actor": actor, "action": "t", "target": {"type": "subject", "id": "s", "name": null}, "resourceId": null,
        "outcome": "success", "changes": {}, "hash": entries[0]["hash"],
    });
    assert_eq!(entries, [expected]);
    assert_eq!(
        verdict(&rig).await,
        json!({"valid": true, "entries": 1, "head": entries[0]["hash"], "firstInvalid": null})
    );
}

#[tokio::test]
async fn any_tampering_shows_and_neither_new_entries_nor_pruning_hide_it() {
    let swap = "UPDATE audit_entries SET sequence = -sequence WHERE @ AND sequence > 3;
                UPDATE audit_entries SET sequence = 9 + sequence WHERE @ AND sequence < 0";
    let all_gone = "DELETE FROM audit_entries WHERE @; UPDATE positions SET seal = NULL WHERE @";
    let other_seal = "UPDATE positions SET seal = (SELECT seal FROM positions WHERE organization = 0 AND reader = 'audit') WHERE @";
    for (sql, first_invalid) in [
        (
            "UPDATE audit_entries SET event_type = 'other' WHERE @ AND sequence = 2",
            2,
        ),
        (
            "UPDATE audit_entries SET actor = 'not JSON' WHERE @ AND sequence = 5",
            5,
        ),
        (
            "UPDATE audit_entries SET accepted_at = 0 WHERE @ AND sequence = 1",
            1,
        ),
        (
            "UPDATE audit_entries SET hash = 'żółć' WHERE @ AND sequence = 5",
            5,
        ),
        ("DELETE FROM audit_entries WHERE @ AND sequence = 1", 2),
        ("DELETE FROM audit_entries WHERE @ AND sequence = 3", 4),
        ("DELETE FROM audit_entries WHERE @ AND sequence = 5", 5),
        ("DELETE FROM audit_entries WHERE @", 5),
        (swap, 4),
        (all_gone, 5),
        (other_seal, 5),
        (
            "DELETE FROM audit_entries WHERE @; UPDATE positions SET seal = NULL, sequence = 0 WHERE @",
            0,
        ),
        ("UPDATE positions SET sequence = 1000 WHERE @", 1000),
    ] {
        let rig = five().await;
        rig.place.run(&sql.replace('@', "organization = 1"));
        let found = verdict(&rig).await;
        assert_eq!(
            (&found["valid"], &found["firstInvalid"]),
            (&json!(false), &json!(first_invalid)),
            "{sql}"
        );
        rig.acme.list("/api/audit").await;

        rig.acme.publish("t").await;
        rig.until_read().await;
        assert_eq!(verdict(&rig).await["valid"], false, "{sql}");
        rig.advance(36_000);
        until_entries(&rig, 0).await;
        assert_eq!(verdict(&rig).await["valid"], false, "{sql}");
    }
}

#[tokio::test]
async fn entries_outlive_their_events_and_retention_leaves_the_log_valid() {
    let rig = five().await;
    let heads = column(&rig.acme.list("/api/audit").await, "hash");
    rig.advance(5 * 3600);
    eventually("retention", async || (rig.published() == 0).then_some(())).await;
    rig.acme.publish_many(1000).await;
    rig.acme.publish_many(200).await;
    rig.until_read().await;
    assert_eq!(verdict(&rig).await["entries"], 1205);

    for entries in [1200, 0] {
        rig.advance(5 * 3600);
        until_entries(&rig, entries).await;
        for head in heads.as_array().unwrap() {
            let found = rig
                .acme
                .get(&format!("/api/audit/verify?head={}", text(head)))
                .await
                .is(200);
            let is_checkpoint = entries > 0 && *head == heads[0];
            assert_eq!(
                (&found["valid"], &found["headFound"]),
                (&json!(true), &json!(is_checkpoint))
            );
        }
    }
    rig.acme.publish("t").await;
    until_entries(&rig, 1).await;
    assert_eq!(verdict(&rig).await["valid"], true);
}

#[tokio::test]
async fn a_rollback_shows_against_a_saved_head() {
    let rig = five().await;
    rig.place.run("CREATE TABLE earlier AS SELECT * FROM positions WHERE organization = 1 AND reader = 'audit'");
    rig.acme.publish("t").await;
    rig.until_read().await;
    let saved = format!(
        "/api/audit/verify?head={}",
        text(&verdict(&rig).await["head"])
    );
    assert_eq!(rig.acme.get(&saved).await["valid"], true);

    rig.place.run(
        "DELETE FROM audit_entries WHERE sequence = 6; DELETE FROM events WHERE sequence = 6;
         UPDATE positions SET seal = (SELECT seal FROM earlier), sequence = 5 WHERE organization = 1",
    );
    assert_eq!(verdict(&rig).await["valid"], true);
    let found = rig.acme.get(&saved).await.is(200);
    assert_eq!(
        (&found["valid"], &found["firstInvalid"]),
        (&json!(false), &json!(6))
    );
    assert_eq!(
        rig.acme
            .get(&format!("/api/audit/verify?head={}", "0".repeat(64)))
            .await["valid"],
        false
    );
    rig.acme
        .get("/api/audit/verify?head=abc")
        .await
        .is_invalid("head");
}

#[tokio::test]
async fn an_export_has_every_entry_and_no_cell_that_is_a_formula() {
    let rig = Rig::start(SETTINGS).await;
    let names = [
        "=1+1",
        "+1",
        "-1",
        "@SUM(A1)",
        "\t=1",
        " =1",
        "a;=1",
        "a\n=1",
        "Zażółć, \"a\" - b",
    ];
    rig.acme
        .post(
            "/api/events",
            names
                .iter()
                .map(|name| json!({"type": "t", "actor": {"name": name}}))
                .collect(),
        )
        .await
        .is(202);
    rig.acme.publish_many(1000).await;
    rig.until_read().await;

    let lines = rig.acme.get("/api/audit/export?format=jsonl").await.text;
    let exported = Vec::from_iter(
        lines
            .lines()
            .rev()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    assert_eq!(
        (sequences(&exported), &exported),
        (
            Vec::from_iter((1..=1009).rev()),
            &rig.acme.whole("/api/audit?limit=200").await
        )
    );

    let file = rig.acme.get("/api/audit/export?format=csv").await;
    assert_eq!(file.headers["content-type"], "text/csv; charset=utf-8");
    let mut reader = csv::Reader::from_reader(file.text.as_bytes());
    let name = reader
        .headers()
        .unwrap()
        .iter()
        .position(|header| header == "actorName")
        .unwrap();
    let cells = Vec::from_iter(reader.records().map(|row| row.unwrap()[name].to_owned()));
    assert_eq!(
        cells[..9],
        [
            "'=1+1",
            "'+1",
            "'-1",
            "'@SUM(A1)",
            "'\t'=1",
            "' =1",
            "a;'=1",
            "a\n'=1",
            names[8]
        ]
    );
    assert_eq!(cells.len(), 1009);
    assert_eq!(
        rig.acme
            .get("/api/audit/export?format=csv&action=other")
            .await
            .text
            .lines()
            .count(),
        1
    );
    rig.acme
        .get("/api/audit/export?format=xlsx")
        .await
        .is_invalid("format");
}

#[tokio::test]
async fn an_export_and_verify_cover_all_that_was_accepted_before_they_began() {
    let rig = Rig::start(SETTINGS).await;
    let publisher = if rig.place.postgres.is_some() {
        Some(rig.peer(SETTINGS).await)
    } else {
        None
    };
    let publisher = &publisher.as_ref().unwrap_or(&rig).acme;
    for round in 0..3 {
        publisher.publish_many(300).await;
        assert_eq!(
            rig.acme.get("/api/audit/export").await.text.lines().count(),
            600 * round + 300
        );
        rig.acme.publish_many(300).await;
        assert_eq!(
            publisher.get("/api/audit/verify").await["entries"],
            600 * round + 600
        );
    }
    assert_eq!(verdict(&rig).await["valid"], true);
}

/// Begins an export that is too large for the sockets' buffers, and leaves it unread.
async fn stalled_export(rig: &Rig) -> reqwest::Response {
    let long = ".".repeat(2000);
    let event = json!({"type": "t", "actor": {"id": long, "name": long, "email": long}});
    for _ in 0..4 {
        rig.acme
            .post("/api/events", json!(vec![&event; 1000]))
            .await
            .is(202);
    }
    let mut export = rig.acme.open("/api/audit/export").await;
    export.chunk().await.unwrap();
    export
}

#[tokio::test]
async fn an_export_that_retention_overtakes_is_cut() {
    let rig = Rig::start("audit_retention = '10s'\nevent_types.t.audit = true").await;
    let export = stalled_export(&rig).await;
    // As nginx asks by default. That version has no chunks, so only a reset can show the cut.
    let mut old_export = tokio::net::TcpStream::connect(&rig.acme.base["http://".len()..])
        .await
        .unwrap();
    let headers = format!("authorization: Bearer {OPERATOR_KEY}\r\nx-organization-id: acme");
    old_export
        .write_all(format!("GET /api/audit/export HTTP/1.0\r\n{headers}\r\n\r\n").as_bytes())
        .await
        .unwrap();
    old_export.read_exact(&mut [0; 1000]).await.unwrap();
    // Less than the time after which a caller who reads nothing is dropped.
    rig.advance(15);
    eventually("pruning", async || {
        (rig.rows("audit_entries WHERE organization = 1") == 0).then_some(())
    })
    .await;
    assert!(export.bytes().await.is_err());
    assert!(old_export.read_to_end(&mut Vec::new()).await.is_err());
}

#[tokio::test]
async fn an_organization_deleted_after_the_request_was_let_in_is_404_to_verify_and_cuts_an_export()
{
    let rig = Rig::start(SETTINGS).await;
    let export = stalled_export(&rig).await;
    // As another node would: this one still remembers the organization, and lets the next request
    // in.
    rig.place.run("DELETE FROM organizations WHERE id = 'acme'; DELETE FROM audit_entries WHERE organization = 1");
    rig.acme
        .get("/api/audit/verify")
        .await
        .is_problem(404, "not_found");
    assert!(export.bytes().await.is_err());
}
