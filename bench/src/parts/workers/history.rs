//! Reads what the server's history says of an endpoint's deliveries.

use std::cell::RefCell;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::ORGANIZATION_ID;
use crate::{
    api::{Api, Call},
    receiver::Tag,
};

const CONNECTIONS: usize = 8;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    pub id: String,
    pub status: String,
    pub attempt_count: usize,
    pub attempts: Vec<Attempt>,
    payload: Box<RawValue>,
}

impl Delivery {
    pub fn event_number(&self) -> Result<usize> {
        let tag = Tag::find(self.payload.get().as_bytes()).context("a payload has no tag")?;
        Ok(tag.event_number)
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub started_at: String,
    pub duration_ms: i64,
    pub error: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    data: Vec<Listed>,
    has_more: bool,
    next_cursor: Option<String>,
}

#[derive(Deserialize)]
struct Listed {
    id: String,
}

fn read_page(api: Api, endpoint_id: &str, query: &str) -> Result<Page> {
    let path = format!("/api/webhooks/{endpoint_id}/deliveries?{query}");
    let body = api.fetch(Call::get(ORGANIZATION_ID, path))?;
    Ok(serde_json::from_slice(&body)?)
}

/// Returns whether none of the endpoint's deliveries waits for an attempt or is in one.
pub fn have_all_ended(api: Api, endpoint_id: &str) -> Result<bool> {
    // A delivery can go from `pending` to `failed` but not back, so in this order none is missed.
    for query in ["status=pending&limit=1", "status=failed&limit=1"] {
        if !read_page(api, endpoint_id, query)?.data.is_empty() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Returns all of the endpoint's deliveries with their attempts, in no particular order.
pub fn read(api: Api, endpoint_id: &str) -> Result<Vec<Delivery>> {
    let mut page = read_page(api, endpoint_id, "limit=200")?;
    let mut listed = Vec::new();
    while page.has_more {
        listed.append(&mut page.data);
        let cursor = page.next_cursor.context("no cursor")?;
        page = read_page(api, endpoint_id, &format!("limit=200&cursor={cursor}"))?;
    }
    listed.append(&mut page.data);

    let deliveries = RefCell::new(Vec::new());
    let get = |index: usize| {
        let id = &listed[index].id;
        let path = format!("/api/webhooks/{endpoint_id}/deliveries/{id}");
        Call::get(ORGANIZATION_ID, path)
    };
    api.check_each(CONNECTIONS, listed.len(), get, |_, body| {
        deliveries.borrow_mut().push(serde_json::from_slice(body)?);
        Ok(())
    })?;
    Ok(deliveries.take())
}
