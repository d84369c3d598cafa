use serde_json::{Value, json};

use crate::rig::{Api, Rig, column, sequences};

async fn found(api: &Api, q: &str) -> Vec<Value> {
    api.whole(&format!(
        "/api/search?{}",
        serde_urlencoded::to_string([("q", q), ("limit", "2")]).unwrap()
    ))
    .await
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
        (&"E".repeat(2999), ""),
        ("t", "edcb"),
    ] {
        assert_eq!(
            column(&found(&rig.acme, q).await, "id"),
            json!(Vec::from_iter(ids.chars())),
            "{q}"
        );
    }
    assert_eq!(
        found(&rig.acme, "zazolc").await,
        rig.acme.list("/api/events?id=a").await
    );
    assert_eq!(
        sequences(&rig.acme.list("/api/search?q=skr&type=issue.*").await),
        [1]
    );
    assert_eq!(
        sequences(&rig.acme.list("/api/search?q=skr&offset=1&limit=1").await),
        [2]
    );
}

#[tokio::test]
async fn the_largest_events_fit_the_index() {
    let rig = Rig::start("").await;
    for (count, width) in [(15_990, 60), (150_000, 1)] {
        let words =
            Vec::from_iter((0..count).map(|number| format!("{number:x<width$x}"))).join(" ");
        rig.acme
            .emit(json!({"type": "a.".repeat(127), "data": format!("needle {words}")}))
            .await;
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
    rig.operator
        .organization("other")
        .await
        .emit(json!({"type": "t", "data": parts}))
        .await;
    let key = rig.operator.key("acme", &["event:read"]).await;
    rig.until_read().await;
    for _ in 0..500 {
        let q: String = (0..random.usize(..9))
            .map(|_| parts[random.usize(..parts.len())])
            .collect();
        assert_eq!(found(&key, &q).await, [] as [Value; 0], "{q}");
    }
    for path in [
        "/api/search",
        "/api/search?q=%FF%",
        &format!("/api/search?q={}", "a-b*+".repeat(5000)),
    ] {
        assert_eq!(key.list(path).await.len(), 0);
    }
    assert_eq!(
        column(&found(&rig.acme, "key").await, "type"),
        json!(["system.key.created"])
    );
}

fn numbered_words(count: usize) -> String {
    Vec::from_iter((0..count).map(|number| format!("w{number}"))).join(" ")
}

#[tokio::test]
async fn every_word_of_the_largest_event_is_found() {
    let rig = Rig::start("").await;
    let text = format!("first {} last one", numbered_words(90_000));
    rig.acme
        .emit(json!({"type": "t", "subject": "s", "data": text}))
        .await;
    rig.until_read().await;
    for q in [
        "last",
        "w45000",
        "first last",
        "w8*",
        r#""w89999 last one""#,
        "w7 w44444 w88888",
    ] {
        assert_eq!(sequences(&found(&rig.acme, q).await), [1], "{q}");
    }
    for q in ["w90000", "first no", r#""first last""#, r#""one last""#] {
        assert_eq!(found(&rig.acme, q).await.len(), 0, "{q}");
    }
    assert_eq!(
        sequences(&rig.acme.list("/api/search?q=last&subject=s").await),
        [1]
    );
    assert_eq!(sequences(&rig.acme.list("/api/feed?subject=s").await), [1]);
}

#[tokio::test]
async fn a_phrase_is_found_only_where_its_words_stand_together_however_often_a_word_repeats() {
    let rig = Rig::start("").await;
    let filler = "again ".repeat(300);
    let together = json!({"type": "t", "data": [filler, "red apple"]});
    let apart = json!({"type": "t", "data": [filler, "apple red", "apple, and not red"]});
    let mut events = vec![&together, &together];
    events.extend([&apart; 20]);
    events.push(&together);
    rig.acme.post("/api/events", json!(events)).await.is(202);
    rig.until_read().await;

    for q in [r#""red apple""#, "red-app*", r#"again-again "red apple""#] {
        assert_eq!(sequences(&found(&rig.acme, q).await), [23, 2, 1], "{q}");
    }
    assert_eq!(
        sequences(
            &rig.acme
                .list("/api/search?q=red-apple&offset=1&limit=1")
                .await
        ),
        [2]
    );
    assert_eq!(found(&rig.acme, "again-red").await.len(), 0);
    assert_eq!(found(&rig.acme, "red apple").await.len(), 23);
}

#[tokio::test]
async fn long_words_long_queries_and_broken_escapes_are_searched_exactly() {
    let rig = Rig::start("").await;
    let stem = "a".repeat(40);
    let many = numbered_words(100);
    for data in [
        format!("{stem}1"),
        format!("{stem}2"),
        stem.clone(),
        format!("{many} yes"),
        format!("{many} no"),
    ] {
        rig.acme.emit(json!({"type": "t", "data": data})).await;
    }
    rig.acme
        .publish_text(r#"{"type": "t", "data": "cut\nshort \u017cuk \ud83d"}"#)
        .await
        .is(202);
    rig.until_read().await;

    for (q, expected) in [
        (format!("{stem}1"), &[1][..]),
        (format!("{stem}2*"), &[2]),
        (stem.clone(), &[3]),
        (format!("{stem}*"), &[3, 2, 1]),
        (format!("{many} yes"), &[4]),
        (format!(r#""{many} no""#), &[5]),
    ] {
        assert_eq!(sequences(&found(&rig.acme, &q).await), expected, "{q}");
    }
    // As text, since the tests' JSON parser refuses half a surrogate pair.
    assert!(
        rig.acme
            .get("/api/search?q=cut-short+zuk")
            .await
            .text
            .contains(r#""sequence":6"#)
    );
    rig.acme
        .get(&format!(
            "/api/search?q={}",
            numbered_words(1001).replace(' ', "+")
        ))
        .await
        .is_invalid("q");
}

#[tokio::test]
async fn a_search_is_complete_or_refused_while_the_index_is_far_behind() {
    let rig = Rig::start("").await;
    rig.acme.emit(json!({"type": "t", "data": "needle"})).await;
    rig.until_read().await;
    rig.place.execute(
        "CREATE TRIGGER search.stuck BEFORE UPDATE ON search_positions BEGIN SELECT RAISE(ABORT, 'no'); END",
        "ALTER TABLE search_positions ADD CONSTRAINT stuck CHECK (FALSE) NOT VALID",
    );
    rig.acme
        .post(
            "/api/events",
            json!([{"type": "t", "data": "needle"}, {"type": "t", "data": "hay"}]),
        )
        .await
        .is(202);
    rig.advance(600);
    assert_eq!(sequences(&found(&rig.acme, "needle").await), [2, 1]);

    for _ in 0..3 {
        rig.acme
            .post(
                "/api/events",
                json!(vec![
                    json!({"type": "t", "data": "a".repeat(1_000_000)});
                    12
                ]),
            )
            .await
            .is(202);
    }
    assert_eq!(rig.acme.get("/api/search?q=needle").await.status, 503);
}
