//! Cases in which the neighbour reads much of a long history.

use anyhow::{Result, ensure};
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    case::{Case, Run},
    history::History,
    report::Report,
    stage::{NEIGHBOUR, Stage},
};
use crate::{api::Call, prose};

pub const CASES: &[Case] = &[
    Case {
        name: "inbox-filter",
        title: "filters that match nothing, on a role's inbox of 100,000 items",
        run: Run::OnHistory(inbox_filter),
    },
    Case {
        name: "inbox-read-all",
        title: "500 users count and read all of a role's inbox of 100,000 items",
        run: Run::OnHistory(inbox_read_all),
    },
    Case {
        name: "search",
        title: "costly searches of 100,000 events on 16 connections",
        run: Run::OnHistory(search),
    },
    Case {
        name: "audit",
        title: "four exports and two verifications of an audit log of 100,000 entries",
        run: Run::OnHistory(audit),
    },
];

const CONNECTIONS: usize = 16;

fn inbox_filter(stage: &mut Stage, _: &History, report: &mut Report) -> Result<()> {
    // The last filter's parts each match many items, but never the same ones.
    let filters = [
        "type=nothing",
        "subject=nothing",
        "actorId=nobody",
        "resourceId=nothing",
        "type=issue.opened&actorId=user1",
    ];
    let calls = filters.map(|filter| {
        Call::get(
            NEIGHBOUR,
            format!("/api/inbox?userId=reader&role=admin&{filter}"),
        )
    });
    flood(stage, &calls, report)?;

    for call in calls {
        let page = stage.api.call(call)?;
        ensure!(page["data"] == json!([]), "a filter matched an item");
    }
    Ok(())
}

fn inbox_read_all(stage: &mut Stage, history: &History, report: &mut Report) -> Result<()> {
    let api = stage.api;
    let users = stage.size(500);
    let query = |user| format!("userId=admin{user}&role=admin");
    let check_unread_counts = |expected: usize| {
        let list = |user| Call::get(NEIGHBOUR, format!("/api/inbox?unread=true&{}", query(user)));
        api.check_each(CONNECTIONS, users, list, |_, body| {
            let page: Value = serde_json::from_slice(body)?;
            let unread = &page["unreadCount"];
            ensure!(
                *unread == expected,
                "{unread} items were unread, not {expected}"
            );
            Ok(())
        })
    };

    stage.measure(report, || {
        check_unread_counts(history.event_count)?;
        api.call_each(CONNECTIONS, users, |user| {
            Call::post(
                NEIGHBOUR,
                format!("/api/inbox/read-all?{}", query(user)),
                &json!({}),
            )
        })?;
        check_unread_counts(0)
    })
}

fn search(stage: &mut Stage, _: &History, report: &mut Report) -> Result<()> {
    let words = |count| (1..=count).map(prose::word).collect::<Vec<_>>().join("+");
    let common_word = prose::word(1);
    let prefixes: Vec<_> = ('a'..='z').map(|letter| format!("{letter}*")).collect();
    let queries = [
        // A rare phrase of common words.
        format!("%22{}%22", words(4)),
        // One-letter prefixes, beside a rare word and beside each other.
        format!("{}*+{}", &common_word[..1], prose::word(19_000)),
        prefixes.join("+"),
        // Nearly as many terms as a query may have.
        words(900),
        // Two words that half of the events have each, and none has together.
        format!("opened+closed+{common_word}"),
    ];
    let calls = queries.map(|query| Call::get(NEIGHBOUR, format!("/api/search?q={query}")));
    flood(stage, &calls, report)?;

    // The flood's calls may have been refused, and each search has to be possible.
    stage
        .api
        .call_each(1, calls.len(), |number| calls[number].clone())
}

/// Makes `calls` in turn, again and again.
fn flood(stage: &Stage, calls: &[Call], report: &mut Report) -> Result<()> {
    let call_at = |number: usize| calls[number % calls.len()].clone();
    let responses = stage.measure(report, || {
        stage.api.flood(CONNECTIONS, stage.seconds(2), call_at)
    })?;
    report.note(&responses);
    responses.check(&[StatusCode::OK])
}

fn audit(stage: &mut Stage, history: &History, report: &mut Report) -> Result<()> {
    const PATHS: [&str; 3] = [
        "/api/audit/export?action=issue.*",
        "/api/audit/export?action=issue.*&format=csv",
        "/api/audit/verify",
    ];

    let entries = history.event_count;
    let call_at = |number: usize| Call::get(NEIGHBOUR, PATHS[number % PATHS.len()]);
    let check = |number: usize, body: &[u8]| {
        let path = PATHS[number % PATHS.len()];
        if path.ends_with("verify") {
            let verdict: Value = serde_json::from_slice(body)?;
            let is_whole = verdict["entries"].as_u64() >= Some(entries as u64);
            ensure!(
                verdict["valid"] == true && is_whole,
                "{path} answered {verdict}"
            );
        } else {
            let header_lines = usize::from(path.ends_with("csv"));
            let lines = str::from_utf8(body)?.lines().count();
            ensure!(lines == entries + header_lines, "{path} gave {lines} lines");
        }
        Ok(())
    };

    let calls = 2 * PATHS.len();
    stage.measure(report, || {
        stage.api.check_each(calls, calls, call_at, check)
    })
}
