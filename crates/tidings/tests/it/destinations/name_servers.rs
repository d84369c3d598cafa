//! The real resolver, against the system's two files. Only Linux has more than one IPv4 address on
//! loopback.
#![cfg(target_os = "linux")]

use std::{fs, path::PathBuf, time::Duration};

use futures_util::future::join_all;
use hickory_resolver::proto::op::ResponseCode;
use tempfile::TempDir;
use tidings_transport::{Resolve, SystemResolver};

use crate::harness::{DnsBehaviour, DnsServer, eventually};

const BOTH_SERVERS: &str = "nameserver 127.0.0.1\nnameserver 127.0.0.2\n";
/// The addresses that each of the two servers gives for `split.example`.
const FROM_FIRST: &str = "127.0.1.1";
const FROM_SECOND: &str = "127.0.2.2";

/// A resolver, its files, and two name servers that disagree.
struct Machine {
    first: DnsServer,
    second: DnsServer,
    resolver: SystemResolver,
    hosts: PathBuf,
    resolv_conf: PathBuf,
    _directory: TempDir,
}

impl Machine {
    async fn new(configuration: &str) -> Self {
        let first = DnsServer::start().await;
        let second = DnsServer::bind(([127, 0, 0, 2], first.port).into()).await;
        first.hosts.set("split.example", &[FROM_FIRST]);
        second.hosts.set("split.example", &[FROM_SECOND]);

        let directory = TempDir::new().unwrap();
        let hosts = directory.path().join("hosts");
        let resolv_conf = directory.path().join("resolv.conf");
        fs::write(&resolv_conf, configuration).unwrap();
        Self {
            resolver: SystemResolver::with_files(&hosts, &resolv_conf, first.port).unwrap(),
            first,
            second,
            hosts,
            resolv_conf,
            _directory: directory,
        }
    }

    /// The name's first address, or the reason why it has none.
    async fn resolve(&self, name: &str) -> String {
        match self.resolver.resolve(name).await {
            Ok(addresses) => addresses[0].to_string(),
            Err(error) => error.to_string(),
        }
    }
}

#[tokio::test]
async fn the_first_server_has_the_last_word_even_if_it_is_slower() {
    let machine = Machine::new(BOTH_SERVERS).await;
    let delay = Duration::from_millis(100);
    machine.first.behave(DnsBehaviour::Delay(delay));
    machine.second.hosts.set("second.example", &[FROM_SECOND]);

    assert_eq!(machine.resolve("split.example").await, FROM_FIRST);
    assert_eq!(
        machine.resolve("second.example").await,
        "there is no such name"
    );
    assert_eq!(machine.second.query_count(), 0);
}

#[tokio::test]
async fn the_next_server_is_asked_after_a_failure_or_a_refusal() {
    for (code, cause) in [
        (ResponseCode::ServFail, "its name servers failed to answer"),
        (ResponseCode::Refused, "the name server refused"),
    ] {
        let machine = Machine::new(BOTH_SERVERS).await;
        machine.first.behave(DnsBehaviour::Fail(code));
        assert_eq!(machine.resolve("split.example").await, FROM_SECOND);

        machine.second.behave(DnsBehaviour::Fail(code));
        let error = machine.resolve("other.example").await;
        assert!(error.starts_with(cause), "{error}");
    }
}

#[tokio::test]
async fn a_server_that_is_down_is_passed_over_until_it_replies_again() {
    let machine = Machine::new(&format!("{BOTH_SERVERS}options timeout:1")).await;
    machine.first.behave(DnsBehaviour::Silent);
    assert_eq!(machine.resolve("split.example").await, FROM_SECOND);

    // A look-up that began with the first server would wait a whole second for it.
    eventually("the first server to be passed over", async || {
        let lookup = machine.resolve("split.example");
        tokio::time::timeout(Duration::from_millis(500), lookup)
            .await
            .ok()
    })
    .await;

    machine.first.behave(DnsBehaviour::Answer);
    eventually("the first server to be asked again", async || {
        (machine.resolve("split.example").await == FROM_FIRST).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_server_that_was_passed_over_is_asked_before_a_name_is_given_up() {
    let machine = Machine::new(&format!("{BOTH_SERVERS}options timeout:1")).await;
    machine.first.hosts.set("internal.example", &[FROM_FIRST]);
    machine.first.behave(DnsBehaviour::Silent);
    assert_eq!(machine.resolve("split.example").await, FROM_SECOND);
    eventually("the first server to be passed over", async || {
        let lookup = machine.resolve("split.example");
        tokio::time::timeout(Duration::from_millis(500), lookup)
            .await
            .ok()
    })
    .await;
    assert_eq!(
        machine.resolve("other.example").await,
        "there is no such name"
    );

    // No probe gets a reply, so only the answer can give the server its place back.
    machine.first.behave(DnsBehaviour::IgnoreRoot);
    assert_eq!(machine.resolve("internal.example").await, FROM_FIRST);
    assert_eq!(machine.resolve("split.example").await, FROM_FIRST);
}

#[tokio::test]
async fn slow_names_neither_hold_up_another_nor_change_its_server() {
    let machine = Machine::new(&format!("{BOTH_SERVERS}options timeout:2 attempts:1")).await;
    let names: Vec<_> = (0..40).map(|n| format!("stalled{n}.example")).collect();
    let slow_lookups = join_all(names.iter().map(|name| machine.resolve(name)));

    let lookups_meanwhile = async {
        let mut count = 0;
        loop {
            count += 1;
            let name = format!("name{count}.example");
            machine.first.hosts.set(&name, &[FROM_FIRST]);
            assert_eq!(machine.resolve(&name).await, FROM_FIRST);
            // By then every slow look-up has timed out at the first server.
            if machine.second.query_count() >= 2 * names.len() {
                return count;
            }
        }
    };
    let (errors, count) = tokio::join!(slow_lookups, lookups_meanwhile);

    assert!(count > 2, "{count}");
    assert_eq!(errors[0], "no name server answered in time");
    assert_eq!(machine.resolve("split.example").await, FROM_FIRST);
}

#[tokio::test]
async fn rotate_lets_each_server_begin_in_turn() {
    let machine = Machine::new(&format!("{BOTH_SERVERS}options rotate")).await;

    for expected in [FROM_FIRST, FROM_SECOND, FROM_FIRST] {
        assert_eq!(machine.resolve("split.example").await, expected);
    }
}

#[tokio::test]
async fn resolv_conf_is_followed_as_it_changes_and_without_servers_means_this_machine() {
    let machine = Machine::new("").await;
    assert_eq!(machine.resolve("split.example").await, FROM_FIRST);

    let with_bad_lines = b"nameserver what\n\xff\noptions new\nsearch . --\nnameserver 127.0.0.2";
    fs::write(&machine.resolv_conf, with_bad_lines).unwrap();
    assert_eq!(machine.resolve("split.example").await, FROM_SECOND);

    fs::remove_file(&machine.resolv_conf).unwrap();
    assert_eq!(machine.resolve("split.example").await, FROM_FIRST);
}

#[tokio::test]
async fn an_edit_of_the_hosts_file_counts_at_once() {
    let machine = Machine::new(BOTH_SERVERS).await;
    assert_eq!(machine.resolve("split.example").await, FROM_FIRST);

    let entries = b"# caf\xe9\nnonsense\n127.0.3.3 my_app.example Split.Example # other.example";
    fs::write(&machine.hosts, entries).unwrap();
    for name in ["split.example", "split.example.", "my_app.example"] {
        assert_eq!(machine.resolve(name).await, "127.0.3.3");
    }
    assert_eq!(
        machine.resolve("other.example").await,
        "there is no such name"
    );

    fs::write(&machine.hosts, "").unwrap();
    assert_eq!(machine.resolve("split.example").await, FROM_FIRST);
}
