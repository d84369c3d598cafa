//! Searching text as people write and paste it: in scripts whose spaces do not mark every word, and
//! with characters that cannot be seen.

use serde_json::json;

use crate::harness::{TestServer, field_values};

/// Publishes each text under its one-letter id. Then asserts that each query finds exactly the
/// events whose letters are given with it, newest first.
async fn assert_finds(texts: &[(char, &str)], queries: &[(&str, &str)]) {
    let server = TestServer::start("").await;
    for (id, text) in texts {
        let event = json!({"id": id, "type": "t", "data": {"text": text}});
        server.acme.publish_event(event).await;
    }
    server.wait_for_readers().await;

    for (query, ids) in queries {
        let parameters = serde_urlencoded::to_string([("q", query)]).unwrap();
        let found = server.acme.list(&format!("/api/search?{parameters}")).await;
        let expected: Vec<char> = ids.chars().collect();
        assert_eq!(field_values(&found, "id"), json!(expected), "{query:?}");
    }
}

#[tokio::test]
async fn a_korean_word_is_found_with_its_particles_and_not_across_a_space() {
    // This text is too long for the index to keep the order of its syllables.
    let long = "가 나 ".repeat(300) + "연결 제한 환불을";
    let texts = [
        ('a', "결제가 실패했습니다"),
        ('b', "연결 제한"),
        ('c', "API를 호출한 카드결제는 3건"),
        // This is `결제를` in its decomposed form, in which macOS writes file names.
        (
            'd',
            "\u{1100}\u{1167}\u{11af}\u{110c}\u{1166}\u{1105}\u{1173}\u{11af}",
        ),
        ('e', &long),
    ];
    let queries = [
        ("결제", "dca"),
        ("\u{1100}\u{1167}\u{11af}\u{110c}\u{1166}", "dca"),
        ("결제 실패", "a"),
        (r#""결제가 실패""#, "a"),
        (r#""연결 제한""#, "eb"),
        ("환불", "e"),
        ("api", "c"),
        ("3건", "c"),
        ("제결", ""),
        ("결제르", ""),
    ];
    assert_finds(&texts, &queries).await;
}

#[tokio::test]
async fn a_word_is_found_exactly_in_scripts_without_spaces() {
    let texts = [
        ('a', "東京都でカードの支払いに失敗しました"),
        ('b', "関東、京都のカート"),
        ('c', "您的订单已发货"),
        ('d', "การชำระเงินล้มเหลวปีนี้"),
        ('e', "ငွေပေးချေမှုမအောင်မြင်ပါ"),
        ('f', "ការទូទាត់បានបរាជ័យ"),
        ('g', "ການຈ່າຍເງິນ"),
    ];
    let queries = [
        ("東京", "a"),
        ("京都", "ba"),
        ("関東、京都", "b"),
        ("カード", "a"),
        ("ｶｰﾄﾞ", "a"),
        ("カート", "b"),
        ("订单", "c"),
        ("单订", ""),
        ("ชำระเงิน", "d"),
        ("ปี", "d"),
        ("เหลวป", ""),
        ("အောင်မြင်", "e"),
        ("ទូទាត់", "f"),
        ("ເງິນ", "g"),
    ];
    assert_finds(&texts, &queries).await;
}

#[tokio::test]
async fn what_a_reader_cannot_see_counts_neither_in_an_event_nor_in_a_query() {
    let invisible = [
        '\u{ad}',
        '\u{34f}',
        '\u{61c}',
        '\u{180e}',
        '\u{200b}',
        '\u{200c}',
        '\u{200d}',
        '\u{200e}',
        '\u{202b}',
        '\u{2060}',
        '\u{2069}',
        '\u{fe0f}',
        '\u{feff}',
        '\u{e0067}',
        '\u{e0100}',
    ];
    let mut text = String::new();
    let mut queries = Vec::new();
    for (number, character) in invisible.iter().enumerate() {
        text += &format!("Gesamt{character}betrag{number} ");
        queries.push((format!("gesamtbetrag{number}"), "a"));
        queries.push((format!("{character}rech{character}nung"), "b"));
        queries.push((format!("rech*{character}"), "b"));
        queries.push((character.to_string(), ""));
    }
    let mut queries: Vec<_> = queries
        .iter()
        .map(|(query, ids)| (query.as_str(), *ids))
        .collect();
    queries.extend([
        ("gesamt", ""),
        ("émile", "c"),
        ("葛城", "c"),
        ("میخواهم", "c"),
        ("acme", "c"),
    ]);

    let texts = [
        ('a', text.as_str()),
        ('b', "Rechnung"),
        ('c', "E\u{301}mile 葛\u{e0100}城 می\u{200c}خواهم Acme™"),
    ];
    assert_finds(&texts, &queries).await;
}

#[tokio::test]
async fn a_persian_word_is_found_beside_its_prefix_or_suffix() {
    let texts = [
        ('a', "کتاب\u{200c}ها"),
        ('b', "نمی\u{200c}\u{200c}خواهم"),
        ('c', "کتاب\u{200c}خانه\u{200c}ها"),
    ];
    let queries = [
        ("کتاب", "ca"),
        ("کتاب\u{200c}ها", "a"),
        ("کتابها", "a"),
        ("خواهم", "b"),
        ("کتاب\u{200c}خانه", "c"),
    ];
    assert_finds(&texts, &queries).await;
}
