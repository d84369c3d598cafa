//! One server on either database, with one customer who has a connection of their own.

use std::{
    fmt,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use http::{HeaderValue, Method, Request, Uri};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{
    OPERATOR_KEY, Options,
    client::Client,
    nodes::Nodes,
    process::{Installation, Process},
};

pub const CUSTOMER: &str = "read";
pub const ORGANIZATION: &str = "read0";
const PATIENCE: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum On {
    Sqlite,
    Postgres,
}

impl fmt::Display for On {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Sqlite {
            "SQLite"
        } else {
            "PostgreSQL"
        })
    }
}

enum Store {
    Sqlite(Process, Installation),
    Postgres(Nodes),
}

pub struct Site {
    store: Store,
    client: Client,
    runtime: Runtime,
    markers: usize,
}

impl Site {
    pub fn start(options: &Options, on: On) -> Result<Self> {
        let (address, store) = if on == On::Postgres {
            let nodes = Nodes::start(options, 1)?;
            (nodes.running[0].address, Store::Postgres(nodes))
        } else {
            let mut installation = Installation::new(options)?;
            let server = installation.start(&[])?;
            (server.address, Store::Sqlite(server, installation))
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let mut site = Self {
            store,
            client: Client::new(address),
            runtime,
            markers: 0,
        };
        site.call(
            Method::PUT,
            &format!("/api/organizations/{ORGANIZATION}"),
            json!({}),
        )?;
        site.audit("marker").map(|()| site)
    }

    pub fn server(&self) -> &Process {
        match &self.store {
            Store::Sqlite(server, _) => server,
            Store::Postgres(nodes) => &nodes.running[0],
        }
    }

    pub fn call(&mut self, method: Method, path: &str, body: Value) -> Result<Value> {
        self.runtime
            .block_on(self.client.call(method, path, ORGANIZATION, body))
    }

    pub fn get(&mut self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, json!({}))
    }

    /// The console's cookies for an admin, and for the operator.
    pub fn sign_in(&mut self) -> Result<[HeaderValue; 2]> {
        let admin = json!({"userId": "u", "role": "admin"});
        let session = self.call(
            Method::POST,
            &format!("/api/organizations/{ORGANIZATION}/sessions"),
            admin,
        )?;
        let link: Uri = session["consoleUrl"].as_str().context("no link")?.parse()?;
        let mut cookie = |request, body: String| {
            let (head, _) = self
                .runtime
                .block_on(self.client.exchange(request, body.into()))?;
            let cookie = head
                .headers
                .get("set-cookie")
                .and_then(|line| line.to_str().ok()?.split(';').next());
            anyhow::Ok(cookie.context("no cookie")?.parse()?)
        };
        let form = Request::post("/console/sign-in").header("sec-fetch-site", "same-origin");
        Ok([
            cookie(Request::post(link), String::new())?,
            cookie(form, format!("key={OPERATOR_KEY}"))?,
        ])
    }

    pub fn page(&mut self, path: &str, cookie: &HeaderValue) -> Result<()> {
        let (head, _) = self.runtime.block_on(
            self.client
                .exchange(Request::get(path).header("cookie", cookie), Vec::new()),
        )?;
        ensure!(head.status == 200, "{path} answered {}", head.status);
        Ok(())
    }

    pub fn audit(&mut self, event_type: &str) -> Result<()> {
        self.call(
            Method::PUT,
            &format!("/api/event-types/{event_type}"),
            json!({"audit": true}),
        )
        .map(drop)
    }

    /// Publishes an event, and returns when it is in search, an inbox and the audit log, and so are
    /// all before it.
    pub fn pass_marker(&mut self) -> Result<Duration> {
        self.markers += 1;
        let (word, start) = (format!("marker{}", self.markers), Instant::now());
        self.call(
            Method::POST,
            "/api/events",
            json!({"type": "marker", "subject": word, "recipients": [word]}),
        )?;
        for list in ["search?q", "inbox?userId", "audit?subject"] {
            while self.get(&format!("/api/{list}={word}"))?["data"][0].is_null() {
                ensure!(
                    start.elapsed() < PATIENCE,
                    "an event did not reach /api/{list}"
                );
                sleep(Duration::from_millis(20));
            }
        }
        Ok(start.elapsed())
    }

    /// They cannot be switched off, so they are told that they have read far ahead.
    pub fn idle_the_readers(&mut self) -> Result<()> {
        self.pass_marker()?;
        let sql = "UPDATE positions SET sequence = 1000000000; UPDATE search_positions SET sequence = 1000000000";
        match &self.store {
            Store::Sqlite(_, installation) => Ok(installation.sqlite()?.execute_batch(sql)?),
            Store::Postgres(nodes) => Ok(nodes.database.query(sql).map(drop)?),
        }
    }

    /// Of the tables and their indexes, without the logs.
    pub fn bytes(&self) -> Result<f64> {
        match &self.store {
            Store::Sqlite(_, installation) => {
                let connection = installation.sqlite()?;
                let pages = |file| {
                    connection
                        .pragma_query_value(Some(file), "page_count", |row| row.get::<_, f64>(0))
                };
                Ok((pages("main")? + pages("search")?) * 4096.0)
            }
            // Without `waiting`, whose size depends on when it was last vacuumed.
            Store::Postgres(nodes) => {
                let sql = "SELECT pg_database_size(current_database()) - pg_total_relation_size('waiting')";
                Ok(nodes.database.query(sql)?.parse()?)
            }
        }
    }
}
