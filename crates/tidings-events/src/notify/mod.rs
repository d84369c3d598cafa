//! A type's `notify` rule: whom its events are for, and what they say in an inbox.

mod check;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tidings_engine::{
    ItemId,
    filter::{Document, check_pointer},
};
use tidings_store::{Addressee, Audience, Event, Notification, Role, Tone};
use utoipa::ToSchema;

use crate::{
    error::{Error, Findings, Result},
    input::MAX_USER_ID,
    template::{Scene, Template},
};

pub use check::check_recipients;

const MAX_RECIPIENTS: usize = 32;
/// Users that one rule finds in one event.
const MAX_FOUND: usize = 1000;
const MAX_TEXT: usize = 2048;

/// Each text is a Jinja template over the event.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Notify {
    /// JSON pointers into `data`, to a user's id or an array of them, or roles such as `role:admin`.
    #[schema(max_items = 32)]
    pub recipients: Vec<String>,
    /// The event's summary by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// It is left out unless it gives an http(s) URL or a path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// `info` (the default), `success`, `warning` or `error`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Default)]
pub struct Rule {
    pointers: Vec<String>,
    roles: Vec<Role>,
    title: Option<Template>,
    body: Option<Template>,
    url: Option<Template>,
    tone: Option<Template>,
    reason: Option<Template>,
}

fn role(recipient: &str) -> Option<Result<Role, String>> {
    recipient.strip_prefix("role:").map(str::parse)
}

impl Notify {
    pub fn compile(&self) -> Result<Rule> {
        let (mut findings, mut rule) = (Findings::default(), Rule::default());
        findings.require(
            self.recipients.len() <= MAX_RECIPIENTS,
            "recipients",
            "must have at most 32 items",
        );
        for recipient in &self.recipients {
            let read = match role(recipient) {
                Some(role) => role.map(|role| rule.roles.push(role)),
                None if recipient.parse::<Role>().is_ok() => {
                    Err(format!("as a role is written `role:{recipient}`"))
                }
                None => check_pointer(recipient, "/assignee/id for data.assignee.id")
                    .map(|()| rule.pointers.push(recipient.clone())),
            };
            read.unwrap_or_else(|why| {
                findings.add("recipients", format!("has `{recipient}`, which {why}"))
            });
        }
        if let Some(Err(why)) = self
            .tone
            .as_ref()
            .filter(|tone| !tone.contains('{'))
            .map(|tone| tone.parse::<Tone>())
        {
            findings.add("tone", why);
        }
        for (field, source, template) in [
            ("title", &self.title, &mut rule.title),
            ("body", &self.body, &mut rule.body),
            ("url", &self.url, &mut rule.url),
            ("tone", &self.tone, &mut rule.tone),
            ("reason", &self.reason, &mut rule.reason),
        ] {
            *template = source.as_deref().and_then(|it| {
                Template::new(it)
                    .map_err(|why| findings.add(field, why))
                    .ok()
            });
        }
        findings.within("notify").finish().map(|()| rule)
    }
}

impl Rule {
    pub fn stored(json: &RawValue) -> Result<Self> {
        serde_json::from_str::<Notify>(json.get())
            .map_err(|why| Error::invalid("notify", why))?
            .compile()
    }

    /// What data says is only ever a user's id, even if it looks like a role.
    fn users_in(&self, data: &str) -> Vec<String> {
        let mut document = Document::new(data);
        let values = self
            .pointers
            .iter()
            .filter_map(|pointer| document.find(pointer));
        let each = |json| {
            serde_json::from_str::<Vec<&RawValue>>(json)
                .map_or(vec![json], |all| all.iter().map(|it| it.get()).collect())
        };
        let id = |json: &str| match json.as_bytes().first()? {
            b'0'..=b'9' | b'-' => Some(json.to_owned()),
            _ => serde_json::from_str(json).ok(),
        };
        values
            .flat_map(each)
            .filter_map(id)
            .filter(|id| is_user_id(id))
            .take(MAX_FOUND)
            .collect()
    }

    fn audiences(&self, event: &Event) -> Vec<Addressee> {
        let mut users = BTreeSet::from_iter(
            event
                .data
                .iter()
                .flat_map(|data| self.users_in(data.as_str())),
        );
        let mut roles = self.roles.clone();
        for recipient in &event.context.recipients {
            match role(recipient) {
                Some(Ok(role)) => roles.push(role),
                _ => drop(users.insert(recipient.clone())),
            }
        }
        let actor = event.actor_id().filter(|id| is_user_id(id));
        users.retain(|user| Some(user) != actor);

        let mut audiences = Vec::from_iter(users.iter().map(|user| Addressee {
            audience: Audience::user(user),
            exceptions: Vec::new(),
        }));
        for &role in Role::ALL.iter().filter(|role| roles.contains(role)) {
            let audience = Audience::role(role, event.event_type.is_system());
            audiences.push(Addressee {
                exceptions: users
                    .iter()
                    .chain(actor)
                    .map(|user| audience.exceptions_for(user))
                    .collect(),
                audience,
            });
        }
        audiences
    }
}

fn is_user_id(id: &str) -> bool {
    (1..=MAX_USER_ID).contains(&id.chars().count()) && !id.contains('\0')
}

/// It may come from the event's data and becomes a link, so it must not be `javascript:` or the like.
pub fn is_link(url: &str) -> bool {
    let is_path = url.starts_with('/') && !url[1..].starts_with(['/', '\\']);
    let is_web = url::Url::parse(url).is_ok_and(|url| ["http", "https"].contains(&url.scheme()));
    (is_path || is_web) && url.chars().count() <= MAX_TEXT && !url.contains(char::is_control)
}

/// `None` if the event is for nobody.
pub(crate) fn notification(
    event: &Event,
    rule: Option<&Rule>,
    summary: Option<&Template>,
) -> Option<(Notification, Vec<Addressee>)> {
    let none = Rule::default();
    let rule = rule.unwrap_or(&none);
    let audiences = Some(rule.audiences(event)).filter(|audiences| !audiences.is_empty())?;
    let scene = Scene::of(event, summary);
    let line = |template: &Option<Template>| template.as_ref()?.line(&scene);
    let notification = Notification {
        organization: event.organization,
        sequence: event.sequence,
        id: ItemId::new(event.sequence, rand::random()),
        accepted_at: event.accepted_at,
        event_type: event.event_type.clone(),
        resource_id: event.resource_id.clone(),
        subject: event.subject.clone(),
        actor_id: event.actor_id().cloned(),
        title: line(&rule.title).unwrap_or_else(|| scene.summary.clone()),
        body: rule
            .body
            .as_ref()
            .and_then(|body| body.text(&scene, MAX_TEXT)),
        url: rule
            .url
            .as_ref()
            .and_then(|url| url.text(&scene, MAX_TEXT + 1))
            .filter(|url| is_link(url)),
        tone: line(&rule.tone)
            .and_then(|tone| tone.parse().ok())
            .unwrap_or(Tone::Info),
        reason: line(&rule.reason),
    };
    Some((notification, audiences))
}
