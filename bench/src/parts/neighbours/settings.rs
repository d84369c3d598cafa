//! Cases in which settings change while events are published, so that whatever the server has
//! derived from them is out of date.

use std::thread::sleep;

use anyhow::{Result, ensure};
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    case::{Case, Run},
    report::Report,
    stage::{NEIGHBOUR, Stage, neighbour_with},
};
use crate::{api::Call, harness::SETUP_CONNECTIONS, load::Load, receiver::Behavior};

pub const CASES: &[Case] = &[
    Case {
        name: "catalogue",
        title: "one description is edited among 1,000 types with schemas, at 200 events a second",
        run: Run::OnEmptyStore(catalogue_edit),
    },
    Case {
        name: "settings",
        title: "changes to 200 endpoints, resources, keys and sessions on 64 connections",
        run: Run::OnEmptyStore(flood_of_changes),
    },
];

fn catalogue_edit(stage: &mut Stage, report: &mut Report) -> Result<()> {
    let api = stage.api;
    stage.subscribe(1, Behavior::Ok, |_| json!({}))?;
    api.call_each(SETUP_CONNECTIONS, stage.size(1000), |number| {
        // The first is the type that both organizations publish.
        let name = if number == 0 {
            "all".into()
        } else {
            format!("type{number}")
        };
        let event_type = json!({"description": "As it was", "schema": schema(number)});
        Call::put(NEIGHBOUR, format!("/api/event-types/{name}"), &event_type)
    })?;

    // The catalogue's first use is not what this case is about.
    stage.publish_marker()?;
    let load = Load {
        requests_per_second: Some(200),
        ..Load::endless(neighbour_with(1))
    };
    let mut running = stage.harness.start_load(&stage.server, load);

    let path = "/api/event-types/all";
    stage.measure(report, || {
        api.call(Call::put(
            NEIGHBOUR,
            path,
            &json!({"description": "Edited"}),
        ))?;
        // This event is checked against the new catalogue, so the server has built that by now.
        stage.publish_marker()?;
        sleep(stage.seconds(1));
        running.stop();
        running.finish(|_| ())
    })?;

    let edited = api.call(Call::get(NEIGHBOUR, path))?;
    ensure!(edited["description"] == "Edited", "the edit was not kept");
    Ok(())
}

/// Returns a schema of an ordinary size, which the data of a load's events fits. Each number gives
/// another.
fn schema(number: usize) -> Value {
    json!({
        "type": "object",
        "required": ["tag"],
        "properties": {
            "tag": {"type": "string", "pattern": "^[0-9]+/[0-9]+$"},
            "text": {"type": "string", "maxLength": 2000 + number},
            "key": {"type": "string", "pattern": format!("^K{number}-[A-Z]{{2,8}}-[0-9]+$")},
            "email": {"type": "string", "format": "email"},
            "at": {"type": "string", "format": "date-time"},
            "state": {"enum": ["open", "closed", format!("state{number}")]},
            "lines": {
                "type": "array",
                "items": {
                    "type": "object",
                    "required": ["sku", "count"],
                    "properties": {
                        "sku": {"type": "string"},
                        "count": {"type": "integer", "minimum": 1},
                    },
                },
            },
        },
    })
}

fn flood_of_changes(stage: &mut Stage, report: &mut Report) -> Result<()> {
    let endpoints = stage.size(200);
    stage.subscribe(endpoints, Behavior::Ok, |_| json!({"paused": true}))?;

    let organization = format!("/api/organizations/{NEIGHBOUR}");
    let call_at = |number: usize| {
        let name = format!("Name {number}");
        let round = number / 6;
        match number % 6 {
            0 => {
                let path = format!("/api/webhooks/{}", round % endpoints);
                Call::patch(NEIGHBOUR, path, &json!({"description": name}))
            }
            1 => {
                let path = format!("/api/resources/{round}");
                Call::put(NEIGHBOUR, path, &json!({"name": name}))
            }
            2 => {
                let key = json!({"name": name, "scopes": ["event:read"]});
                Call::post(NEIGHBOUR, format!("{organization}/keys"), &key)
            }
            3 => {
                let session = json!({"userId": format!("user{round}"), "role": "admin"});
                Call::post(NEIGHBOUR, format!("{organization}/sessions"), &session)
            }
            4 => Call::put(NEIGHBOUR, &organization, &json!({"name": name})),
            // An event has to be routed by the settings as they are after those changes.
            _ => Call::publish(NEIGHBOUR, &json!({"type": "one.0"})),
        }
    };

    let responses = stage.measure(report, || stage.api.flood(64, stage.seconds(3), call_at))?;
    report.note(&responses);
    responses.check(&[StatusCode::OK, StatusCode::CREATED, StatusCode::ACCEPTED])
}
