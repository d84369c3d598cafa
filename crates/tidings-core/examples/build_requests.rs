//! Builds a Tracker's request for each line of JSON on standard input, and prints its signature and
//! body.
//!
//! ```text
//! {"id": "d1", "event": "issue.created", "at": 1793301036, "zone": "Europe/Warsaw", "escaped": false,
//!  "secret": "s", "data": {"issue": {"key": "ACME-7", "title": "Zażółć"}}}
//! ```

use serde::Deserialize;
use tidings_core::{
    jiff::{Timestamp, tz::TimeZone},
    webhooks::{Encoding, NewDelivery, build_webhook_request},
};

#[derive(Deserialize)]
struct Line {
    id: String,
    event: String,
    at: i64,
    zone: String,
    escaped: bool,
    secret: String,
    data: serde_json::Value,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for line in std::io::stdin().lines() {
        let line: Line = serde_json::from_str(&line?)?;
        let mut delivery = NewDelivery::new(line.event.parse()?, line.data);
        (delivery.id, delivery.sent_at) = (line.id, Timestamp::from_second(line.at)?);
        delivery.encoding = if line.escaped {
            Encoding::Escaped
        } else {
            Encoding::Unescaped
        };

        let request = build_webhook_request(&delivery, &line.secret, &TimeZone::get(&line.zone)?)?;
        println!(
            "{} {}",
            request.headers["x-skribly-signature"].to_str()?,
            str::from_utf8(&request.body)?
        );
    }
    Ok(())
}
