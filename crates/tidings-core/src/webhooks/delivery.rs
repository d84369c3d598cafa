//! The Tracker's deliveries, as a receiver reads them.

use std::{fmt, str::FromStr};

use jiff::Timestamp;
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::{
    Data, Error, EventTime, JsonText,
    events::{CloudEvent, EventData, data},
    json::Members,
};

/// The four events that the Tracker sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TrackerEvent {
    /// `issue.created`
    IssueCreated,
    /// `issue.updated`
    IssueUpdated,
    /// `issue.deleted`
    IssueDeleted,
    /// `comment.created`
    CommentCreated,
}

impl TrackerEvent {
    /// Every one.
    pub const ALL: &[Self] = &[
        Self::IssueCreated,
        Self::IssueUpdated,
        Self::IssueDeleted,
        Self::CommentCreated,
    ];

    /// Its type in an envelope, such as `tracker.issue.created`.
    pub fn event_type(self) -> &'static str {
        match self {
            Self::IssueCreated => "tracker.issue.created",
            Self::IssueUpdated => "tracker.issue.updated",
            Self::IssueDeleted => "tracker.issue.deleted",
            Self::CommentCreated => "tracker.comment.created",
        }
    }

    /// Its name in a delivery, such as `issue.created`.
    pub fn name(self) -> &'static str {
        self.event_type().trim_start_matches("tracker.")
    }

    /// The one with this type in an envelope.
    pub fn from_event_type(event_type: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|event| event.event_type() == event_type)
    }
}

/// From its name in a delivery.
impl FromStr for TrackerEvent {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let unknown = || {
            Error::invalid(
                "event",
                format!(
                    "must be one of: {}",
                    Vec::from_iter(Self::ALL.iter().map(Self::to_string)).join(", ")
                ),
            )
        };
        Self::ALL
            .iter()
            .copied()
            .find(|event| event.name() == name)
            .ok_or_else(unknown)
    }
}

impl fmt::Display for TrackerEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A delivery with the data of its event.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Delivery<D> {
    /// A UUID for each delivery, the same in its retries.
    pub id: String,
    /// With the sender's offset.
    pub sent_at: EventTime,
    /// What happened.
    pub data: D,
}

/// One of the Tracker's deliveries, by its `event`.
#[derive(Clone, Debug, PartialEq)]
#[allow(
    clippy::large_enum_variant,
    reason = "a box would stand in the way of every pattern"
)]
#[non_exhaustive]
pub enum WebhookDelivery {
    /// `issue.created`
    IssueCreated(Delivery<data::IssueChanged>),
    /// `issue.updated`
    IssueUpdated(Delivery<data::IssueChanged>),
    /// `issue.deleted`
    IssueDeleted(Delivery<data::IssueDeleted>),
    /// `comment.created`
    CommentCreated(Delivery<data::CommentCreated>),
}

impl<D> Delivery<D> {
    /// With a new UUID and the current time.
    pub fn new(data: D) -> Self {
        Self {
            id: Uuid::new_v4().to_string(),
            sent_at: Timestamp::now().into(),
            data,
        }
    }
}

impl WebhookDelivery {
    fn head(&self) -> (TrackerEvent, &str, &EventTime, &str) {
        match self {
            Self::IssueCreated(one) => (
                TrackerEvent::IssueCreated,
                &one.id,
                &one.sent_at,
                &one.data.issue.key,
            ),
            Self::IssueUpdated(one) => (
                TrackerEvent::IssueUpdated,
                &one.id,
                &one.sent_at,
                &one.data.issue.key,
            ),
            Self::IssueDeleted(one) => (
                TrackerEvent::IssueDeleted,
                &one.id,
                &one.sent_at,
                &one.data.issue.key,
            ),
            Self::CommentCreated(one) => (
                TrackerEvent::CommentCreated,
                &one.id,
                &one.sent_at,
                &one.data.issue.key,
            ),
        }
    }

    /// Which of the four it is.
    pub fn event(&self) -> TrackerEvent {
        self.head().0
    }

    /// Its id, whichever event it is.
    pub fn id(&self) -> &str {
        self.head().1
    }

    /// Its time, whichever event it is.
    pub fn sent_at(&self) -> &EventTime {
        self.head().2
    }

    /// The key of the issue that it concerns.
    pub fn issue_key(&self) -> &str {
        self.head().3
    }

    pub(crate) fn data(&self) -> EventData {
        match self {
            Self::IssueCreated(one) => EventData::IssueCreated(one.data.clone()),
            Self::IssueUpdated(one) => EventData::IssueUpdated(one.data.clone()),
            Self::IssueDeleted(one) => EventData::IssueDeleted(one.data.clone()),
            Self::CommentCreated(one) => EventData::CommentCreated(one.data.clone()),
        }
    }

    pub(crate) fn lift(&self, source: &str, data: JsonText) -> Result<CloudEvent, Error> {
        let mut event = CloudEvent::new(self.id(), source, self.event().event_type());
        event.subject = Some(self.issue_key().to_owned()).filter(|key| !key.is_empty());
        (event.time, event.data) = (Some(self.sent_at().clone()), Some(Data::Json(data)));
        event.check().map(|()| event)
    }

    /// With its data as it was written.
    pub(super) fn from_members(mut members: Members<'_>) -> Result<(Self, JsonText), Error> {
        if members.has("specversion") {
            return Err(Error::invalid(
                "body",
                "is a CloudEvent, which parse_any_webhook_body reads",
            ));
        }
        let event = members.required::<String>("event")?.parse()?;
        let (id, sent_at): (String, _) = (members.required("id")?, members.required("sent_at")?);
        if id.is_empty() {
            return Err(Error::invalid("id", "must not be empty"));
        }
        let json = JsonText::from(members.required::<&RawValue>("data")?);
        let delivery = match event {
            TrackerEvent::IssueCreated => Self::IssueCreated(Delivery {
                id,
                sent_at,
                data: json.parse()?,
            }),
            TrackerEvent::IssueUpdated => Self::IssueUpdated(Delivery {
                id,
                sent_at,
                data: json.parse()?,
            }),
            TrackerEvent::IssueDeleted => Self::IssueDeleted(Delivery {
                id,
                sent_at,
                data: json.parse()?,
            }),
            TrackerEvent::CommentCreated => Self::CommentCreated(Delivery {
                id,
                sent_at,
                data: json.parse()?,
            }),
        };
        Ok((delivery, json))
    }
}

/// Reads a delivery and checks its data. Verify the body first.
pub fn parse_webhook_body(body: &[u8]) -> Result<WebhookDelivery, Error> {
    WebhookDelivery::from_members(Members::of(body)?).map(|(delivery, _)| delivery)
}
