//! Lists, a page at a time.

use super::{FromRow, Param, Tx};
use crate::Result;

/// A page stops early rather than pass this size.
pub const PAGE_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug)]
pub struct PageRequest {
    pub limit: usize,
    pub offset: i64,
    /// Only rows with a smaller key.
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
    /// If there are more: the `before` that leads to them.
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
    /// `sql` must ask for one row more than the limit, to show whether there are more.
    pub(crate) async fn page<T: FromRow>(
        &self,
        sql: &str,
        params: &[Param<'_>],
        request: PageRequest,
        key: impl Fn(&T) -> i64 + Sync,
    ) -> Result<Page<T>> {
        let (mut page, mut bytes) = (
            Page {
                items: Vec::new(),
                next: None,
            },
            0,
        );
        self.scan(sql, params, |mut row| {
            bytes += row.bytes();
            if page.items.len() == request.limit || (bytes > PAGE_BYTES && !page.items.is_empty()) {
                page.next = page.items.last().map(&key);
                return Ok(false);
            }
            page.items.push(row.take()?);
            Ok(true)
        })
        .await?;
        Ok(page)
    }
}
