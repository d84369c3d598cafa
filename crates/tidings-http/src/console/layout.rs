//! What is around every page, and the answers that a handler can give.

use askama::Template;
use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{Html, IntoResponse, Response},
};
use tidings_engine::vocabulary;
use tidings_events::error::Error;
use tidings_operations::access::Caller;
use tidings_store::Scope;

use super::{
    assets,
    form::Form,
    frame::{Frame, Theme},
    visit, wording,
};
use crate::problem::{HttpError, Problem};

vocabulary! {
    /// What was just done. A redirect names it, so that a link cannot put words of its own on the
    /// page.
    pub enum Notice {
        Saved = "saved",
        Created = "created",
        Deleted = "deleted",
        Paused = "paused",
        Resumed = "resumed",
        Activated = "activated",
        Deactivated = "deactivated",
        Resent = "resent",
        Revoked = "revoked",
    }
}

impl Notice {
    fn text(self) -> &'static str {
        match self {
            Self::Saved => "Your changes are saved.",
            Self::Created => "Created.",
            Self::Deleted => "Deleted.",
            Self::Paused => "Paused. Deliveries are held until you resume.",
            Self::Resumed => "Resumed. What was held is on its way.",
            Self::Activated => "Reactivated. Replay to get what it missed.",
            Self::Deactivated => "Deactivated.",
            Self::Resent => "One more attempt is queued. It appears below when it has ended.",
            Self::Revoked => "The key is revoked.",
        }
    }
}

pub struct Tab {
    pub path: &'static str,
    label: &'static str,
}

const OF_CUSTOMERS: &[(&str, &str, Option<Scope>)] = &[
    ("endpoints", "Endpoints", Some(Scope::WebhookRead)),
    ("events", "Events", Some(Scope::EventRead)),
    ("activity", "Activity", Some(Scope::EventRead)),
    ("inbox", "Inbox", None),
    ("audit", "Audit log", Some(Scope::AuditRead)),
    ("catalog", "Catalogue", None),
];
const OF_OPERATOR: &[(&str, &str)] = &[
    ("overview", "Overview"),
    ("organizations", "Organizations"),
    ("endpoints", "Endpoints"),
    ("plans", "Plans"),
    ("event-types", "Event types"),
    ("keys", "Operator keys"),
];

#[derive(Template)]
#[template(path = "layout.html")]
struct Layout<'a> {
    frame: &'a Frame,
    title: &'a str,
    notice: Option<Notice>,
    /// HTML, from another template.
    content: String,
}

impl Layout<'_> {
    fn is_current(&self, tab: &Tab) -> bool {
        format!("{}{}", self.frame.site.root, self.frame.path).starts_with(&format!(
            "{}/{}",
            self.frame.base(),
            tab.path
        ))
    }

    fn user(&self) -> &str {
        let session = self
            .frame
            .caller
            .as_ref()
            .and_then(|caller| caller.credential())
            .filter(|it| it.user_id.is_some());
        let names = session
            .into_iter()
            .flat_map(|it| [&it.name, &it.email, &it.user_id])
            .flatten();
        names
            .map(String::as_str)
            .find(|name| !name.is_empty())
            .unwrap_or("Operator")
    }
}

#[derive(Template)]
#[template(path = "refusal.html")]
struct Refusal<'a> {
    frame: &'a Frame,
    title: &'a str,
    problem: &'a Problem,
}

impl Frame {
    /// Those that the caller can use, in the part that this page is in.
    pub fn tabs(&self) -> Vec<Tab> {
        if self.organization.is_none() {
            let allowed = OF_OPERATOR
                .iter()
                .filter(|_| self.may(Scope::OperatorManage));
            return allowed.map(|&(path, label)| Tab { path, label }).collect();
        }
        let allowed = OF_CUSTOMERS
            .iter()
            .filter(|(_, _, scope)| scope.is_none_or(|scope| self.may(scope)));
        let tabs = allowed.map(|&(path, label, _)| Tab { path, label });
        let is_inbox_only = self.caller.as_ref().is_some_and(Caller::is_inbox_only);
        tabs.filter(|tab| {
            if tab.path == "inbox" {
                self.unread.is_some()
            } else {
                !is_inbox_only
            }
        })
        .collect()
    }

    pub fn show(&self, title: &str, page: impl Template) -> Response {
        self.surround(title, page.render())
    }

    /// With the status of what the form was refused for, if it was.
    pub fn show_form(&self, title: &str, form: &Form, page: impl Template) -> Response {
        (form.status(), self.show(title, page)).into_response()
    }

    fn surround(&self, title: &str, content: askama::Result<String>) -> Response {
        let notice = self.query.get("done").parse().ok();
        match content.and_then(|content| {
            Layout {
                frame: self,
                title,
                notice,
                content,
            }
            .render()
        }) {
            Ok(page) => Html(page).into_response(),
            Err(error) => {
                tracing::error!(%error, "a page could not be rendered");
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
        }
    }

    /// `path` is below the console's root.
    pub fn redirect(&self, path: &str) -> Response {
        let below = if path.starts_with('/') { path } else { "" };
        see_other(&format!("{}{below}", self.site.root))
    }

    /// After a change. `path` is below the [base](super::frame::Facts::base).
    pub fn go(&self, path: &str, notice: Option<Notice>) -> Response {
        let query = notice
            .map(|notice| format!("?done={notice}"))
            .unwrap_or_default();
        see_other(&format!("{}/{path}{query}", self.base()))
    }

    pub fn refuse(&self, problem: &Problem) -> Response {
        let title = match problem.status() {
            StatusCode::UNAUTHORIZED => return visit::ask_to_sign_in(self, problem),
            StatusCode::FORBIDDEN => "You cannot do this",
            StatusCode::NOT_FOUND => "Not found",
            status if status.is_server_error() => "This is not available right now",
            _ => "That did not work",
        };
        self.show(
            title,
            Refusal {
                frame: self,
                title,
                problem,
            },
        )
    }
}

fn see_other(location: &str) -> Response {
    match HeaderValue::from_str(location) {
        Ok(location) => (StatusCode::SEE_OTHER, [(header::LOCATION, location)]).into_response(),
        Err(_) => HttpError(Error::NotFound("page")).into_response(),
    }
}
