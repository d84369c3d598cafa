//! The URLs that an endpoint has had, by which its history says where each attempt went.
//!
//! An attempt stores only its endpoint's generation, which a new URL always advances. So the usual
//! delivery costs a byte more, and not a URL.

use std::ops::RangeInclusive;

use tidings_engine::destination::masking::mask_without_query;

use crate::{Endpoint, Result, Stored, Tx, sql::params};

/// How many of its earlier URLs an endpoint keeps.
const MAX_EARLIER_URLS: usize = 100;

/// An endpoint's URLs. Each is masked, and has no query.
pub struct UrlHistory {
    present: String,
    /// Each earlier URL with the generations in which the endpoint had it, oldest first.
    earlier: Vec<(RangeInclusive<i64>, String)>,
}

impl UrlHistory {
    /// Returns the URL that the endpoint had in `generation`, or `None` if that is no longer kept.
    pub fn url_in(&self, generation: i64) -> Option<&str> {
        if !self.has_changed_since(generation) {
            return Some(&self.present);
        }
        self.earlier
            .iter()
            .find(|(generations, _)| generations.contains(&generation))
            .map(|(_, url)| url.as_str())
    }

    /// Whether the endpoint has got a new URL since it was in `generation`.
    pub fn has_changed_since(&self, generation: i64) -> bool {
        self.earlier
            .last()
            .is_some_and(|(generations, _)| generation <= *generations.end())
    }
}

impl Tx {
    /// Keeps the URL of an endpoint that is getting a new one. `before` is the endpoint as it was.
    pub async fn keep_earlier_url(&self, before: &Stored<Endpoint>) -> Result<()> {
        let sql = "INSERT INTO earlier_urls (endpoint, first_generation, last_generation, url)
                   SELECT CAST(?1 AS BIGINT), COALESCE(MAX(last_generation) + 1, 0), ?2, ?3
                   FROM earlier_urls WHERE endpoint = ?1";
        let url = mask_without_query(&before.masked_url);
        self.execute(sql, params![before.serial, before.generation, url])
            .await?;

        let sql = "DELETE FROM earlier_urls WHERE endpoint = ?1 AND last_generation <=
                   (SELECT last_generation FROM earlier_urls WHERE endpoint = ?1
                    ORDER BY last_generation DESC LIMIT 1 OFFSET ?2)";
        self.execute(sql, params![before.serial, MAX_EARLIER_URLS])
            .await?;
        Ok(())
    }

    pub async fn url_history(&self, endpoint: &Stored<Endpoint>) -> Result<UrlHistory> {
        let mut earlier = Vec::new();
        // An endpoint that is still in its first generation has had no other URL.
        if endpoint.generation > 0 {
            let sql = "SELECT first_generation, last_generation, url FROM earlier_urls
                       WHERE endpoint = ?1 ORDER BY last_generation";
            let rows: Vec<(i64, i64, String)> =
                self.query_all(sql, params![endpoint.serial]).await?;
            for (first, last, url) in rows {
                earlier.push((first..=last, url));
            }
        }

        Ok(UrlHistory {
            present: mask_without_query(&endpoint.masked_url),
            earlier,
        })
    }
}
