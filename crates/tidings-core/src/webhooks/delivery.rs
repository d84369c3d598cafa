//! The Tracker's deliveries, as a receiver reads them.

use std::{fmt, str::FromStr};

use jiff::Timestamp;
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::{
    Data, Error, EventTime, JsonText,
    event_model::{CloudEvent, EventData, data},
    object::Members,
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
    /// All four events.
    pub const ALL: &[Self] = &[
        Self::IssueCreated,
        Self::IssueUpdated,
        Self::IssueDeleted,
        Self::CommentCreated,
    ];

    /// Returns the event's type in an envelope, such as `tracker.issue.created`.
    pub fn event_type(self) -> &'static str {
        match self {
            Self::IssueCreated => "tracker.issue.created",
            Self::IssueUpdated => "tracker.issue.updated",
            Self::IssueDeleted => "tracker.issue.deleted",
            Self::CommentCreated => "tracker.comment.created",
        }
    }

    /// Returns the event's name in a delivery, such as `issue.created`.
    pub fn name(self) -> &'static str {
        self.event_type().trim_start_matches("tracker.")
    }

    /// Returns the event that has this type in an envelope.
    pub fn from_event_type(event_type: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|event| event.event_type() == event_type)
    }
}

/// Parses an event's name as a delivery has it.
impl FromStr for TrackerEvent {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        if let Some(event) = Self::ALL.iter().find(|event| event.name() == name) {
            return Ok(*event);
        }

        let names: Vec<_> = Self::ALL.iter().map(|event| event.name()).collect();
        let problem = format!("must be one of: {}", names.join(", "));
        Err(Error::invalid("event", problem))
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
    /// When the delivery was sent, with the sender's offset.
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
    /// Creates a delivery with a new UUID and the current time.
    pub fn new(data: D) -> Self {
        Self {
            id: Uuid::new_v4().to_string(),
            sent_at: Timestamp::now().into(),
            data,
        }
    }
}

impl WebhookDelivery {
    /// Returns which of the four events the delivery is of.
    pub fn event(&self) -> TrackerEvent {
        match self {
            Self::IssueCreated(_) => TrackerEvent::IssueCreated,
            Self::IssueUpdated(_) => TrackerEvent::IssueUpdated,
            Self::IssueDeleted(_) => TrackerEvent::IssueDeleted,
            Self::CommentCreated(_) => TrackerEvent::CommentCreated,
        }
    }

    /// Returns the delivery's id, whichever event it is of.
    pub fn id(&self) -> &str {
        match self {
            Self::IssueCreated(delivery) => &delivery.id,
            Self::IssueUpdated(delivery) => &delivery.id,
            Self::IssueDeleted(delivery) => &delivery.id,
            Self::CommentCreated(delivery) => &delivery.id,
        }
    }

    /// Returns when the delivery was sent, whichever event it is of.
    pub fn sent_at(&self) -> &EventTime {
        match self {
            Self::IssueCreated(delivery) => &delivery.sent_at,
            Self::IssueUpdated(delivery) => &delivery.sent_at,
            Self::IssueDeleted(delivery) => &delivery.sent_at,
            Self::CommentCreated(delivery) => &delivery.sent_at,
        }
    }

    /// Returns the key of the issue that the delivery concerns.
    pub fn issue_key(&self) -> &str {
        match self {
            Self::IssueCreated(delivery) => &delivery.data.issue.key,
            Self::IssueUpdated(delivery) => &delivery.data.issue.key,
            Self::IssueDeleted(delivery) => &delivery.data.issue.key,
            Self::CommentCreated(delivery) => &delivery.data.issue.key,
        }
    }

    pub(crate) fn data(&self) -> EventData {
        match self {
            Self::IssueCreated(delivery) => EventData::IssueCreated(delivery.data.clone()),
            Self::IssueUpdated(delivery) => EventData::IssueUpdated(delivery.data.clone()),
            Self::IssueDeleted(delivery) => EventData::IssueDeleted(delivery.data.clone()),
            Self::CommentCreated(delivery) => EventData::CommentCreated(delivery.data.clone()),
        }
    }

    /// Converts the delivery into a CloudEvent. `data` is the delivery's data as JSON.
    pub(crate) fn to_cloud_event(&self, source: &str, data: JsonText) -> Result<CloudEvent, Error> {
        let mut event = CloudEvent::new(self.id(), source, self.event().event_type());
        let issue_key = self.issue_key();
        if !issue_key.is_empty() {
            event.subject = Some(issue_key.to_owned());
        }
        event.time = Some(self.sent_at().clone());
        event.data = Some(Data::Json(data));

        event.check()?;
        Ok(event)
    }

    /// Reads a delivery, and also returns its data as it was written.
    pub(super) fn from_members(mut members: Members<'_>) -> Result<(Self, JsonText), Error> {
        if members.has("specversion") {
            return Err(Error::invalid(
                "body",
                "is a CloudEvent, which parse_any_webhook_body reads",
            ));
        }

        let event = members.required::<String>("event")?.parse()?;
        let id: String = members.required("id")?;
        let sent_at = members.required("sent_at")?;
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
    let members = Members::parse(body)?;
    let (delivery, _) = WebhookDelivery::from_members(members)?;
    Ok(delivery)
}
