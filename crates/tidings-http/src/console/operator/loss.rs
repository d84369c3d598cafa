//! Asks the operator before a change gives up or erases waiting deliveries.
//!
//! The question is a page of its own, which holds the submitted form in hidden fields. Either of
//! its buttons sends that form again to the same address, with the answer added.

use tidings_operations::backlog::WaitingCount;
use url::form_urlencoded;

use crate::console::{health, prelude::*};

/// The field that holds the number of deliveries which the operator has agreed to lose.
pub const AGREED_FIELD: &str = "agreedLoss";
/// The field that is set if the operator has chosen to go back.
const DECLINED_FIELD: &str = "declinedLoss";

/// Whether the form comes from the question, and the operator has chosen to go back.
pub fn is_declined(form: &Form) -> bool {
    form.has(DECLINED_FIELD, true)
}

/// Whether the operator must be asked before `waiting` is lost.
///
/// A backlog may grow while the question is open, so asking again after any growth might never end.
/// An answer therefore holds until the backlog has doubled.
pub fn must_ask(form: &Form, waiting: WaitingCount) -> bool {
    let agreed: usize = form.get(AGREED_FIELD).parse().unwrap_or(0);
    waiting.count > agreed.saturating_mul(2)
}

/// Writes a count as in `1 waiting delivery` or `10,000+ waiting deliveries`.
pub fn describe(waiting: &WaitingCount) -> String {
    let number = health::backlog_size(waiting.count, &waiting.has_more);
    match waiting.count {
        1 => format!("{number} waiting delivery"),
        _ => format!("{number} waiting deliveries"),
    }
}

/// What the operator is asked.
pub struct Question {
    pub waiting: WaitingCount,
    pub title: String,
    /// Why the deliveries would be lost, and how to keep them.
    pub explanation: String,
    /// The label of the button that goes ahead.
    pub action: &'static str,
}

#[derive(Template)]
#[template(path = "operator/loss.html")]
struct QuestionPage<'a> {
    context: &'a PageContext,
    question: &'a Question,
    /// The names and values of the submitted form.
    fields: Vec<(String, String)>,
}

impl Question {
    /// Asks about a change of plan, after which the deliveries are given up.
    pub fn giving_up(waiting: WaitingCount, cause: &str) -> Self {
        Self {
            waiting,
            title: format!("Give up {}?", describe(&waiting)),
            explanation: format!(
                "{cause} What is waiting is given up, and running replays are cancelled. The \
                 events stay, and can be replayed under a plan that has webhooks. To hold an \
                 organization's deliveries for now, suspend it instead."
            ),
            action: "Give up and save",
        }
    }

    /// Responds with the page that asks. Nothing has been changed yet.
    pub fn ask(&self, context: &PageContext, form: &Form) -> Response {
        let encoded = form.clone().with(AGREED_FIELD, "").encoded();
        let page = QuestionPage {
            context,
            question: self,
            fields: form_urlencoded::parse(encoded.as_bytes())
                .into_owned()
                .collect(),
        };
        context.show(&self.title, page)
    }
}
