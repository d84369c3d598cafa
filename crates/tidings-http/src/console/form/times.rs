//! The times in a form. A browser sends them without an offset, so the form's hidden field `zone`
//! names the time zone in which they were typed.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use super::Form;

/// The fields that hold a time.
const TIME_FIELDS: &[&str] = &["since", "until", "expiresAt"];

/// Looks up a time zone by its IANA name.
pub fn zone_named(name: &str) -> Option<TimeZone> {
    let zone = TimeZone::get(name).ok()?;
    zone.iana_name().is_some().then_some(zone)
}

impl Form {
    /// Sets the zone in which times are read if the form names none.
    pub fn with_default_zone(mut self, zone: TimeZone) -> Self {
        self.default_zone = Some(zone);
        self
    }

    /// The zone that the form names, if it has a time to which that applies.
    pub fn zone_of_times(&self) -> Option<TimeZone> {
        if !self.has_any(TIME_FIELDS) {
            return None;
        }
        zone_named(self.get("zone"))
    }

    /// Reads a field that holds a local time. Returns `None` if it is another kind of field, if its
    /// text is no time, or if that has an offset of its own.
    pub(super) fn local_time(&self, name: &str) -> Option<Timestamp> {
        let text = self.get(name).trim();
        if !TIME_FIELDS.contains(&name) || text.parse::<Timestamp>().is_ok() {
            return None;
        }
        let local_time: DateTime = text.parse().ok()?;
        let zone = self.zone_of_times().or_else(|| self.default_zone.clone());
        zone.unwrap_or(TimeZone::UTC).to_timestamp(local_time).ok()
    }

    /// Returns a field's value for a `datetime-local` input. Such an input drops a time that has an
    /// offset, as one from a link may, so that is converted to `zone`.
    pub fn time_input_value(&self, name: &str, zone: &TimeZone) -> String {
        let text = self.get(name).trim();
        match text.parse::<Timestamp>() {
            Ok(timestamp) => format!("{:.3}", zone.to_datetime(timestamp)),
            Err(_) => text.into(),
        }
    }
}
