//! Tells which fields a visitor has changed, and which of those someone else has changed too.
//!
//! A form that edits something carries a *fingerprint* of each value that it was shown with, in its
//! hidden field `shown`. Only a field whose fingerprint differs on submission counts as changed, so
//! two people who edit different fields do not undo each other's work. If both have changed one
//! field, and not to the same value, the later form has a *conflict*.

use std::collections::BTreeMap;

use serde_json::{Value, value::RawValue};
use tidings_events::error::FieldErrors;
use tidings_operations::access::hash;

use super::Fields;
use crate::console::{form::Form, wording};

/// How many bytes of a value's hash make its fingerprint.
const FINGERPRINT_BYTES: usize = 8;

/// How much of the other person's value a conflict quotes.
const MAX_QUOTED_CHARACTERS: usize = 300;

/// The fingerprints of a form's fields, by name.
#[derive(Default)]
pub(super) struct Fingerprints<'a>(BTreeMap<&'a str, String>);

impl<'a> Fingerprints<'a> {
    pub fn shown_in(form: &'a Form) -> Self {
        let entries = form.get("shown").split(' ');
        let pairs = entries.filter_map(|entry| entry.split_once(':'));
        Self(pairs.map(|(name, print)| (name, print.into())).collect())
    }

    pub fn matches(&self, name: &str, value: &RawValue) -> bool {
        self.0.get(name) == Some(&fingerprint(value))
    }

    fn set(&mut self, name: &'a str, value: &RawValue) {
        self.0.insert(name, fingerprint(value));
    }

    fn put_into(&self, form: &Form) -> Form {
        let entries: Vec<String> = self
            .0
            .iter()
            .map(|(name, print)| format!("{name}:{print}"))
            .collect();
        form.clone().with("shown", entries.join(" "))
    }
}

fn fingerprint(value: &RawValue) -> String {
    // JSON is indented first, so that its spacing does not count.
    let digest = hash(wording::indented(value.get()).as_bytes());
    hex::encode(&digest[..FINGERPRINT_BYTES])
}

impl Fields<'_> {
    /// Returns the form with the fingerprints of these fields.
    pub fn form_with_fingerprints(&self) -> Form {
        let mut fingerprints = Fingerprints::default();
        for (name, value) in &self.body {
            fingerprints.set(name, value);
        }
        fingerprints.put_into(self.form)
    }

    /// Returns the form with its conflicts. `present` has the fields as they would be shown now.
    ///
    /// A conflict tells the visitor the present value, so the form then counts as shown with that.
    /// Sending it again replaces the value.
    pub fn form_with_conflicts(&self, present: &Fields<'_>) -> Form {
        let mut shown = Fingerprints::shown_in(self.form);
        let mut conflicts = FieldErrors::default();
        for (&name, entered) in &self.body {
            let Some(stored) = present.body.get(name) else {
                continue;
            };
            let have_both_changed = shown.0.contains_key(name)
                && !shown.matches(name, entered)
                && !shown.matches(name, stored);
            if have_both_changed && fingerprint(entered) != fingerprint(stored) {
                conflicts.add(name, describe_conflict(stored));
                shown.set(name, stored);
            }
        }
        shown.put_into(self.form).with_conflicts(conflicts)
    }
}

fn describe_conflict(stored: &RawValue) -> String {
    let mut text = match serde_json::from_str(stored.get()) {
        Ok(Value::Array(items)) if items.is_empty() => "none".into(),
        Ok(Value::Array(items)) => {
            let items: Vec<String> = items.iter().map(wording::plain).collect();
            items.join(", ")
        }
        Ok(value @ (Value::Null | Value::String(_))) => wording::plain(&value),
        _ => stored.get().into(),
    };
    if let Some((end, _)) = text.char_indices().nth(MAX_QUOTED_CHARACTERS) {
        text.replace_range(end.., "…");
    }

    let change = if text.is_empty() {
        "emptied it".into()
    } else {
        format!("changed it to `{text}`")
    };
    format!(
        "cannot be saved yet: someone else {change} while you were editing. Save again to replace \
         that with what is here"
    )
}
