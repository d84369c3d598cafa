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
    /// By the float's bits. Of two texts for one value, the one that was read last is kept, as the
    /// one being printed.
    static TEXTS: RefCell<HashMap<u64, Arc<str>>> = RefCell::default();
}

/// Runs one rendering, after which the texts that it read are forgotten.
pub(super) fn rendering<T>(render: impl FnOnce() -> T) -> T {
    let result = render();
    TEXTS.take();
    result
}

pub(super) fn remember(number: f64, text: Arc<str>) {
    TEXTS.with_borrow_mut(|texts| texts.insert(number.to_bits(), text));
}

fn float_bits(value: &Value) -> Option<u64> {
    if !value.is_number() || value.is_integer() {
        return None;
    }
    f64::try_from(value.clone()).ok().map(f64::to_bits)
}

/// The text of a float that came from the event. Any other value stays as it is.
pub(super) fn as_published(value: &Value) -> Value {
    let text =
        float_bits(value).and_then(|bits| TEXTS.with_borrow(|texts| texts.get(&bits).cloned()));
    text.map_or_else(|| value.clone(), |text| Value::from(&*text))
}

/// Lazily, so that the filter which takes the list still pays for each of its elements.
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

/// Comes before a filter whose result is a new number even if its value is the same, as that of
/// `19.90 | round(1)` is.
fn as_computed(value: &Value) -> Value {
    if let Some(bits) = float_bits(value) {
        TEXTS.with_borrow_mut(|texts| texts.remove(&bits));
    }
    value.clone()
}

pub(super) fn install(environment: &mut Environment<'static>) {
    environment.set_formatter(|output, state, value| {
        minijinja::escape_formatter(output, state, &as_published(value))
    });
    environment.add_filter(AS_PUBLISHED, as_published);
    environment.add_filter(EACH_AS_PUBLISHED, each_as_published);
    environment.add_filter(AS_COMPUTED, as_computed);
}
