//! Reads a form's changed fields without stopping at an error, so that the form can show all of its
//! errors at once.

use serde::de::DeserializeOwned;
use tidings_events::{
    error::{Error, FieldErrors, Result},
    input::Patch,
};

use super::ChangedFields;
use crate::console::form::is_within_field;

/// A field that cannot be read counts as unchanged, and its error is kept for
/// [`finish`](Self::finish). So a command that is made from this may only be checked, and not run,
/// until that has succeeded.
pub struct FieldReader<'a> {
    pub(super) changed: ChangedFields<'a>,
    pub(super) errors: FieldErrors,
}

impl FieldReader<'_> {
    /// A field that is unchanged is absent, and one that is empty is null.
    pub fn patch<T: DeserializeOwned>(&mut self, name: &str) -> Patch<T> {
        match self.changed.patch(name) {
            Ok(patch) => return patch,
            Err(Error::Invalid(errors)) => self.add_for_other_fields(&errors),
            Err(other) => self.errors.add(name, format!("is not valid: {other}")),
        }
        Patch::Absent
    }

    /// `None` if the field is unchanged or empty.
    pub fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        let mut value = None;
        self.patch(name).apply(&mut value);
        value
    }

    /// `None` if the field has no value, which is then an error.
    pub fn required<T: DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        let value = self.optional(name);
        if value.is_none() {
            self.reject(name, "is required");
        }
        value
    }

    /// Records an error that the page itself has found in a field, unless the field has one already.
    pub fn reject(&mut self, name: &str, message: &str) {
        let mut found = FieldErrors::default();
        found.add(name, message);
        self.add_for_other_fields(&found);
    }

    /// Fails if any field could not be read, or if the operation's check of the others has failed.
    pub fn finish(mut self, checked: Result<()>) -> Result<()> {
        match checked {
            Ok(()) => {}
            Err(Error::Invalid(errors)) => self.add_for_other_fields(&errors),
            Err(other) => return Err(other),
        }
        self.errors.into_result()
    }

    /// Adds the errors of the fields that have none yet. A field that could not be read must not
    /// also be reported as missing.
    fn add_for_other_fields(&mut self, found: &FieldErrors) {
        let earlier = self.errors.clone();
        for (path, message) in found.iter() {
            if !earlier.iter().any(|(name, _)| is_within_field(path, name)) {
                self.errors.add(path, message);
            }
        }
    }
}
