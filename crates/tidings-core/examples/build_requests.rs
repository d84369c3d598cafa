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

/// One line of the input.
#[derive(Deserialize)]
struct Input {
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
        let input: Input = serde_json::from_str(&line?)?;
        let mut delivery = NewDelivery::new(input.event.parse()?, input.data);
        delivery.id = input.id;
        delivery.sent_at = Timestamp::from_second(input.at)?;
        delivery.encoding = if input.escaped {
            Encoding::Escaped
        } else {
            Encoding::Unescaped
        };

        let time_zone = TimeZone::get(&input.zone)?;
        let request = build_webhook_request(&delivery, &input.secret, &time_zone)?;

        let signature = request.headers["x-skribly-signature"].to_str()?;
        let body = str::from_utf8(&request.body)?;
        println!("{signature} {body}");
    }
    Ok(())
}
