//! A deployment is one server on either backend, with one organization and a blocking client that
//! has a connection of its own. The parts that read from the server use it.
//!
//! The *readers* are the server's tasks that copy new events into search, the inbox and the audit
//! log. A *marker* is an event that is published only to see when the readers reach it.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use http::{HeaderValue, Method, Request, StatusCode, Uri, request, response};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{
    client::Client,
    cluster::Cluster,
    credentials::OPERATOR_KEY,
    installation::Installation,
    load::Organizations,
    options::{Backend, Options},
    process::Process,
};

/// The deployment's organization, in the form that a load needs.
pub const ORGANIZATION: Organizations = Organizations::single("read", 1);
pub const ORGANIZATION_ID: &str = "read0";

const READERS_TIMEOUT: Duration = Duration::from_secs(1800);
const SQLITE_PAGE_BYTES: f64 = 4096.0;

enum Server {
    Sqlite {
        process: Process,
        installation: Installation,
    },
    Postgres(Cluster),
}

impl Server {
    fn start(options: &Options, backend: Backend) -> Result<Self> {
        match backend {
            Backend::Sqlite => {
                let mut installation = Installation::on_sqlite(options)?;
                let process = installation.start(&[])?;
                Ok(Self::Sqlite {
                    process,
                    installation,
                })
            }
            Backend::Postgres => Cluster::start(options, 1).map(Self::Postgres),
        }
    }

    fn process(&self) -> &Process {
        match self {
            Self::Sqlite { process, .. } => process,
            Self::Postgres(cluster) => &cluster.nodes[0],
        }
    }
}

/// The session cookies of two users who are signed in to the console.
pub struct ConsoleCookies {
    pub admin: HeaderValue,
    pub operator: HeaderValue,
}

pub struct Deployment {
    server: Server,
    client: Client,
    runtime: Runtime,
    markers_published: usize,
}

impl Deployment {
    pub fn start(options: &Options, backend: Backend) -> Result<Self> {
        let server = Server::start(options, backend)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let client = Client::new(server.process().address);
        let mut deployment = Self {
            server,
            client,
            runtime,
            markers_published: 0,
        };

        let path = format!("/api/organizations/{ORGANIZATION_ID}");
        deployment.call(Method::PUT, &path, json!({}))?;
        deployment.enable_audit("marker")?;
        Ok(deployment)
    }

    pub fn server(&self) -> &Process {
        self.server.process()
    }

    /// Returns the processor time that PostgreSQL has used so far, or `None` on SQLite.
    pub fn database_cpu_time(&self) -> Result<Option<Duration>> {
        match &self.server {
            Server::Sqlite { .. } => Ok(None),
            Server::Postgres(cluster) => cluster.database_cpu_time().map(Some),
        }
    }

    /// Makes an API request for the organization. The request must succeed.
    pub fn call(&mut self, method: Method, path: &str, body: Value) -> Result<Value> {
        let response = self.client.call(method, path, ORGANIZATION_ID, body);
        self.runtime.block_on(response)
    }

    pub fn get(&mut self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, json!({}))
    }

    /// Signs in to the console as an admin of the organization, and as the operator.
    pub fn sign_in(&mut self) -> Result<ConsoleCookies> {
        let path = format!("/api/organizations/{ORGANIZATION_ID}/sessions");
        let user = json!({"userId": "u", "role": "admin"});
        let session = self.call(Method::POST, &path, user)?;
        let link: Uri = session["consoleUrl"].as_str().context("no link")?.parse()?;
        let response = self.send(Request::post(link), Vec::new())?;
        let admin = session_cookie(&response)?;

        let request = Request::post("/console/sign-in").header("sec-fetch-site", "same-origin");
        let form = format!("key={OPERATOR_KEY}");
        let response = self.send(request, form.into_bytes())?;
        let operator = session_cookie(&response)?;

        Ok(ConsoleCookies { admin, operator })
    }

    /// Fetches a page of the console, and checks that its status is 200.
    pub fn fetch_page(&mut self, path: &str, cookie: &HeaderValue) -> Result<()> {
        let request = Request::get(path).header("cookie", cookie);
        let response = self.send(request, Vec::new())?;
        ensure!(
            response.status == 200,
            "{path} answered {}",
            response.status
        );
        Ok(())
    }

    /// Sends a request without the operator's key, reads the whole response, and returns its head.
    fn send(&mut self, request: request::Builder, body: Vec<u8>) -> Result<response::Parts> {
        let (head, _body) = self.runtime.block_on(self.client.send(request, body))?;
        Ok(head)
    }

    /// Makes events of this type go into the audit log.
    pub fn enable_audit(&mut self, event_type: &str) -> Result<()> {
        let path = format!("/api/event-types/{event_type}");
        self.call(Method::PUT, &path, json!({"audit": true}))?;
        Ok(())
    }

    /// Publishes a marker, and waits until it is in search, an inbox and the audit log. By then,
    /// the readers have also passed every earlier event. Returns how long this took.
    pub fn wait_for_readers(&mut self) -> Result<Duration> {
        self.markers_published += 1;
        let marker = format!("marker{}", self.markers_published);

        let start = Instant::now();
        let event = json!({"type": "marker", "subject": marker, "recipients": [marker]});
        self.call(Method::POST, "/api/events", event)?;

        for query in ["search?q", "inbox?userId", "audit?subject"] {
            let path = format!("/api/{query}={marker}");
            while !self.lists_anything(&path)? {
                ensure!(
                    start.elapsed() < READERS_TIMEOUT,
                    "an event did not reach /api/{query}"
                );
                sleep(Duration::from_millis(20));
            }
        }
        Ok(start.elapsed())
    }

    /// A search is answered with 503 while its index is far behind, which counts as an empty list.
    fn lists_anything(&mut self, path: &str) -> Result<bool> {
        let request = self
            .client
            .send_with_key(Method::GET, path, ORGANIZATION_ID, Vec::new());
        let (status, body) = self.runtime.block_on(request)?;
        if status == StatusCode::SERVICE_UNAVAILABLE {
            return Ok(false);
        }
        ensure!(
            status.is_success(),
            "{path} answered {}",
            String::from_utf8_lossy(&body)
        );

        let page: Value = serde_json::from_slice(&body)?;
        Ok(!page["data"][0].is_null())
    }

    /// Makes the readers ignore new events. They cannot be switched off, so their stored positions
    /// are moved far ahead instead.
    pub fn disable_readers(&mut self) -> Result<()> {
        self.wait_for_readers()?;

        let sql = "UPDATE positions SET sequence = 1000000000; \
                   UPDATE search_positions SET sequence = 1000000000";
        match &self.server {
            Server::Sqlite { installation, .. } => {
                installation.open_sqlite()?.execute_batch(sql)?;
            }
            Server::Postgres(cluster) => {
                cluster.database.query(sql)?;
            }
        }
        Ok(())
    }

    /// Returns the size of the tables and their indexes, without the write-ahead logs.
    pub fn database_bytes(&self) -> Result<f64> {
        match &self.server {
            Server::Sqlite { installation, .. } => {
                let connection = installation.open_sqlite()?;
                let page_count = |schema| {
                    connection
                        .pragma_query_value(Some(schema), "page_count", |row| row.get::<_, f64>(0))
                };
                let pages = page_count("main")? + page_count("search")?;
                Ok(pages * SQLITE_PAGE_BYTES)
            }
            Server::Postgres(cluster) => {
                // The table `waiting` is left out, because its size depends on when it was last
                // vacuumed.
                let sql = "SELECT pg_database_size(current_database()) \
                           - pg_total_relation_size('waiting')";
                Ok(cluster.database.query(sql)?.parse()?)
            }
        }
    }
}

/// Returns the `name=value` of the cookie that a response sets, without its attributes.
fn session_cookie(response: &response::Parts) -> Result<HeaderValue> {
    let cookie = response
        .headers
        .get("set-cookie")
        .and_then(|header| header.to_str().ok())
        .and_then(|header| header.split(';').next())
        .context("no cookie")?;
    Ok(cookie.parse()?)
}
