//! Reads a list one page at a time, from the greatest key downwards.

use super::{FromRow, Param, Tx};
use crate::Result;

/// A page ends early rather than exceed this size, unless that would leave it empty.
pub const MAX_PAGE_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug)]
pub struct PageRequest {
    pub limit: usize,
    pub offset: i64,
    /// The page has only rows whose key is less than this.
    pub before: i64,
}

impl PageRequest {
    pub fn first(limit: usize) -> Self {
        Self {
            limit,
            offset: 0,
            before: i64::MAX,
        }
    }
}

#[derive(Debug)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The [`PageRequest::before`] of the next page, or `None` if this page is the last.
    pub next: Option<i64>,
}

impl<T> Page<T> {
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page {
            items: self.items.into_iter().map(convert).collect(),
            next: self.next,
        }
    }
}

impl Tx {
    /// Collects the rows of `sql` into a page. `sql` must ask for one row more than the limit,
    /// because that row shows whether there is a next page.
    pub(crate) async fn query_page<T: FromRow>(
        &self,
        sql: &str,
        params: &[Param<'_>],
        request: PageRequest,
        key_of: impl Fn(&T) -> i64 + Sync,
    ) -> Result<Page<T>> {
        let mut items = Vec::new();
        let mut next = None;
        let mut bytes = 0;
        self.scan(sql, params, |mut row| {
            bytes += row.estimated_bytes();
            let is_full = items.len() == request.limit;
            let is_too_large = bytes > MAX_PAGE_BYTES && !items.is_empty();
            if is_full || is_too_large {
                next = items.last().map(&key_of);
                return Ok(false);
            }

            items.push(row.take()?);
            Ok(true)
        })
        .await?;
        Ok(Page { items, next })
    }
}
