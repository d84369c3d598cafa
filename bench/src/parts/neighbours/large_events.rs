//! Cases in which events are large, or take far more memory or time than their size suggests.

use std::{
    iter,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    case::{Case, Run},
    report::Report,
    stage::{NEIGHBOUR, Stage, neighbour_with},
};
use crate::{
    api::{Call, wait_until},
    load::{Load, Organizations},
    metrics, prose,
    receiver::Behavior,
};

pub const CASES: &[Case] = &[
    Case {
        name: "feed",
        title: "six readers of the feed of a 1 MiB event of tiny objects, with a summary",
        run: Run::OnEmptyStore(feed),
    },
    Case {
        name: "extensions",
        title: "six batches of 15 CloudEvents with 120,000 extensions each",
        run: Run::OnEmptyStore(extensions),
    },
    Case {
        name: "prose",
        title: "events of 10–30 KB of prose, 200 a second for 8 s",
        run: Run::OnEmptyStore(long_prose),
    },
    Case {
        name: "hanging",
        title: "1,000 events of 1 MiB to 1,000 hanging endpoints in 100 organizations, \
                beside events of 32 KiB",
        run: Run::OnEmptyStore(hanging),
    },
];

/// The size of a large event's data, which leaves room in 1 MiB for the rest of the event.
const LARGE_DATA_BYTES: usize = (1 << 20) - 200;

fn feed(stage: &mut Stage, report: &mut Report) -> Result<()> {
    const READERS: usize = 6;
    const READS_EACH: usize = 5;
    const ELEMENT: &str = r#"{"":0}"#;

    let api = stage.api;
    let count = stage.size(LARGE_DATA_BYTES / (ELEMENT.len() + 1));
    let elements = vec![ELEMENT; count].join(",");
    let event = format!(r#"{{"type":"large","subject":"it","data":[{elements}]}}"#);
    api.call(Call::publish(NEIGHBOUR, &event))?;

    // The first template does not use the data, and the second does.
    let summaries = [
        ("About {{ subject }}", "About it"),
        (r#"From {{ data[0][""] }}"#, "From 0"),
    ];
    stage.measure(report, || {
        for (template, summary) in summaries {
            let event_type = json!({"summary": template});
            api.call(Call::put(NEIGHBOUR, "/api/event-types/large", &event_type))?;

            let read = |_| Call::get(NEIGHBOUR, "/api/feed");
            api.check_each(READERS, READERS * READS_EACH, read, |_, body| {
                let page: Value = serde_json::from_slice(body)?;
                let shown = &page["data"][0]["summary"];
                ensure!(shown == summary, "the summary was {shown}");
                Ok(())
            })?;
        }
        Ok(())
    })
}

/// The server may accept these batches or refuse them. Either way it has to read them.
fn extensions(stage: &mut Stage, report: &mut Report) -> Result<()> {
    const BATCHES: usize = 6;
    const BATCH_SIZE: usize = 15;

    let extensions: String = (0..stage.size(120_000))
        .map(|number| format!(r#","{}":0"#, extension_name(number)))
        .collect();
    let mut batches = Vec::new();
    for batch in 0..BATCHES {
        let event = |number| {
            let attributes = format!(r#""id":"{batch}-{number}","source":"s","type":"large""#);
            format!(r#"{{"specversion":"1.0",{attributes}{extensions}}}"#)
        };
        let events: Vec<_> = (0..BATCH_SIZE).map(event).collect();
        batches.push(Call::publish(NEIGHBOUR, &format!("[{}]", events.join(","))));
    }

    let responses = stage.measure(report, || {
        let responses = stage
            .api
            .flood(BATCHES, Duration::ZERO, |number| batches[number].clone())?;
        metrics::wait_for_search(&stage.server)?;
        Ok(responses)
    })?;
    report.note(&responses);
    responses.check(&[StatusCode::ACCEPTED, StatusCode::UNPROCESSABLE_ENTITY])
}

/// Returns a number in base 36, with three digits or more. So 120,000 names fit in 1 MiB, and none
/// of them is a standard attribute's.
fn extension_name(number: usize) -> String {
    let first = number as u32 + 36 * 36;
    let quotients = iter::successors(Some(first), |rest| Some(rest / 36).filter(|&next| next > 0));
    let digits: Vec<_> = quotients
        .filter_map(|rest| char::from_digit(rest % 36, 36))
        .collect();
    digits.into_iter().rev().collect()
}

fn long_prose(stage: &mut Stage, report: &mut Report) -> Result<()> {
    const SIZES_KB: [usize; 5] = [10, 15, 20, 25, 30];

    stage.subscribe(1, Behavior::Ok, |_| json!({}))?;
    let loads = SIZES_KB.map(|kilobytes| Load {
        data_bytes: kilobytes * 1000,
        is_prose: true,
        connections: 8,
        requests_per_second: Some(200 / SIZES_KB.len() as u32),
        ..Load::lasting(stage.seconds(8), neighbour_with(1))
    });
    // The text is made at its first use, which should not be beside the bystander.
    prose::passage(&mut fastrand::Rng::new(), 0);

    let search_lag = stage.measure(report, || {
        for mut running in loads.map(|load| stage.harness.start_load(&stage.server, load)) {
            running.finish(|_| ())?;
        }
        stage.publish_marker()?;
        let published_at = Instant::now();
        metrics::wait_for_search(&stage.server)?;
        Ok(published_at.elapsed())
    })?;
    report.note_wait("search had the last event after", search_lag);

    for word in ["marker".into(), prose::word(1)] {
        let path = format!("/api/search?limit=1&q={word}");
        let page = stage.api.call(Call::get(NEIGHBOUR, path))?;
        ensure!(page["data"][0].is_object(), "a search did not find {word}");
    }
    Ok(())
}

fn hanging(stage: &mut Stage, report: &mut Report) -> Result<()> {
    // Events of this size need more memory than the hanging ones leave.
    stage.bystander.data_bytes = 32 << 10;
    let organizations = Organizations {
        id_prefix: "hanging",
        count: stage.size(100),
        endpoints_each: 10,
    };
    stage
        .harness
        .subscribe(&stage.server, organizations, Behavior::Hang)?;
    let text: String = iter::repeat_with(fastrand::alphanumeric)
        .take(LARGE_DATA_BYTES)
        .collect();
    let publish = Call::publish(NEIGHBOUR, &json!({"type": "all", "data": text}));

    stage.measure(report, || {
        stage.api.call_each(16, stage.size(1000), |number| {
            let organization = organizations.id(number % organizations.count);
            publish.clone().for_organization(organization)
        })?;
        wait_until("attempts were hanging", || {
            Ok(stage.harness.receiver.requests_hung() > 0)
        })?;
        metrics::wait_for_search(&stage.server)?;
        // The attempts never end, so this only leaves time for the last of them to begin.
        sleep(stage.seconds(1));
        Ok(())
    })?;
    report.note(format!(
        "{} attempts hung",
        stage.harness.receiver.requests_hung()
    ));
    Ok(())
}
