//! Describes a cluster after a run has failed. A failure that depends on timing may not come again,
//! and the cluster is thrown away with the run, so this is all that there is to go by.

use std::fmt;

use crate::{cluster::Cluster, receiver::Receiver, timeline::Timeline};

/// How many events of each load are looked up in the database.
const EVENTS_PER_LOAD: usize = 5;
const LINES_PER_LOG: usize = 150;

/// Titles, each with a query whose rows are printed.
const QUERIES: [(&str, &str); 4] = [
    (
        "Leases: node, partitions, their bits, time left",
        "SELECT id, bit_count(partitions::bit(64)), partitions::bit(64),
                expires_at - clock_timestamp()
         FROM nodes ORDER BY id",
    ),
    (
        "The oldest waiting deliveries",
        "SELECT row_to_json(waiting) FROM waiting ORDER BY created_at LIMIT 10",
    ),
    (
        "Open transactions: process, age, state, what it waits for, blocked by, statement",
        r"SELECT pid, clock_timestamp() - xact_start, state, wait_event, pg_blocking_pids(pid),
                 left(regexp_replace(query, '\s+', ' ', 'g'), 200)
          FROM pg_stat_activity WHERE xact_start IS NOT NULL AND pid <> pg_backend_pid()",
    ),
    (
        "The end of PostgreSQL's log",
        "SELECT right(pg_read_file('../log'), 4000)",
    ),
];

pub fn print(timeline: &Timeline, receiver: &Receiver, cluster: &Cluster) {
    print_section("Steps", timeline);

    for load_id in 0..receiver.load_count() {
        print_load(load_id, receiver, cluster);
    }
    for (title, sql) in QUERIES {
        print_section(title, query(cluster, sql));
    }
    for (index, installation) in cluster.installations.iter().enumerate() {
        let log = installation.log().unwrap_or_else(|error| error.to_string());
        print_section(format!("The log of node {index}"), condense(&log));
    }
}

fn print_section(title: impl fmt::Display, text: impl fmt::Display) {
    eprintln!("== {title}\n{text}\n");
}

/// Returns the rows of a query, or why there are none, since the database may be what has failed.
fn query(cluster: &Cluster, sql: &str) -> String {
    let rows = cluster.database.query(sql);
    rows.unwrap_or_else(|error| format!("The query failed: {error}"))
}

/// Prints a load's totals, and what the database has of the events that fared worst.
fn print_load(load_id: u32, receiver: &Receiver, cluster: &Cluster) {
    let (totals, events) = receiver.with_ledger(load_id, |ledger| {
        (ledger.to_string(), ledger.worst_events(EVENTS_PER_LOAD))
    });

    let mut lines = vec![totals];
    for (number, fate) in events {
        let sql = format!(
            r#"SELECT events.organization, events.sequence, events.accepted_at,
                      row_to_json(waiting), row_to_json(ended)
               FROM events
               LEFT JOIN waiting USING (organization, sequence)
               LEFT JOIN ended USING (organization, sequence)
               WHERE position('"tag":"{load_id}/{number}"'::bytea IN data) > 0"#
        );
        let rows = query(cluster, &sql);
        let stored = if rows.is_empty() { "not stored" } else { &rows };
        lines.push(format!("Event {number} {fate}: {stored}"));
    }

    let columns = "organization, sequence, time accepted, waiting delivery, ended delivery";
    print_section(format!("Load {load_id}: {columns}"), lines.join("\n"));
}

/// Returns the last lines of a log. Lines that say the same in the same second become one, because
/// an outage fails hundreds of requests alike.
fn condense(log: &str) -> String {
    let mut groups: Vec<(&str, usize)> = Vec::new();
    for line in log.lines() {
        let mut of_same_second = groups
            .iter_mut()
            .rev()
            .take_while(|(first, _)| second_of(first) == second_of(line));
        match of_same_second.find(|(first, _)| message_of(first) == message_of(line)) {
            Some((_, count)) => *count += 1,
            None => groups.push((line, 1)),
        }
    }

    let skipped = groups.len().saturating_sub(LINES_PER_LOG);
    let lines: Vec<_> = groups[skipped..]
        .iter()
        .map(|&(line, count)| match count {
            1 => line.to_owned(),
            _ => format!("{line} ({count} times)"),
        })
        .collect();
    lines.join("\n")
}

/// Returns a log line's time without its fraction.
fn second_of(line: &str) -> &str {
    line.split_once('.').map_or(line, |(second, _)| second)
}

/// Returns a log line without its time, and without its request's id if it has one.
fn message_of(line: &str) -> &str {
    let parts = line.split_once("}: ").or_else(|| line.split_once(' '));
    parts.map_or(line, |(_, message)| message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_say_the_same_in_the_same_second_become_one() {
        let log = [
            "2026-07-18T10:00:00.1Z ERROR request{id=1}: a request failed",
            "2026-07-18T10:00:00.2Z ERROR a commit failed",
            "2026-07-18T10:00:00.3Z ERROR request{id=2}: a request failed",
            "2026-07-18T10:00:01.0Z ERROR a commit failed",
        ];

        let expected = format!("{} (2 times)\n{}\n{}", log[0], log[1], log[3]);
        assert_eq!(condense(&log.join("\n")), expected);
    }
}
