//! The text with which a worker names a lease.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize, Serializer};

use crate::DeliveryId;

/// Names one handing out of one delivery. It is no secret, since it works only together with a
/// credential for the delivery's endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Receipt {
    pub delivery: DeliveryId,
    /// The number of the attempt, from 1.
    pub attempt: u32,
    /// The delivery's ticket at the time, which a resend or a replay changes.
    pub ticket: i64,
}

impl Receipt {
    pub fn sequence(self) -> i64 {
        self.delivery.sequence()
    }

    fn parse(text: &str) -> Option<Self> {
        let (delivery, rest) = text.split_once('.')?;
        let (attempt, ticket) = rest.split_once('.')?;
        Some(Self {
            delivery: DeliveryId(delivery.parse().ok()?),
            attempt: attempt.parse().ok()?,
            ticket: i64::from_str_radix(ticket, 16).ok()?,
        })
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}.{}.{:x}",
            self.delivery.0.simple(),
            self.attempt,
            self.ticket
        )
    }
}

impl FromStr for Receipt {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).ok_or("must be the `receipt` of a delivery, as `receive` gave it")
    }
}

impl TryFrom<String> for Receipt {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl Serialize for Receipt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
