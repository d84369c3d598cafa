//! No caller takes the store's readers from the others. A locked table stands for a slow read here,
//! since every read of it waits until the test lets it go on.

use serde_json::json;
use tidings_testbed::Database;
use tokio::{io::AsyncReadExt, net::TcpStream};

use super::{two_nodes, until_sessions};
use crate::harness::{ApiClient, TestServer, as_str, connect_postgres};

const UNKNOWN_SOURCE: &str = "POST /ingest/0193a0c0-0000-7000-8000-000000000000";

/// Locks the tables until the client is dropped.
async fn lock(database: &Database, tables: &str) -> tokio_postgres::Client {
    let client = connect_postgres(database).await;
    let sql = format!("BEGIN; SET LOCAL search_path = tidings; LOCK TABLE {tables}");
    client.batch_execute(&sql).await.unwrap();
    client
}

/// Waits until exactly one read is waiting for a lock.
async fn until_one_read_waits(database: &Database) {
    let condition = "wait_event_type = 'Lock' AND query LIKE 'SELECT%'";
    until_sessions(database, 1, condition).await;
}

async fn send(api: &ApiClient, request_line: &str) -> TcpStream {
    api.begin_request(request_line, "\r\n").await
}

async fn read_status(mut connection: TcpStream) -> u16 {
    let mut start = [0; "HTTP/1.1 200".len()];
    connection.read_exact(&mut start).await.unwrap();
    let digits = &start["HTTP/1.1 ".len()..];
    str::from_utf8(digits).unwrap().parse().unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn unknown_credentials_of_every_kind_share_one_reader_and_a_new_key_gets_in_among_them() {
    let server = TestServer::start("").await;
    let database = server.store.expect_postgres();
    let operator = &server.operator;
    let stranger = operator.anonymous();
    let new_key = operator.client_with_new_key("acme", &["event:read"]).await;
    server.acme.get("/api/webhooks").await.expect_status(200);
    let locked = lock(database, "credentials, passes, sources").await;

    let mut requests = Vec::new();
    for number in 0..10 {
        let name = format!("unknown-{number}");
        let with_token = stranger.with_bearer(&name);
        let with_id = operator.with_header("x-organization-id", &name);
        let link = format!("GET /console/enter?token={name}");
        requests.push((send(&with_token, "GET /api/events").await, 401));
        requests.push((send(&with_id, "GET /api/events").await, 404));
        requests.push((send(&stranger, &link).await, 401));
        requests.push((send(&stranger, UNKNOWN_SOURCE).await, 404));
    }
    requests.push((send(&new_key, "GET /api/events").await, 200));

    until_one_read_waits(database).await;
    server.acme.get("/api/webhooks").await.expect_status(200);
    stranger.get("/readyz").await.expect_status(200);
    until_one_read_waits(database).await;

    drop(locked);
    for (connection, status) in requests {
        assert_eq!(read_status(connection).await, status);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_organizations_ordinary_reads_take_one_reader() {
    let server = TestServer::start("").await;
    let database = server.store.expect_postgres();
    let other = server.operator.create_organization("other").await;
    let locked = lock(database, "resources, sources").await;

    let mut requests = Vec::new();
    for _ in 0..5 {
        for path in ["/api/resources", "/api/sources"] {
            requests.push(send(&server.acme, &format!("GET {path}")).await);
        }
    }

    until_one_read_waits(database).await;
    other.get("/api/events").await.expect_status(200);
    until_one_read_waits(database).await;

    drop(locked);
    for connection in requests {
        assert_eq!(read_status(connection).await, 200);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_revocation_holds_on_every_node_and_leaves_other_organizations_keys_cached() {
    let nodes = two_nodes().await;
    let operator = &nodes[0].operator;
    operator.create_organization("other").await;
    let scopes = json!({"scopes": ["event:read"]});
    let acmes_keys = "/api/organizations/acme/keys";
    let revoked = operator.post(acmes_keys, scopes.clone()).await;
    let kept = operator.post("/api/organizations/other/keys", scopes).await;
    let read_on = async |node: &TestServer, key: &str| {
        let api = node.operator.with_bearer(key);
        api.get("/api/events").await.status
    };
    for node in &nodes {
        assert_eq!(read_on(node, as_str(&revoked["key"])).await, 200);
        assert_eq!(read_on(node, as_str(&kept["key"])).await, 200);
    }

    let path = format!("{acmes_keys}/{}", as_str(&revoked["id"]));
    assert_eq!(operator.delete(&path).await.status, 204);

    for node in &nodes {
        assert_eq!(read_on(node, as_str(&revoked["key"])).await, 401);
    }
    let _locked = lock(nodes[0].store.expect_postgres(), "credentials").await;
    for node in &nodes {
        assert_eq!(read_on(node, as_str(&kept["key"])).await, 200);
    }
}
