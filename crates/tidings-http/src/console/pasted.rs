//! Filters into which text was pasted together with characters that cannot be seen.
//!
//! A filter such as a subject matches exactly, and an event's own subject may have such characters.
//! So a query is first tried as it came, and is cleaned only if that finds nothing.

use tidings_engine::text;
use url::form_urlencoded;

use super::prelude::*;

impl PageContext {
    /// Redirects to this page with its query as it would have been typed. Returns `None` if that is
    /// the query that it has, or if the list `has_items` already.
    pub fn retry_as_typed(&self, has_items: bool) -> Option<Response> {
        if has_items || !self.is_first_page() {
            return None;
        }

        let query = self.query.encoded();
        let cleaned = form_urlencoded::parse(query.as_bytes())
            .map(|(name, value)| (name, text::as_typed(&value)));
        let cleaned_query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(cleaned)
            .finish();
        if cleaned_query == query {
            return None;
        }
        Some(self.redirect(&format!("{}?{cleaned_query}", self.path)))
    }
}
