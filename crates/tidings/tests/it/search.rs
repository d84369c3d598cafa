//! Full-text search of an organization's events.

mod segments;

use serde_json::{Value, json};

use crate::harness::{ApiClient, TestServer, field_values, sequences};

/// Returns every event that matches the query. The pages are tiny, so that the cursors are tested
/// too.
async fn search(api: &ApiClient, query: &str) -> Vec<Value> {
    let parameters = serde_urlencoded::to_string([("q", query), ("limit", "2")]).unwrap();
    api.list_all(&format!("/api/search?{parameters}")).await
}

/// Returns `w0 w1 w2` and so on.
fn numbered_words(count: usize) -> String {
    let words: Vec<_> = (0..count).map(|number| format!("w{number}")).collect();
    words.join(" ")
}

#[tokio::test]
async fn words_phrases_and_prefixes_are_found_whatever_their_case_and_accents() {
    let server = TestServer::start("").await;
    let long = numbered_words(20_000) + " LAST-1";
    for event in [
        json!({
            "id": "a",
            "type": "issue.opened",
            "subject": "SKR-42",
            "data": {"title": "Zażółć gęślą jaźń", "n": 1234},
        }),
        json!({
            "id": "b",
            "type": "t",
            "actor": {"name": "Åsa", "email": "support@example.com"},
            "data": ["SKR-420", "the export is empty"],
        }),
        json!({
            "id": "c",
            "type": "t",
            "data": {"a": "SKR", "b": 42, "c": "empty is the export", "d": "a\0b 東京都"},
        }),
        json!({"id": "d", "type": "t", "data": long}),
        json!({"id": "e", "type": "t", "data": "x-y ".repeat(300) + "x-z " + &"é".repeat(3000)}),
    ] {
        server.acme.publish_event(event).await;
    }
    server.wait_for_readers().await;

    // Each letter on the right is the id of an event that must be found, newest first.
    for (query, ids) in [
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
        let found = search(&server.acme, query).await;
        let expected_ids: Vec<char> = ids.chars().collect();
        assert_eq!(field_values(&found, "id"), json!(expected_ids), "{query}");
    }

    assert_eq!(
        search(&server.acme, "zazolc").await,
        server.acme.list("/api/events?id=a").await
    );
    let of_type = server.acme.list("/api/search?q=skr&type=issue.*").await;
    assert_eq!(sequences(&of_type), [1]);
    let second_page = server.acme.list("/api/search?q=skr&offset=1&limit=1").await;
    assert_eq!(sequences(&second_page), [2]);
}

#[tokio::test]
async fn the_largest_events_fit_the_index() {
    let server = TestServer::start("").await;
    for (count, width) in [(15_990, 60), (150_000, 1)] {
        // Each word is a number in hexadecimal, padded with `x` to the width.
        let words: Vec<_> = (0..count)
            .map(|number| format!("{number:x<width$x}"))
            .collect();
        let data = format!("needle {}", words.join(" "));
        server
            .acme
            .publish_event(json!({"type": "a.".repeat(127), "data": data}))
            .await;
    }
    server.wait_for_readers().await;

    assert_eq!(sequences(&search(&server.acme, "needle").await), [2, 1]);
}

#[tokio::test]
async fn nothing_typed_is_an_error_or_reaches_another_organization_or_a_hidden_event() {
    const QUERY_SYNTAX: &str = r#"secret key * " ' ( ) & | ! :* : <-> - + ^ \ { } @ % OR AND NOT NEAR 2g0wsecret y u z words: ż ́ ǆ"#;
    let server = TestServer::start("").await;
    let mut random = fastrand::Rng::with_seed(3);
    let fragments: Vec<_> = QUERY_SYNTAX
        .split(' ')
        .chain([" ", " ", "\0", "\n"])
        .collect();
    let other = server.operator.create_organization("other").await;
    other
        .publish_event(json!({"type": "t", "data": fragments}))
        .await;
    let key = server
        .operator
        .client_with_new_key("acme", &["event:read"])
        .await;
    server.wait_for_readers().await;

    for _ in 0..500 {
        let query: String = (0..random.usize(..9))
            .map(|_| fragments[random.usize(..fragments.len())])
            .collect();
        assert_eq!(search(&key, &query).await, [] as [Value; 0], "{query}");
    }

    for path in [
        "/api/search",
        "/api/search?q=%FF%",
        &format!("/api/search?q={}", "a-b*+".repeat(5000)),
    ] {
        assert_eq!(key.list(path).await.len(), 0);
    }

    // The event about the key's creation, which was hidden from the key, is there for the operator.
    let found = search(&server.acme, "key").await;
    assert_eq!(field_values(&found, "type"), json!(["system.key.created"]));
}

#[tokio::test]
async fn an_event_is_found_as_soon_as_it_is_accepted() {
    let server = TestServer::start("").await;

    for count in 1..=10 {
        let event = json!({"type": "t", "data": "needle"});
        server.acme.publish_event(event).await;
        assert_eq!(search(&server.acme, "needle").await.len(), count);
    }
}

#[tokio::test]
async fn every_word_of_the_largest_event_is_found() {
    let server = TestServer::start("").await;
    let text = format!("first {} last one", numbered_words(90_000));
    server
        .acme
        .publish_event(json!({"type": "t", "subject": "s", "data": text}))
        .await;
    server.wait_for_readers().await;

    for query in [
        "last",
        "w45000",
        "first last",
        "w8*",
        r#""w89999 last one""#,
        "w7 w44444 w88888",
    ] {
        assert_eq!(
            sequences(&search(&server.acme, query).await),
            [1],
            "{query}"
        );
    }

    for query in ["w90000", "first no", r#""first last""#, r#""one last""#] {
        assert_eq!(search(&server.acme, query).await.len(), 0, "{query}");
    }

    let with_subject = server.acme.list("/api/search?q=last&subject=s").await;
    assert_eq!(sequences(&with_subject), [1]);
    assert_eq!(
        sequences(&server.acme.list("/api/feed?subject=s").await),
        [1]
    );
}

#[tokio::test]
async fn a_phrase_is_found_only_where_its_words_stand_together_however_often_a_word_repeats() {
    let server = TestServer::start("").await;
    let filler = "again ".repeat(300);
    let together = json!({"type": "t", "data": [filler, "red apple"]});
    let apart = json!({"type": "t", "data": [filler, "apple red", "apple, and not red"]});
    let mut events = vec![&together, &together];
    events.extend([&apart; 20]);
    events.push(&together);
    server
        .acme
        .post("/api/events", json!(events))
        .await
        .expect_status(202);
    server.wait_for_readers().await;

    for query in [r#""red apple""#, "red-app*", r#"again-again "red apple""#] {
        assert_eq!(
            sequences(&search(&server.acme, query).await),
            [23, 2, 1],
            "{query}"
        );
    }
    let second_page = server
        .acme
        .list("/api/search?q=red-apple&offset=1&limit=1")
        .await;
    assert_eq!(sequences(&second_page), [2]);

    assert_eq!(search(&server.acme, "again-red").await.len(), 0);
    assert_eq!(search(&server.acme, "red apple").await.len(), 23);
}

#[tokio::test]
async fn long_words_long_queries_and_broken_escapes_are_searched_exactly() {
    let server = TestServer::start("").await;
    let stem = "a".repeat(40);
    let many = numbered_words(100);
    for data in [
        format!("{stem}1"),
        format!("{stem}2"),
        stem.clone(),
        format!("{many} yes"),
        format!("{many} no"),
    ] {
        server
            .acme
            .publish_event(json!({"type": "t", "data": data}))
            .await;
    }
    server
        .acme
        .publish_raw(r#"{"type": "t", "data": "cut\nshort \u017cuk \ud83d"}"#)
        .await
        .expect_status(202);
    server.wait_for_readers().await;

    for (query, expected) in [
        (format!("{stem}1"), &[1][..]),
        (format!("{stem}2*"), &[2]),
        (stem.clone(), &[3]),
        (format!("{stem}*"), &[3, 2, 1]),
        (format!("{many} yes"), &[4]),
        (format!(r#""{many} no""#), &[5]),
    ] {
        assert_eq!(
            sequences(&search(&server.acme, &query).await),
            expected,
            "{query}"
        );
    }

    // This answer is read as text, since the tests' JSON parser rejects half a surrogate pair.
    let answer = server.acme.get("/api/search?q=cut-short+zuk").await;
    assert!(answer.text.contains(r#""sequence":6"#));

    let too_many_words = numbered_words(1001).replace(' ', "+");
    let answer = server
        .acme
        .get(&format!("/api/search?q={too_many_words}"))
        .await;
    answer.expect_invalid("q");
}

#[tokio::test]
async fn a_search_is_complete_or_refused_while_the_index_is_far_behind() {
    let server = TestServer::start("").await;
    server
        .acme
        .publish_event(json!({"type": "t", "data": "needle"}))
        .await;
    server.wait_for_readers().await;

    // From here on, the index cannot advance.
    server.store.execute_by_dialect(
        "CREATE TRIGGER search.stuck BEFORE UPDATE ON search_positions
         BEGIN SELECT RAISE(ABORT, 'no'); END",
        "ALTER TABLE search_positions ADD CONSTRAINT stuck CHECK (FALSE) NOT VALID",
    );

    let batch = json!([{"type": "t", "data": "needle"}, {"type": "t", "data": "hay"}]);
    server
        .acme
        .post("/api/events", batch)
        .await
        .expect_status(202);
    server.advance_secs(600);
    assert_eq!(sequences(&search(&server.acme, "needle").await), [2, 1]);

    for _ in 0..3 {
        let batch = vec![json!({"type": "t", "data": "a".repeat(1_000_000)}); 12];
        server
            .acme
            .post("/api/events", json!(batch))
            .await
            .expect_status(202);
    }

    assert_eq!(server.acme.get("/api/search?q=needle").await.status, 503);
}

#[tokio::test]
async fn lists_and_searches_go_by_an_events_corrected_time() {
    let server = TestServer::start("").await;
    let event = json!({"type": "t", "data": "one two"});
    server.acme.publish_event(event.clone()).await;
    server.advance_secs(3600);
    let since = server.now();
    server.acme.publish_event(event).await;
    server.wait_for_readers().await;

    // The first event counts as accepted with the second, as if the clock had been an hour behind.
    server.store.execute_sql(
        "INSERT INTO time_corrections (organization, first_sequence, last_sequence, counts_as)
         SELECT organization, 1, 1, accepted_at FROM events WHERE organization = 1 AND sequence = 2",
    );

    for path in [
        "events?limit=9",
        "events?type=t",
        "search?q=one",
        "search?q=one-two",
    ] {
        let found = server
            .acme
            .list(&format!("/api/{path}&since={since}"))
            .await;
        assert_eq!(sequences(&found), [2, 1], "{path}");
    }
}
