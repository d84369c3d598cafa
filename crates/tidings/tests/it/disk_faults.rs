//! A disk that fails one flush with EIO, and loses the writes that it covered. `failing_disk.c`
//! plays that disk.
//!
//! The loss shows only once the kernel's cache is gone, so each test ends with a power cut.
#![cfg(target_os = "linux")]

use std::{collections::HashSet, fs, path::PathBuf};

use http::Method;
use rusqlite::Connection;
use serde_json::json;
use tokio::process::Command;

use crate::rig::{Installation, Process, eventually, text};

const DATABASE: &str = "tidings.db";
const LOG: &str = "tidings.db-wal";
const SEARCH_INDEX: &str = "tidings.search";
const SEARCH_LOG: &str = "tidings.search-wal";

struct Machine {
    installation: Installation,
    /// The ids of the events that were answered with 202.
    acknowledged: Vec<String>,
}

impl Machine {
    async fn new() -> Self {
        let installation = Installation::on_sqlite();
        let mut compile = Command::new("cc");
        compile
            .args(["-shared", "-fPIC", "-o"])
            .arg(installation.path("failing_disk.so"));
        compile.arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/it/failing_disk.c"
        ));
        Installation::success(&mut compile).await;
        Self {
            installation,
            acknowledged: Vec::new(),
        }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.installation.path("tidings-data").join(name)
    }

    async fn start(&self) -> Process {
        let mut serve = self.installation.serve(&["--dev"]);
        serve.env("LD_PRELOAD", self.installation.path("failing_disk.so"));
        self.installation.spawn(&mut serve).await
    }

    fn fail_next_flush_of(&self, name: &str) {
        fs::write(self.file(&format!("{name}.fail")), "").unwrap();
    }

    /// Returns whether the event was acknowledged.
    async fn publish(&mut self, server: &Process, data: &str) -> bool {
        let id = format!("{:x}", fastrand::u64(..));
        let event = json!({"type": "t", "id": id, "data": data}).to_string();
        let answer = server
            .demo()
            .try_send(Method::POST, "/api/events", event)
            .await;
        let is_acknowledged = answer.is_ok_and(|answer| answer.status == 202);
        if is_acknowledged {
            self.acknowledged.push(id);
        }
        is_acknowledged
    }

    /// Fails the next flush of a file, publishes until that has happened, and expects the server to
    /// end.
    async fn publish_until_flush_fails(
        &mut self,
        server: Process,
        name: &str,
        data: fn() -> String,
    ) {
        self.fail_next_flush_of(name);
        let trigger = self.file(&format!("{name}.fail"));
        eventually("the flush", async || {
            self.publish(&server, &data()).await;
            (!trigger.exists()).then_some(())
        })
        .await;
        self.expect_end(server).await;
    }

    async fn expect_end(&self, server: Process) {
        eventually("the server to say why it ends", async || {
            server.output().contains("failed to flush").then_some(())
        })
        .await;
        assert_eq!(server.exit_status().await.code(), Some(1));
        assert!(
            self.file(LOG).metadata().unwrap().len() > 0,
            "the log is gone"
        );
    }

    /// Starts the server with the cache as the failure left it, publishes some more, and kills it.
    async fn run_again(&mut self) {
        let server = self.start().await;
        for _ in 0..3 {
            assert!(self.publish(&server, "later").await);
        }
        server.kill().await;
    }

    async fn expect_nothing_lost_in_a_power_cut(&self) {
        for name in [DATABASE, LOG, SEARCH_INDEX, SEARCH_LOG] {
            let on_disk = fs::read(self.file(&format!("{name}.disk"))).unwrap_or_default();
            fs::write(self.file(name), on_disk).unwrap();
        }
        for name in [DATABASE, SEARCH_INDEX] {
            let connection = Connection::open(self.file(name)).unwrap();
            let verdict: String = connection
                .query_one("PRAGMA integrity_check(1)", [], |row| row.get(0))
                .unwrap();
            assert_eq!(verdict, "ok", "{name}");
        }
        let server = self.installation.start(&["--dev"]).await;
        let events = server.demo().whole("/api/events?type=t&limit=200").await;
        let stored: HashSet<_> = events.iter().map(|event| text(&event["id"])).collect();
        let lost: Vec<_> = self
            .acknowledged
            .iter()
            .filter(|id| !stored.contains(id.as_str()))
            .collect();
        assert!(
            lost.is_empty(),
            "{} of {} events are lost",
            lost.len(),
            self.acknowledged.len()
        );
    }
}

/// Fills the database's log quickly, and gives the search index nothing to do.
fn half_a_megabyte() -> String {
    " ".repeat(500_000)
}

/// Fills the search index's log quickly.
fn many_words() -> String {
    (0..5000)
        .map(|_| format!("{:x} ", fastrand::u64(..)))
        .collect()
}

#[tokio::test]
async fn a_failed_flush_of_a_checkpoint_ends_the_server_and_loses_nothing() {
    let mut machine = Machine::new().await;
    let server = machine.start().await;
    machine
        .publish_until_flush_fails(server, DATABASE, half_a_megabyte)
        .await;
    machine.run_again().await;
    machine.expect_nothing_lost_in_a_power_cut().await;
}

#[tokio::test]
async fn pages_that_counted_as_moved_are_moved_again_though_another_program_keeps_the_database_open()
 {
    let mut machine = Machine::new().await;
    let server = machine.start().await;
    for _ in 0..4 {
        assert!(machine.publish(&server, &half_a_megabyte()).await);
    }
    // A checkpoint stops at this read's snapshot, and SQLite counts the pages before it as moved
    // without a flush.
    let other_program = Connection::open(machine.file(DATABASE)).unwrap();
    other_program.execute_batch("BEGIN").unwrap();
    other_program
        .query_one("SELECT COUNT(*) FROM events", [], |_| Ok(()))
        .unwrap();
    machine
        .publish_until_flush_fails(server, DATABASE, half_a_megabyte)
        .await;
    other_program.execute_batch("COMMIT").unwrap();

    machine.run_again().await;
    drop(other_program);
    machine.expect_nothing_lost_in_a_power_cut().await;
}

#[tokio::test]
async fn a_failed_flush_of_a_commit_ends_the_server_and_later_commits_do_not_rest_on_it() {
    let mut machine = Machine::new().await;
    let server = machine.start().await;
    assert!(machine.publish(&server, "earlier").await);
    machine.installation.0.until_read().await;
    machine.fail_next_flush_of(LOG);
    assert!(!machine.publish(&server, "in doubt").await);
    machine.expect_end(server).await;

    // This read keeps the log from starting again, so later commits are appended to the one that
    // failed.
    let other_program = Connection::open(machine.file(DATABASE)).unwrap();
    other_program.execute_batch("BEGIN").unwrap();
    other_program
        .query_one("SELECT COUNT(*) FROM events", [], |_| Ok(()))
        .unwrap();
    machine.run_again().await;
    drop(other_program);
    machine.expect_nothing_lost_in_a_power_cut().await;
}

#[tokio::test]
async fn a_failed_flush_of_the_search_index_ends_the_server_and_leaves_the_index_whole() {
    for name in [SEARCH_INDEX, SEARCH_LOG] {
        let mut machine = Machine::new().await;
        let server = machine.start().await;
        machine
            .publish_until_flush_fails(server, name, many_words)
            .await;
        machine.run_again().await;
        machine.expect_nothing_lost_in_a_power_cut().await;
    }
}

#[tokio::test]
async fn a_failed_flush_at_a_stop_is_reported_and_loses_nothing() {
    for name in [DATABASE, SEARCH_INDEX] {
        let mut machine = Machine::new().await;
        let server = machine.start().await;
        assert!(machine.publish(&server, "earlier").await);
        machine.fail_next_flush_of(name);
        server.terminate().await;
        machine.expect_end(server).await;
        machine.run_again().await;
        machine.expect_nothing_lost_in_a_power_cut().await;
    }
}
