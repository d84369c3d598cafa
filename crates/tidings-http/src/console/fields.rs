//! Reading a form's fields into the typed values that an operation's command has.
//!
//! A page first says how each field is typed, which turns it into a JSON value. It then takes each
//! as its type. That goes through the same code as a field of the API's, so both are rejected in
//! the same words.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};
use tidings_events::{
    error::{Error, Findings, Result},
    input::{Patch, json},
};
use tidings_operations::access::hash;

use super::form::Form;
use crate::api::body::MAX_BYTES;

/// An empty field is null.
pub struct Fields<'a> {
    form: &'a Form,
    body: BTreeMap<&'a str, Box<RawValue>>,
    findings: Findings,
}

/// What is no number stays text, for the operation to refuse.
pub fn number(typed: &str) -> Value {
    typed.parse::<u64>().map_or_else(
        |_| json!(Some(typed).filter(|text| !text.is_empty())),
        Value::from,
    )
}

impl<'a> Fields<'a> {
    pub fn of(form: &'a Form) -> Self {
        Self {
            form,
            body: BTreeMap::new(),
            findings: Findings::default(),
        }
    }

    pub fn with(mut self, name: &'a str, value: Value) -> Self {
        self.body
            .insert(name, to_raw_value(&value).expect("its keys are strings"));
        self
    }

    pub fn text(self, name: &'a str) -> Self {
        let text = Some(self.form.value(name)).filter(|text| !text.is_empty());
        self.with(name, json!(text))
    }

    pub fn number(self, name: &'a str) -> Self {
        let value = number(&self.form.value(name));
        self.with(name, value)
    }

    pub fn flag(self, name: &'a str) -> Self {
        let is_set = self.form.has(name, true);
        self.with(name, json!(is_set))
    }

    pub fn list(self, name: &'a str) -> Self {
        let values = BTreeSet::from_iter(self.form.all(name));
        self.with(name, json!(values))
    }

    /// Its spaces are part of it.
    pub fn secret(self, name: &'a str) -> Self {
        let secret = self.form.all(name).next();
        self.with(name, json!(secret))
    }

    /// As it was typed, digit for digit.
    pub fn json(mut self, name: &'a str) -> Self {
        let typed = self.form.get(name);
        match serde_json::from_str(if typed.trim().is_empty() {
            "null"
        } else {
            typed
        }) {
            Ok(value) => _ = self.body.insert(name, value),
            Err(error) => self
                .findings
                .add(name, format!("is not valid JSON: {error}")),
        }
        self
    }

    pub fn refuse(mut self, name: &str, what: impl ToString) -> Self {
        self.findings.add(name, what);
        self
    }

    fn prints(&self) -> impl Iterator<Item = (&'a str, String)> {
        let print =
            |name, json: &RawValue| hex::encode(&hash(format!("{name}={json}").as_bytes())[..8]);
        self.body
            .iter()
            .map(move |(&name, json)| (name, print(name, json)))
    }

    /// The form, which from now on remembers what these fields are, in its hidden field `shown`.
    pub fn remembered(&self) -> Form {
        self.form.clone().with(
            "shown",
            Vec::from_iter(self.prints().map(|(_, print)| print)).join(" "),
        )
    }

    /// The fields that differ from what the form showed. The others are left out, so that saving
    /// does not undo what someone else has changed since.
    pub fn changed(mut self) -> Result<ChangedFields<'a>> {
        let shown = self.form.get("shown");
        let fingerprints: Vec<_> = self.prints().collect();
        for (name, fingerprint) in fingerprints {
            if shown.contains(&fingerprint) {
                self.body.remove(name);
            }
        }
        self.findings.finish()?;

        let as_json = serde_json::to_vec(&self.body).expect("its keys are strings");
        if as_json.len() > MAX_BYTES {
            return Err(Error::TooLarge(format!(
                "All fields together may be at most {} KiB",
                MAX_BYTES >> 10
            )));
        }
        json::text(&as_json)?;
        Ok(ChangedFields(self.body))
    }

    // TEMPORARY, until every page uses `changed`.
    pub fn read<T: DeserializeOwned>(self) -> Result<T> {
        json::object(&serde_json::to_string(&self.changed()?.0).expect("its keys are strings"))
    }
}

pub struct ChangedFields<'a>(BTreeMap<&'a str, Box<RawValue>>);

impl ChangedFields<'_> {
    /// A field that is unchanged is absent, and one that is empty is null.
    pub fn patch<T: DeserializeOwned>(&self, name: &str) -> Result<Patch<T>> {
        let Some(value) = self.0.get(name) else {
            return Ok(Patch::Absent);
        };
        // It is read as an object's member, so that an error names the field.
        let object = format!("{{{}: {value}}}", json!(name));
        let mut members: BTreeMap<String, Patch<T>> = json::object(&object)?;
        Ok(members.remove(name).unwrap_or_default())
    }

    /// `None` if the field is unchanged or empty.
    pub fn optional<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let mut value = None;
        self.patch(name)?.apply(&mut value);
        Ok(value)
    }
}
