//! Lists: the parameters that page through one, and its answer.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use base64::prelude::*;
use serde::{Deserialize, Serialize};
use tidings_events::error::{Error, Findings, Result};
use tidings_store::{Page, PageRequest};
use utoipa::{IntoParams, ToSchema};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    #[param(value_type = Option<u32>, minimum = 1, maximum = 200, default = 50)]
    limit: Option<String>,
    /// How many to skip. Not together with `cursor`.
    #[param(value_type = Option<u32>)]
    offset: Option<String>,
    /// The `nextCursor` of the page before. Each item then comes once, whatever is added meanwhile.
    cursor: Option<String>,
}

impl Paging {
    pub fn request(self) -> Result<PageRequest> {
        let mut findings = Findings::default();
        findings.require(
            self.offset.is_none() || self.cursor.is_none(),
            "offset",
            "cannot be used together with cursor",
        );
        findings.finish()?;

        let mut page = PageRequest::first(50);
        if let Some(limit) = self.limit {
            let limit = limit.parse().ok().filter(|limit| (1..=200).contains(limit));
            page.limit = limit.ok_or_else(|| Error::invalid("limit", "must be from 1 to 200"))?;
        }
        if let Some(offset) = self.offset {
            page.offset = offset
                .parse::<u32>()
                .map_err(|_| Error::invalid("offset", "must be a whole number from 0"))?
                .into();
        }
        if let Some(cursor) = self.cursor {
            page.before = read_cursor(&cursor)
                .ok_or_else(|| Error::invalid("cursor", "must be a list's nextCursor"))?;
        }
        Ok(page)
    }
}

fn write_cursor(before: i64) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(format!("before:{before}"))
}

fn read_cursor(cursor: &str) -> Option<i64> {
    str::from_utf8(&BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?)
        .ok()?
        .strip_prefix("before:")?
        .parse()
        .ok()
}

/// A page, newest first.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct List<T> {
    data: Vec<T>,
    has_more: bool,
    next_cursor: Option<String>,
}

impl<T> From<Page<T>> for List<T> {
    fn from(page: Page<T>) -> Self {
        Self {
            data: page.items,
            has_more: page.next.is_some(),
            next_cursor: page.next.map(write_cursor),
        }
    }
}

impl<T: Serialize> IntoResponse for List<T> {
    fn into_response(self) -> Response {
        Json(self).into_response()
    }
}
