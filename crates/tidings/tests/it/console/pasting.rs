//! Filters into which text is pasted together with characters that cannot be seen.

use serde_json::json;

use super::{Browser, assert_contains, path_below_console};
use crate::harness::TestServer;

/// Returns the page that a filter leads to, after at most one redirect.
async fn filtered(browser: &Browser, list: &str, filter: (&str, &str)) -> String {
    let query = serde_urlencoded::to_string([filter]).unwrap();
    let response = browser.get(&format!("/o/acme/{list}?{query}")).await;
    match response.headers.get("location") {
        Some(location) => {
            let path = path_below_console(location.to_str().unwrap());
            browser.page(path).await
        }
        None => response.text,
    }
}

#[tokio::test]
async fn a_pasted_filter_finds_what_it_reads_as_and_an_exact_one_still_finds_its_own() {
    let server = TestServer::start("[event_types.'bill.paid']\naudit = true").await;
    for (id, subject, actor) in [
        ("evt_1", "Café 7", "Plain"),
        ("evt_2", "Café 7\u{200b}", "Marked"),
        ("evt_3", "می\u{200c}خواهم", "Persian"),
    ] {
        let actor = json!({"id": subject, "name": actor});
        let event = json!({"id": id, "type": "bill.paid", "subject": subject, "actor": actor});
        server.acme.publish_event(event).await;
    }
    server.wait_for_readers().await;
    let admin = Browser::for_user(&server, "admin").await;

    for (list, name) in [("events", "subject"), ("audit", "actorId")] {
        for (pasted, found, not_found) in [
            ("\u{202a}Cafe\u{301}\u{a0}7", "Plain", "Marked"),
            ("Ca\u{ad}fé 7\u{200d}", "Plain", "Marked"),
            ("Café 7\u{200b}", "Marked", "Plain"),
            ("\u{200f}می\u{200c}خواهم", "Persian", "Plain"),
        ] {
            let page = filtered(&admin, list, (name, pasted)).await;
            assert_contains(&page, found);
            assert!(!page.contains(not_found), "{list} {pasted:?}");
        }
    }
    for filter in [("type", "\u{feff}bill.paid"), ("q", "evt_1\u{200e}")] {
        assert_contains(&filtered(&admin, "events", filter).await, "Plain");
    }
}
