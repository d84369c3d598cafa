//! Events, Activity, the inbox and the catalogue find all that they should, on every page.

use serde_json::{Value, json};

use super::{Browser, assert_contains};
use crate::harness::TestServer;

/// Returns each text that stands between `before` and the next `after`.
fn texts_between<'a>(page: &'a str, before: &str, after: char) -> Vec<&'a str> {
    let pieces = page.split(before).skip(1);
    pieces
        .map(|rest| rest.split(after).next().unwrap())
        .collect()
}

/// Returns the sequences of the events that a page links to.
fn linked_events(page: &str) -> Vec<i64> {
    let sequences = texts_between(page, "/o/acme/events/", '?');
    sequences.iter().map(|text| text.parse().unwrap()).collect()
}

/// Returns the path, below the console's root, of the first link that has `attribute`.
fn link_path(page: &str, attribute: &str) -> Option<String> {
    let start = format!(r#"{attribute} href="/console"#);
    let path = texts_between(page, &start, '"').into_iter().next()?;
    Some(path.replace("&#38;", "&"))
}

async fn publish_all(server: &TestServer, events: impl Iterator<Item = Value>) {
    let response = server.acme.post("/api/events", events.collect()).await;
    response.expect_status(202);
    server.wait_for_readers().await;
}

#[tokio::test]
async fn a_search_by_id_lists_every_event_with_that_id_first() {
    let server = TestServer::start("").await;
    let with_id = |source: usize| json!({"type": "t", "id": "42", "source": format!("/s{source}")});
    let mention = json!({"type": "t", "subject": "42"});
    publish_all(&server, (0..2).map(with_id).chain([mention])).await;
    let admin = Browser::for_user(&server, "admin").await;

    for list in ["events", "activity"] {
        let page = admin.page(&format!("/o/acme/{list}?q=42")).await;
        assert_eq!(linked_events(&page), [2, 1, 3]);
    }

    publish_all(&server, (2..60).map(with_id)).await;
    let page = admin.page("/o/acme/events?q=42").await;
    assert_contains(&page, r#"/events?id=42">List all with this id"#);
    let first = admin.page("/o/acme/events?id=42").await;
    let next = link_path(&first, r#"rel="next""#).unwrap();
    let second = admin.page(&next).await;
    assert_eq!(linked_events(&first).len(), 50);
    assert_eq!(linked_events(&second).len(), 10);
}

#[tokio::test]
async fn activity_is_filtered_and_searched_and_never_has_system_events() {
    let server = TestServer::start("").await;
    let events = [
        json!({"type": "order.paid", "subject": "apples", "actor": {"id": "7"}}),
        json!({"type": "order.sent", "subject": "apples"}),
        json!({"type": "user.left", "subject": "pears"}),
    ];
    publish_all(&server, events.into_iter()).await;
    let url = "http://127.0.0.1:1/apples";
    server.acme.create_endpoint("e", url, json!({})).await;
    server.wait_for_readers().await;
    let admin = Browser::for_user(&server, "admin").await;

    for (query, expected) in [
        ("", &[3, 2, 1][..]),
        ("q=apples", &[2, 1]),
        ("q=apples&type=order.sent", &[2]),
        ("type=user.*", &[3]),
        ("actorId=7", &[1]),
        ("q=plums", &[]),
    ] {
        let page = admin.page(&format!("/o/acme/activity?{query}")).await;
        assert_eq!(linked_events(&page), expected, "{query}");
        assert_eq!(page.contains("Nothing matches"), expected.is_empty());
    }
    let pasted = admin.get("/o/acme/activity?subject=pears%E2%80%8B").await;
    let cleaned = "/console/o/acme/activity?subject=pears";
    assert_eq!(pasted.headers["location"], cleaned);

    for query in ["type=order*", "q=apples&type=system.*"] {
        let rejected = admin.get(&format!("/o/acme/activity?{query}")).await;
        assert_eq!(rejected.status, 422);
        assert_contains(&rejected.text, "Event type must");
    }
}

#[tokio::test]
async fn an_empty_page_does_not_say_that_nothing_has_happened() {
    let server = TestServer::start("").await;
    server.acme.publish("t").await;
    let admin = Browser::for_user(&server, "admin").await;

    for (path, expected) in [
        ("events?before=1", "There is nothing more"),
        ("activity?before=1", "There is nothing more"),
        ("audit?before=1", "There is nothing more"),
        ("catalog?before=100", "There is nothing more"),
        ("events?id=none", "Nothing matches"),
    ] {
        assert_contains(&admin.page(&format!("/o/acme/{path}")).await, expected);
    }
}

#[tokio::test]
async fn the_way_back_from_an_event_leads_only_to_a_list() {
    let server = TestServer::start("").await;
    server.acme.publish("t").await;
    let admin = Browser::for_user(&server, "admin").await;

    for (back, expected) in [
        ("activity%3Fq%3Da%26before%3D9", "activity?q=a&before=9"),
        ("inbox", "inbox"),
        ("", "events"),
        ("..%2F..%2Fsign-out%3Fq%3Da", "events"),
    ] {
        let page = admin.page(&format!("/o/acme/events/1?back={back}")).await;
        let path = link_path(&page, r#"class="back""#).unwrap();
        assert_eq!(path, format!("/o/acme/{expected}"));
    }
}

#[tokio::test]
async fn marking_all_as_read_leaves_what_came_after_the_page_was_shown() {
    let server = TestServer::start("").await;
    let item = || json!({"type": "t", "recipients": ["u"]});
    publish_all(&server, [item(), item()].into_iter()).await;
    let user = Browser::for_user(&server, "viewer").await;
    let page = user.page("/o/acme/inbox").await;
    let up_to = texts_between(&page, r#"name="upTo" value=""#, '"')[0];
    publish_all(&server, [item(), item()].into_iter()).await;
    // An item with a mark of its own is counted in another way.
    let page = user.page("/o/acme/inbox").await;
    let newest = texts_between(&page, r#"id="item-"#, '"')[0];
    let path = format!("/o/acme/inbox/{newest}");
    user.submit(&path, &[("read", "false")]).await;

    let marked = user.submit("/o/acme/inbox", &[("upTo", up_to)]).await;

    assert_eq!(marked.status, 303);
    let unread = user.page("/o/acme/inbox?unread=true").await;
    assert_eq!(linked_events(&unread), [4, 3]);
    let inbox = server.acme.get("/api/inbox?userId=u").await.json;
    assert_eq!(inbox["unreadCount"], 2);
}

#[tokio::test]
async fn emptying_the_last_page_of_unread_items_shows_the_earlier_ones() {
    let server = TestServer::start("").await;
    let items = (0..51).map(|_| json!({"type": "t", "recipients": ["u"]}));
    publish_all(&server, items).await;
    let user = Browser::for_user(&server, "viewer").await;
    let first = user.page("/o/acme/inbox?unread=true").await;
    let last_path = link_path(&first, r#"rel="next""#).unwrap();
    let last = user.page(&last_path).await;
    let id = texts_between(&last, r#"id="item-"#, '"')[0];

    let path = format!("/o/acme/inbox/{id}");
    user.submit(&path, &[("read", "true")]).await;

    let emptied = user.get(&last_path).await;
    let location = &emptied.headers["location"];
    assert_eq!(location, "/console/o/acme/inbox?unread=true");
}

#[tokio::test]
async fn the_catalogue_is_sorted_across_its_pages_and_searched() {
    let mut names: Vec<_> = (0..120).map(|n| format!("bulk.n{n:03}")).collect();
    let settings: String = names
        .iter()
        .map(|name| format!("[event_types.\"{name}\"]\n"))
        .collect();
    let server = TestServer::start(&settings).await;
    for (name, description) in [("Zoo.orderPaid", "Réglée"), ("ant_left", "It has left.")] {
        let path = format!("/api/event-types/{name}");
        let fields = json!({"description": description});
        server.operator.put(&path, fields).await.expect_status(201);
    }
    names.insert(0, "ant_left".into());
    names.push("Zoo.orderPaid".into());
    let viewer = Browser::for_user(&server, "viewer").await;
    let list = async |query: &str| {
        let mut listed = Vec::new();
        let mut next = Some(format!("/o/acme/catalog?{query}"));
        while let Some(path) = next {
            let page = viewer.page(&path).await;
            let names = texts_between(&page, "<code>", '<');
            listed.extend(names.into_iter().map(String::from));
            next = link_path(&page, r#"rel="next""#);
        }
        listed
    };

    assert_eq!(list("").await, names);
    assert_eq!(list("group=bulk").await, names[1..121]);
    assert_eq!(list("group=ant").await, ["ant_left"]);
    assert_eq!(list("q=bulk.n119").await, ["bulk.n119"]);
    assert_eq!(list("q=paid+REGLEE").await, ["Zoo.orderPaid"]);
    assert!(list("q=paid&group=bulk").await.is_empty());
}

#[tokio::test]
async fn a_symbol_in_the_catalogues_search_finds_only_the_types_that_have_it() {
    let config = "[event_types.'bill.paid']\n[event_types.'bill.cut']\ndescription = 'By 5%'";
    let server = TestServer::start(config).await;
    let admin = Browser::for_user(&server, "admin").await;

    let page = admin.page("/o/acme/catalog?q=%25").await;

    assert_contains(&page, "bill.cut");
    assert!(!page.contains("bill.paid"), "{page}");
}
