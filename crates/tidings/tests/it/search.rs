use serde_json::{Value, json};

use crate::rig::{Api, Rig, column, sequences};

async fn found(api: &Api, q: &str) -> Vec<Value> {
    api.whole(&format!("/api/search?{}", serde_urlencoded::to_string([("q", q), ("limit", "2")]).unwrap())).await
}

#[tokio::test]
async fn words_phrases_and_prefixes_are_found_whatever_their_case_and_accents() {
    let rig = Rig::start("").await;
    let long = Vec::from_iter((0..20_000).map(|number| format!("w{number}"))).join(" ") + " LAST-1";
    for event in [
        json!({"id": "a", "type": "issue.opened", "subject": "SKR-42", "data": {"title": "Zażółć gęślą jaźń", "n": 1234}}),
        json!({"id": "b", "type": "t", "actor": {"name": "Åsa", "email": "support@example.com"}, "data": ["SKR-420", "the export is empty"]}),
        json!({"id": "c", "type": "t", "data": {"a": "SKR", "b": 42, "c": "empty is the export", "d": "a\0b 東京都"}}),
        json!({"id": "d", "type": "t", "data": long}),
        json!({"id": "e", "type": "t", "data": "x-y ".repeat(300) + "x-z " + &"é".repeat(3000)}),
    ] {
        rig.acme.emit(event).await;
    }
    rig.until_read().await;
    for (q, ids) in [
        ("zazolc", "a"),
        ("ZAŻÓŁĆ jazn", "a"),
        ("zaz*", "a"),
        ("zaz", ""),
        ("zazolc export", ""),
        ("SKR-42", "a"),
        ("skr-42*", "ba"),
        ("skr 42", "ca"),
        ("Support@Example.com", "b"),
        ("asa", "b"),
        ("opened 1234", "a"),
        ("title", ""),
        ("export empty", "cb"),
        (r#""export is empty""#, "b"),
        (r#""the exp*""#, "cb"),
        ("東京", "c"),
        ("京東", ""),
        ("w19999 last-1", "d"),
        ("x-z", "e"),
        (&"E".repeat(3000), "e"),
        ("t", "edcb"),
    ] {
        assert_eq!(column(&found(&rig.acme, q).await, "id"), json!(Vec::from_iter(ids.chars())), "{q}");
    }
    assert_eq!(found(&rig.acme, "zazolc").await, rig.acme.list("/api/events?id=a").await);
    assert_eq!(sequences(&rig.acme.list("/api/search?q=skr&type=issue.*").await), [1]);
    assert_eq!(sequences(&rig.acme.list("/api/search?q=skr&offset=1&limit=1").await), [2]);
}

#[tokio::test]
async fn the_largest_events_fit_the_index() {
    let rig = Rig::start("").await;
    for (count, width) in [(15_990, 60), (150_000, 1)] {
        let words = Vec::from_iter((0..count).map(|number| format!("{number:x<width$x}"))).join(" ");
        rig.acme.emit(json!({"type": "a.".repeat(127), "data": format!("needle {words}")})).await;
    }
    rig.until_read().await;
    assert_eq!(sequences(&found(&rig.acme, "needle").await), [2, 1]);
}

#[tokio::test]
async fn nothing_typed_is_an_error_or_reaches_another_organization_or_a_hidden_event() {
    let (rig, mut random) = (Rig::start("").await, fastrand::Rng::with_seed(3));
    let parts: Vec<_> = r#"secret key * " ' ( ) & | ! :* : <-> - + ^ \ { } @ % OR AND NOT NEAR 2g0wsecret y u z words: ż ́ ǆ"#
        .split(' ')
        .chain([" ", " ", "\0", "\n"])
        .collect();
    rig.operator.organization("other").await.emit(json!({"type": "t", "data": parts})).await;
    let key = rig.operator.key("acme", &["event:read"]).await;
    rig.until_read().await;
    for _ in 0..500 {
        let q: String = (0..random.usize(..9)).map(|_| parts[random.usize(..parts.len())]).collect();
        assert_eq!(found(&key, &q).await, [] as [Value; 0], "{q}");
    }
    for path in ["/api/search", "/api/search?q=%FF%", &format!("/api/search?q={}", "a-b*+".repeat(5000))] {
        assert_eq!(key.list(path).await.len(), 0);
    }
    assert_eq!(column(&found(&rig.acme, "key").await, "type"), json!(["system.key.created"]));
}
