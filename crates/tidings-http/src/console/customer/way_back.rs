//! The way back from a page to the list that led to it, with that list's search and page.
//!
//! A list puts its own address into its links, as the parameter `back`. So the way back needs no
//! script, and works in a new tab too.

use crate::console::prelude::*;

/// A list to which a page can lead back.
#[derive(Clone, Copy)]
pub struct List {
    /// The list's path, below that of the organization.
    path: &'static str,
    label: &'static str,
}

impl List {
    const fn new(path: &'static str, label: &'static str) -> Self {
        Self { path, label }
    }
}

pub const EVENTS: List = List::new("events", "Events");
pub const AUDIT: List = List::new("audit", "Audit log");
pub const CATALOG: List = List::new("catalog", "Catalogue");
const LISTS: [List; 5] = [
    EVENTS,
    AUDIT,
    CATALOG,
    List::new("activity", "Activity"),
    List::new("inbox", "Inbox"),
];

/// Returns what this list adds to a link, beginning with `separator`.
pub fn query(context: &PageContext, separator: char) -> String {
    let here = context.here();
    // The path is `/o/{organization}/{list}`, and the first two parts are the same on the way back.
    let list = here.splitn(4, '/').last().unwrap_or_default();
    format!("{separator}back={}", wording::escaped(list))
}

pub struct WayBack {
    pub href: String,
    pub label: &'static str,
}

impl WayBack {
    /// Reads the parameter `back`. Anything but one of the console's lists counts as `default`.
    pub fn read(context: &PageContext, default: List) -> Self {
        let back = context.query.get("back");
        let (path, query) = back.split_once('?').unwrap_or((back, ""));
        let (list, query) = match LISTS.into_iter().find(|list| list.path == path) {
            Some(list) => (list, Form::parse(query.as_bytes()).encoded()),
            None => (default, String::new()),
        };

        let href = format!("{}/{}?{query}", context.base(), list.path);
        Self {
            href: href.trim_end_matches('?').into(),
            label: list.label,
        }
    }
}
