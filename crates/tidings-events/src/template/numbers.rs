//! Printing a number with the digits that it was published with: `19.90`, and not `19.9`.
//!
//! MiniJinja compares and computes only with its own numbers, which have no room for a text. So a
//! template gets plain floats, and the text of each that it reads is remembered by its value until
//! the rendering ends. Wherever a float becomes text, it is looked up: in the formatter, and in the
//! filters that `rewrite.rs` puts into the template.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use minijinja::{
    Environment,
    value::{Value, ValueKind},
};

/// The names of the filters that only a rewritten template uses.
pub(super) const AS_PUBLISHED: &str = "_as_published";
pub(super) const EACH_AS_PUBLISHED: &str = "_each_as_published";
pub(super) const AS_COMPUTED: &str = "_as_computed";

thread_local! {
    /// The published text of each float that the current rendering has read, by the float's bits.
    /// If two texts have the same value, the one that was read last is kept, since that is the one
    /// being printed.
    static TEXTS: RefCell<HashMap<u64, Arc<str>>> = RefCell::default();
}

/// Runs one rendering, after which the texts that it read are forgotten.
pub(super) fn with_remembered_texts<T>(render: impl FnOnce() -> T) -> T {
    let result = render();
    TEXTS.take();
    result
}

/// Remembers the text of a float until the current rendering ends.
pub(super) fn remember(number: f64, text: Arc<str>) {
    TEXTS.with_borrow_mut(|texts| texts.insert(number.to_bits(), text));
}

/// The key of a float in `TEXTS`, or `None` for any other value.
fn float_bits(value: &Value) -> Option<u64> {
    if !value.is_number() || value.is_integer() {
        return None;
    }
    f64::try_from(value.clone()).ok().map(f64::to_bits)
}

/// Replaces a float that came from the event by its text. Any other value stays as it is.
fn as_published(value: &Value) -> Value {
    if let Some(bits) = float_bits(value)
        && let Some(text) = TEXTS.with_borrow(|texts| texts.get(&bits).cloned())
    {
        return Value::from(&*text);
    }
    value.clone()
}

/// Applies [`as_published`] to each element of a list. It does so lazily, so that the filter which
/// takes the list still pays fuel for each element.
fn each_as_published(list: &Value) -> Value {
    if !matches!(list.kind(), ValueKind::Seq | ValueKind::Iterable) {
        return list.clone();
    }
    let list = list.clone();
    Value::make_iterable(move || {
        list.try_iter()
            .into_iter()
            .flatten()
            .map(|element| as_published(&element))
    })
}

/// Forgets a float's text. This goes before a filter whose result is a new number even if its value
/// is the same, as that of `19.90 | round(1)` is.
fn as_computed(value: &Value) -> Value {
    if let Some(bits) = float_bits(value) {
        TEXTS.with_borrow_mut(|texts| texts.remove(&bits));
    }
    value.clone()
}

/// Adds this module's formatter and filters to `environment`.
pub(super) fn install(environment: &mut Environment<'static>) {
    environment.set_formatter(|output, state, value| {
        minijinja::escape_formatter(output, state, &as_published(value))
    });
    environment.add_filter(AS_PUBLISHED, as_published);
    environment.add_filter(EACH_AS_PUBLISHED, each_as_published);
    environment.add_filter(AS_COMPUTED, as_computed);
}
