//! The operator's pages.

use serde_json::{Value, json};

use super::{Browser, assert_contains, shown_field};
use crate::harness::{ApiClient, ApiResponse, Receiver, Reply, TestServer, as_str, eventually};

const UNUSED_URL: &str = "https://127.0.0.1:1/unused";
const PLANS: &str = "default_plan = 'free'\n[plans.free]\nwebhooks = false\n[plans.pro]";

async fn put_organization(server: &TestServer, id: &str, fields: Value) -> ApiClient {
    let path = format!("/api/organizations/{id}");
    let response = server.operator.put(&path, fields).await;
    assert!(response.status < 300, "{}", response.text);
    server.operator.with_header("x-organization-id", id)
}

/// Gives an organization a paused endpoint with `count` deliveries waiting.
async fn add_backlog(api: &ApiClient, count: usize) {
    api.create_endpoint("held", UNUSED_URL, json!({"paused": true}))
        .await;
    api.publish_many(count).await;
}

async fn backlog(api: &ApiClient) -> Value {
    api.get_endpoint("held").await["health"]["waiting"].clone()
}

/// Returns the last segment of each row's link, which is the id of what the row shows.
fn row_ids(html: &str) -> Vec<&str> {
    let mut ids = Vec::new();
    for from_link in html.split(r#"<a class="row"#).skip(1) {
        let (_, from_address) = from_link.split_once(r#"href=""#).unwrap();
        let (address, _) = from_address.split_once('"').unwrap();
        ids.push(address.rsplit('/').next().unwrap());
    }
    ids
}

/// Returns the `<section>` that has this id.
fn section<'a>(page: &'a str, id: &str) -> &'a str {
    let (_, rest) = page.split_once(&format!(r#"<section id="{id}""#)).unwrap();
    rest.split_once("</section>").unwrap().0
}

/// Returns the table row that has `text` in it.
fn row_with<'a>(page: &'a str, text: &str) -> &'a str {
    let rows = page.split_once("<tbody>").unwrap().1;
    rows.split("</tr>").find(|row| row.contains(text)).unwrap()
}

/// Opens the form at `path`, and submits `fields` from it.
async fn edit(browser: &Browser, path: &str, fields: &[(&str, &str)]) -> ApiResponse {
    let page = browser.page(path).await;
    let fields = [fields, &[("shown", shown_field(&page))]].concat();
    browser.submit(path, &fields).await
}

#[tokio::test]
async fn organizations_are_found_whatever_the_case_accents_and_invisible_characters() {
    let server = TestServer::start("").await;
    for (id, name) in [
        ("fr", "Émile & Fils"),
        ("de", "Bäckerei Müller"),
        ("ru", "Яндекс"),
        ("gr", "ΟΔΌΣ 100%"),
        ("shy", "Gesamt\u{ad}verband"),
    ] {
        put_organization(&server, id, json!({"name": name})).await;
    }
    let operator = Browser::for_operator(&server).await;

    for (query, expected) in [
        ("émile", &["fr"][..]),
        ("E\u{301}MILE", &["fr"]),
        ("MÜLLER", &["de"]),
        ("muller\u{a0}backerei", &["de"]),
        ("яндекс", &["ru"]),
        ("\u{202a}ЯНД\u{200b}", &["ru"]),
        ("οδος", &["gr"]),
        ("%", &["gr"]),
        ("gesamtverband", &["shy"]),
        ("ACME", &["acme"]),
        ("operator", &[]),
    ] {
        let query = serde_urlencoded::to_string([("q", query)]).unwrap();
        let page = operator
            .page(&format!("/operator/organizations?{query}"))
            .await;
        assert_eq!(row_ids(&page), expected, "{query}");
    }
}

#[tokio::test]
async fn a_search_of_many_organizations_gives_each_match_once_across_its_pages() {
    let server = TestServer::start("").await;
    server.store.execute_sql(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 2400)
         INSERT INTO organizations (id, name, slug, suspended, created_at, updated_at)
         SELECT 'o' || n, CASE WHEN n % 40 = 0 THEN 'Ärzte' ELSE 'Other' END, 'o', FALSE, 0, 0
         FROM numbers ORDER BY n",
    );
    let operator = Browser::for_operator(&server).await;

    let path = "/operator/organizations?q=arzte";
    let first = operator.page(path).await;
    let (_, from_cursor) = first.split_once("before=").unwrap();
    let (cursor, _) = from_cursor.split_once('"').unwrap();
    let second = operator.page(&format!("{path}&before={cursor}")).await;

    let expected: Vec<_> = (1..=60).rev().map(|n| format!("o{}", n * 40)).collect();
    assert_eq!([row_ids(&first), row_ids(&second)].concat(), expected);
    assert!(!second.contains(r#"rel="next""#));
}

#[tokio::test]
async fn the_overview_shows_the_worst_endpoints_with_their_total_and_organizations() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(500)).await;
    let url = receiver.url("/");
    // Each gets one event. The second oldest gets 200, and the one that is added last gets 2.
    for number in 1..=10 {
        let id = format!("e{number}");
        let name = json!({"name": format!("Customer {number}")});
        let api = put_organization(&server, &format!("org{number}"), name).await;
        let retry = json!({"retry": {"delaysSeconds": [3600]}});
        api.create_endpoint(&id, &url, retry).await;
        let count = match number {
            2 => 200,
            10 => 2,
            _ => 1,
        };
        api.publish_many(count).await;
        api.wait_for_deliveries(&id, "failed", count).await;
        server.advance_secs(1);
    }
    // An endpoint that its owner has switched off is not failing.
    let owner = server.operator.with_header("x-organization-id", "org1");
    owner.update_endpoint("e1", json!({"active": false})).await;
    add_backlog(&server.acme, 30).await;
    let operator = Browser::for_operator(&server).await;

    let page = operator.page("/operator/overview").await;

    let failing = section(&page, "failing");
    assert_eq!(row_ids(failing), ["e2", "e10", "e3", "e4", "e5"]);
    assert_contains(failing, "See all 9");
    assert_contains(row_with(failing, "/e2"), "Customer 2");
    let waiting = section(&page, "waiting");
    assert_eq!(row_ids(waiting), ["e2", "held", "e10", "e3", "e4"]);
    assert_contains(waiting, "See all 10");

    let rest = operator.page("/operator/endpoints?offset=7").await;
    assert_eq!(row_ids(&rest), ["e8", "e9"]);
    let all = operator.page("/operator/endpoints?which=all").await;
    assert_contains(row_with(&all, "/e7"), "Customer 7");
}

#[tokio::test]
async fn the_longest_backlog_comes_first_among_more_than_can_be_counted_in_full() {
    let server = TestServer::start("").await;
    // The endpoint with the longest backlog is neither the oldest nor the newest.
    for number in 0..120 {
        let event_type = if number == 110 { "*" } else { "t" };
        let fields = json!({"paused": true, "eventTypes": [event_type]});
        server
            .acme
            .create_endpoint(&format!("e{number}"), UNUSED_URL, fields)
            .await;
    }
    for _ in 0..2 {
        server.acme.publish_many(50).await;
    }
    server.acme.publish("other").await;
    let operator = Browser::for_operator(&server).await;

    let page = operator.page("/operator/endpoints?which=waiting").await;

    assert_eq!(row_ids(&page)[0], "e110");
    assert_contains(&page, "120 in this state");
    assert_contains(&page, "offset=50");
}

#[tokio::test]
async fn deliveries_that_are_given_up_leave_the_overview_before_they_are_swept() {
    let server = TestServer::start("").await;
    add_backlog(&server.acme, 777).await;
    let operator = Browser::for_operator(&server).await;
    let page = operator.page("/operator/overview").await;
    assert_contains(&page, "777");
    assert_contains(&page, "oldest:");

    // Giving up does this too, but also leaves a note for the sweep, which would race the test.
    server
        .store
        .execute_sql("UPDATE endpoints SET epoch = epoch + 1");

    let page = operator.page("/operator/overview").await;
    let (_, from_backlog) = page.split_once("<dt>Backlog</dt><dd>").unwrap();
    assert_eq!(from_backlog.split_once("</dd>").unwrap().0.trim(), "0");
    assert_contains(&page, "No delivery is waiting");
}

#[tokio::test]
async fn moving_a_backlog_to_a_plan_without_webhooks_asks_first_with_the_count() {
    let server = TestServer::start(PLANS).await;
    let acme = put_organization(&server, "acme", json!({"planId": "pro"})).await;
    add_backlog(&acme, 3).await;
    let operator = Browser::for_operator(&server).await;
    let path = "/operator/organizations/acme";

    let renamed = edit(&operator, path, &[("name", "A"), ("planId", "pro")]).await;
    assert_eq!(renamed.status, 303);

    // Choosing no plan leads to the default plan.
    for plan in ["free", ""] {
        let asked = edit(&operator, path, &[("name", "B"), ("planId", plan)]).await;
        assert_contains(&asked.text, "Give up 3 waiting deliveries?");
    }

    // After signing in again, the browser repeats the form with the key that was typed.
    let resent = edit(&operator, path, &[("planId", "free"), ("key", "typed-key")]).await;
    assert_contains(&resent.text, "Give up 3 waiting deliveries?");
    assert!(!resent.text.contains("typed-key"), "{}", resent.text);

    let declined = [("name", "B"), ("planId", "free"), ("declinedLoss", "true")];
    assert_contains(&edit(&operator, path, &declined).await.text, r#"value="B""#);
    assert_eq!(backlog(&acme).await, 3);
    assert_eq!(acme.get("/api/organizations/acme").await["name"], "A");

    // The answer does not cover a backlog that has more than doubled since.
    acme.publish_many(4).await;
    let outdated = edit(&operator, path, &[("planId", "free"), ("agreedLoss", "3")]).await;
    assert_contains(&outdated.text, "Give up 7 waiting deliveries?");

    acme.publish_many(1).await;
    let agreed = edit(&operator, path, &[("planId", "free"), ("agreedLoss", "7")]).await;
    assert_eq!(agreed.status, 303);
    acme.wait_for_deliveries("held", "exhausted", 8).await;
}

#[tokio::test]
async fn taking_webhooks_out_of_a_plan_asks_first_with_the_count_of_all_its_organizations() {
    let server = TestServer::start("default_plan = 'pro'\n[plans.pro]\n[plans.other]").await;
    let named = put_organization(&server, "named", json!({"planId": "pro"})).await;
    let unaffected = put_organization(&server, "unaffected", json!({"planId": "other"})).await;
    add_backlog(&server.acme, 2).await;
    add_backlog(&named, 3).await;
    add_backlog(&unaffected, 4).await;
    let operator = Browser::for_operator(&server).await;
    let path = "/operator/plans/pro";

    let limited = [("webhooks", "true"), ("maxEndpoints", "1")];
    assert_eq!(edit(&operator, path, &limited).await.status, 303);

    let asked = edit(&operator, path, &[]).await;
    assert_contains(&asked.text, "Give up 5 waiting deliveries?");
    assert_contains(&asked.text, "2 organizations");
    assert_eq!(backlog(&named).await, 3);

    let agreed = edit(&operator, path, &[("agreedLoss", "5")]).await;
    assert_eq!(agreed.status, 303);
    assert_eq!(backlog(&server.acme).await, 0);
    assert_eq!(backlog(&named).await, 0);
    assert_eq!(backlog(&unaffected).await, 4);
}

#[tokio::test]
async fn deleting_an_organization_says_how_many_deliveries_go_with_it() {
    let server = TestServer::start("").await;
    add_backlog(&server.acme, 3).await;
    let operator = Browser::for_operator(&server).await;
    let path = "/operator/organizations/acme/delete";

    let page = operator.page("/operator/organizations/acme").await;
    assert_contains(&page, "Its 3 waiting deliveries will never be sent");

    // This comes from a page that was opened when nothing was waiting.
    let asked = operator.submit(path, &[("agreedLoss", "0")]).await;
    assert_contains(&asked.text, "Delete acme with its 3 waiting deliveries?");
    let declined = operator.submit(path, &[("declinedLoss", "true")]).await;
    assert_eq!(declined.status, 303);
    assert_eq!(backlog(&server.acme).await, 3);

    let agreed = operator.submit(path, &[("agreedLoss", "3")]).await;
    assert_eq!(agreed.status, 303);
    let organization = server.operator.get("/api/organizations/acme").await;
    assert_eq!(organization.status, 404);
}

#[tokio::test]
async fn a_plan_lists_its_organizations_with_those_that_have_it_as_the_default() {
    let server = TestServer::start(PLANS).await;
    put_organization(&server, "named", json!({"planId": "free"})).await;
    for number in 0..11 {
        put_organization(&server, &format!("p{number}"), json!({"planId": "pro"})).await;
    }
    let operator = Browser::for_operator(&server).await;

    let free = operator.page("/operator/plans/free").await;
    assert_eq!(row_ids(&free), ["named", "acme"]);
    assert_contains(row_with(&free, "/acme"), "No webhooks");

    let pro = operator.page("/operator/plans/pro").await;
    assert_contains(&pro, "11 organizations are on this plan");
    assert_contains(&pro, "/operator/organizations?planId=pro");
    assert!(!pro.contains("/plans/pro/delete"));
    let all = operator.page("/operator/organizations?planId=pro").await;
    assert_eq!(row_ids(&all).len(), 11);
    let narrowed = operator
        .page("/operator/organizations?planId=free&q=NAM")
        .await;
    assert_eq!(row_ids(&narrowed), ["named"]);
}

#[tokio::test]
async fn plans_and_types_are_marked_for_as_long_as_the_configuration_decides_them() {
    const MARK: &str = "From the configuration";
    const NOTICE: &str = "comes from the configuration file or the preset";
    let server = TestServer::start("preset = 'skribly'\n[plans.team]\n[event_types.own]").await;
    let operator = Browser::for_operator(&server).await;

    let types = operator.page("/operator/event-types").await;
    assert_eq!(types.matches(MARK).count(), row_ids(&types).len());

    for (list, form, row, change) in [
        ("plans", "plans/team", "/team", "maxEndpoints"),
        (
            "event-types",
            "event-types/edit?name=own",
            "=own",
            "description",
        ),
    ] {
        let list = format!("/operator/{list}");
        let form = format!("/operator/{form}");
        assert_contains(row_with(&operator.page(&list).await, row), MARK);

        let unchanged = edit(&operator, &form, &[("webhooks", "true")]).await;
        assert_eq!(unchanged.status, 303);
        assert_contains(&operator.page(&form).await, NOTICE);

        let changed = edit(&operator, &form, &[("webhooks", "true"), (change, "7")]).await;
        assert_eq!(changed.status, 303);
        assert!(!operator.page(&form).await.contains(NOTICE));
        assert!(!row_with(&operator.page(&list).await, row).contains(MARK));
    }
}

#[tokio::test]
async fn keys_with_one_name_differ_by_id_and_one_looks_expired_once_it_is_refused() {
    let server = TestServer::start("").await;
    let path = "/api/operator-keys";
    let scopes = ["operator:manage"];
    let lasting = json!({"name": "CI", "scopes": scopes});
    let lasting = server.operator.post(path, lasting).await;
    let brief = json!({"name": "CI", "scopes": scopes, "expiresAt": "2026-07-18T10:01:00Z"});
    let brief = server.operator.post(path, brief).await;
    let operator = Browser::for_key(&server, as_str(&lasting["key"])).await;
    assert!(!operator.page("/operator/keys").await.contains("Expired"));

    server.advance_secs(60);

    let with_brief_key = server.operator.with_bearer(as_str(&brief["key"]));
    eventually("the key's expiry", async || {
        (with_brief_key.get(path).await.status == 401).then_some(())
    })
    .await;
    let page = operator.page("/operator/keys").await;
    let row_of = |id: &Value| row_with(&page, &format!("<code>{}</code>", as_str(id)));
    assert_contains(row_of(&brief["id"]), "Expired");
    assert!(!row_of(&brief["id"]).contains("You signed in with it"));
    assert!(!row_of(&lasting["id"]).contains("Expired"));
    assert_contains(row_of(&lasting["id"]), "You signed in with it");
}

#[tokio::test]
async fn an_endpoint_is_listed_as_failing_across_a_pause_and_until_it_gets_a_new_url() {
    let server = TestServer::start("").await;
    let _receiver = server.add_receiver("e", Reply::Status(500)).await;
    let acme = &server.acme;
    acme.publish("t").await;
    acme.wait_for_delivery("e", "failed", 1).await;
    let operator = Browser::for_operator(&server).await;

    acme.update_endpoint("e", json!({"paused": true})).await;
    acme.update_endpoint("e", json!({"paused": false})).await;
    let page = operator.page("/operator/overview").await;
    assert_eq!(row_ids(section(&page, "failing")), ["e"]);

    let moved = json!({"url": UNUSED_URL, "paused": true});
    acme.update_endpoint("e", moved).await;
    let page = operator.page("/operator/overview").await;
    assert_contains(&page, "No endpoint is failing");
    assert!(!page.contains("answered 500"));
}
