//! A disk that fails one flush with EIO, and loses the writes that the flush covered.
//!
//! `failing_disk.c` plays that disk. For each file of the store, the file itself stands for the
//! kernel's cache, `FILE.disk` holds what has reached the disk, and creating `FILE.fail` makes the
//! next flush fail.
//!
//! The loss shows only once the kernel's cache is gone, so each test ends with a power cut.
#![cfg(target_os = "linux")]

use std::{collections::HashSet, fs, path::PathBuf};

use http::Method;
use rusqlite::Connection;
use serde_json::json;
use tokio::process::Command;

use crate::harness::{Installation, ServerProcess, as_str, eventually, random_word};

const DATABASE: &str = "tidings.db";
const DATABASE_WAL: &str = "tidings.db-wal";
const SEARCH_INDEX: &str = "tidings.search";
const SEARCH_WAL: &str = "tidings.search-wal";

/// An installation whose server runs on the failing disk.
struct Machine {
    installation: Installation,
    /// The ids of the events that were answered with 202.
    acknowledged: Vec<String>,
}

impl Machine {
    async fn new() -> Self {
        let installation = Installation::on_sqlite();

        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/failing_disk.c");
        let library = installation.path("failing_disk.so");
        let mut compile = Command::new("cc");
        compile
            .args(["-shared", "-fPIC", "-o"])
            .arg(library)
            .arg(source);
        Installation::expect_success(&mut compile).await;

        Self {
            installation,
            acknowledged: Vec::new(),
        }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.installation.path("tidings-data").join(name)
    }

    /// Returns the path of the file that makes the next flush of `name` fail. The flush removes it.
    fn failure_trigger(&self, name: &str) -> PathBuf {
        self.file(&format!("{name}.fail"))
    }

    async fn start(&self) -> ServerProcess {
        let mut serve = self.installation.serve_command(&["--dev"]);
        serve.env("LD_PRELOAD", self.installation.path("failing_disk.so"));
        self.installation.spawn(&mut serve).await
    }

    fn fail_next_flush_of(&self, name: &str) {
        fs::write(self.failure_trigger(name), "").unwrap();
    }

    /// Publishes an event, and returns whether it was acknowledged.
    async fn publish(&mut self, server: &ServerProcess, data: &str) -> bool {
        let id = format!("{:x}", fastrand::u64(..));
        let event = json!({"type": "t", "id": id, "data": data}).to_string();
        let demo = server.demo();
        let answer = demo.try_send(Method::POST, "/api/events", event).await;

        let is_acknowledged = answer.is_ok_and(|answer| answer.status == 202);
        if is_acknowledged {
            self.acknowledged.push(id);
        }
        is_acknowledged
    }

    /// Fails the next flush of a file, publishes until that has happened, and checks that the
    /// server exits.
    async fn publish_until_flush_fails(
        &mut self,
        server: ServerProcess,
        name: &str,
        make_data: fn() -> String,
    ) {
        self.fail_next_flush_of(name);

        let trigger = self.failure_trigger(name);
        eventually("the flush", async || {
            self.publish(&server, &make_data()).await;
            (!trigger.exists()).then_some(())
        })
        .await;

        self.assert_exits_over_failed_flush(server).await;
    }

    async fn assert_exits_over_failed_flush(&self, server: ServerProcess) {
        eventually("the server to say why it ends", async || {
            server.output().contains("failed to flush").then_some(())
        })
        .await;
        assert_eq!(server.exit_status().await.code(), Some(1));

        let wal_size = self.file(DATABASE_WAL).metadata().unwrap().len();
        assert!(wal_size > 0, "the log is gone");
    }

    /// Opens the database as another program would, and keeps a read transaction open in it.
    fn begin_read_in_other_program(&self) -> Connection {
        let connection = Connection::open(self.file(DATABASE)).unwrap();
        connection.execute_batch("BEGIN").unwrap();
        connection
            .query_one("SELECT COUNT(*) FROM events", [], |_| Ok(()))
            .unwrap();
        connection
    }

    /// Starts the server with the cache as the failure left it, publishes some more, and kills it.
    async fn run_again(&mut self) {
        let server = self.start().await;
        for _ in 0..3 {
            assert!(self.publish(&server, "later").await);
        }
        server.kill().await;
    }

    /// Discards the kernel's cache, so that each file has only what reached the disk.
    fn cut_power(&self) {
        for name in [DATABASE, DATABASE_WAL, SEARCH_INDEX, SEARCH_WAL] {
            let on_disk = fs::read(self.file(&format!("{name}.disk"))).unwrap_or_default();
            fs::write(self.file(name), on_disk).unwrap();
        }
    }

    async fn assert_nothing_is_lost_in_a_power_cut(&self) {
        self.cut_power();

        for name in [DATABASE, SEARCH_INDEX] {
            let connection = Connection::open(self.file(name)).unwrap();
            let verdict: String = connection
                .query_one("PRAGMA integrity_check(1)", [], |row| row.get(0))
                .unwrap();
            assert_eq!(verdict, "ok", "{name}");
        }

        let server = self.installation.start(&["--dev"]).await;
        let events = server.demo().list_all("/api/events?type=t&limit=200").await;
        let stored: HashSet<_> = events.iter().map(|event| as_str(&event["id"])).collect();
        let lost = self
            .acknowledged
            .iter()
            .filter(|id| !stored.contains(id.as_str()))
            .count();
        let total = self.acknowledged.len();
        assert_eq!(lost, 0, "{lost} of {total} events are lost");
    }
}

/// Returns data that fills the database's WAL quickly, and gives the search index little to do.
fn half_a_megabyte() -> String {
    random_word(700_000)
}

/// Returns data that fills the search index's WAL quickly.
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

    machine.assert_nothing_is_lost_in_a_power_cut().await;
}

#[tokio::test]
async fn checkpointed_pages_are_written_again_though_another_program_keeps_the_database_open() {
    let mut machine = Machine::new().await;
    let server = machine.start().await;
    for _ in 0..4 {
        assert!(machine.publish(&server, &half_a_megabyte()).await);
    }

    // A checkpoint stops at this read's snapshot, and SQLite counts the pages before it as
    // checkpointed without a flush.
    let other_program = machine.begin_read_in_other_program();
    machine
        .publish_until_flush_fails(server, DATABASE, half_a_megabyte)
        .await;
    other_program.execute_batch("COMMIT").unwrap();
    machine.run_again().await;
    drop(other_program);

    machine.assert_nothing_is_lost_in_a_power_cut().await;
}

#[tokio::test]
async fn a_failed_flush_of_a_commit_ends_the_server_and_later_commits_do_not_rest_on_it() {
    let mut machine = Machine::new().await;
    let server = machine.start().await;
    assert!(machine.publish(&server, "earlier").await);
    machine.installation.store.wait_for_readers().await;

    machine.fail_next_flush_of(DATABASE_WAL);
    assert!(!machine.publish(&server, "in doubt").await);
    machine.assert_exits_over_failed_flush(server).await;

    // This read keeps SQLite from resetting the WAL, so later commits are appended after the one
    // that failed.
    let other_program = machine.begin_read_in_other_program();
    machine.run_again().await;
    drop(other_program);

    machine.assert_nothing_is_lost_in_a_power_cut().await;
}

#[tokio::test]
async fn a_failed_flush_of_the_search_index_ends_the_server_and_leaves_the_index_whole() {
    for name in [SEARCH_INDEX, SEARCH_WAL] {
        let mut machine = Machine::new().await;
        let server = machine.start().await;

        machine
            .publish_until_flush_fails(server, name, many_words)
            .await;
        machine.run_again().await;

        machine.assert_nothing_is_lost_in_a_power_cut().await;
    }
}

#[tokio::test]
async fn a_failed_flush_at_shutdown_is_reported_and_loses_nothing() {
    for name in [DATABASE, SEARCH_INDEX] {
        let mut machine = Machine::new().await;
        let server = machine.start().await;
        assert!(machine.publish(&server, "earlier").await);

        machine.fail_next_flush_of(name);
        server.terminate().await;
        machine.assert_exits_over_failed_flush(server).await;
        machine.run_again().await;

        machine.assert_nothing_is_lost_in_a_power_cut().await;
    }
}
