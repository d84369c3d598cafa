//! The operator's Jinja templates over an event: summaries, and the texts of inbox items.
//!
//! A template is checked when it is set, as far as that is possible without an event. Each
//! rendering has limited *fuel*, which is MiniJinja's measure of work, so no template can run for
//! long. A rendering that fails gives no text, and the caller falls back to a default.

mod fields;
mod numbers;
mod rewrite;
mod text;

use std::cell::OnceCell;

use minijinja::{
    Environment, ErrorKind, UndefinedBehavior, context,
    value::{Kwargs, Value},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tidings_engine::filter::EVENT_FIELDS;
use tidings_store::Event;

use self::text::{MAX_LINE_CHARACTERS, one_line, shorten};

const MAX_SOURCE_CHARACTERS: usize = 4096;
/// The fuel for one rendering. An instruction costs one unit, and so do 64 bytes of text. This is
/// enough to shorten the longest text that an event can have.
const FUEL: u64 = 40_000;
/// The fuel for a template that [`rewrite`] has added filters to. Such a filter is charged twice
/// for a text that it only passes on, on top of the one charge for the text's real use.
const FUEL_WITH_NUMBER_FILTERS: u64 = 3 * FUEL;
/// Limits the text from which a line is made, before its white space is collapsed.
const MAX_RAW_LINE_CHARACTERS: usize = 10 * MAX_LINE_CHARACTERS;
const DEFAULT_TRUNCATE_LENGTH: usize = 255;
/// The name of the only template in each environment. It appears in error messages.
const TEMPLATE_NAME: &str = "template";
/// The bytes that the `urlencode` filter escapes.
const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'/');
/// The errors that are the template's fault, whatever event it is rendered with.
const TEMPLATE_FAULTS: &[ErrorKind] = &[
    ErrorKind::UnknownFilter,
    ErrorKind::UnknownTest,
    ErrorKind::UnknownFunction,
    ErrorKind::TooManyArguments,
    ErrorKind::OutOfFuel,
];

/// A template that has been compiled and checked.
#[derive(Debug)]
pub struct Template(Environment<'static>);

impl Template {
    /// Compiles and checks `source`. An error is a phrase that continues from the field's name.
    pub fn new(source: &str) -> Result<Self, String> {
        let is_too_long = source.chars().count() > MAX_SOURCE_CHARACTERS;
        if source.trim().is_empty() || is_too_long || source.contains('\0') {
            return Err("must be 1 to 4096 characters, without U+0000".into());
        }

        let mut environment = compile(source).map_err(explain)?;

        // The trial has no event, so it tolerates missing fields in order to get as far as it can.
        environment.set_undefined_behavior(UndefinedBehavior::Chainable);
        check_trial_rendering(&environment)?;
        check_variable_names(&environment)?;

        environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        Ok(Self(environment))
    }

    /// Returns the top-level fields of an event that the template reads.
    pub(crate) fn fields_read(&self) -> Vec<String> {
        let template = self.0.get_template(TEMPLATE_NAME).into_iter();
        template
            .flat_map(|template| template.undeclared_variables(false))
            .collect()
    }

    /// Renders a text of at most `max_characters`. Returns `None` if the template gives nothing,
    /// uses a field that the event lacks, or runs out of fuel.
    pub(crate) fn render_text(
        &self,
        context: &TemplateContext<'_>,
        max_characters: usize,
    ) -> Option<String> {
        let template = self.0.get_template(TEMPLATE_NAME).ok()?;
        let variables =
            context! { summary => context.summary.as_str(), ..context.fields().clone() };
        let rendered = numbers::with_remembered_texts(|| template.render(variables)).ok()?;

        let printable = rendered
            .trim()
            .chars()
            .filter(|character| !character.is_control() || matches!(character, '\n' | '\t'))
            .collect();
        let text = shorten(printable, max_characters);
        (!text.is_empty()).then_some(text)
    }

    /// Renders a single line, such as a summary or a title. Returns `None` when
    /// [`Self::render_text`] does.
    pub(crate) fn render_line(&self, context: &TemplateContext<'_>) -> Option<String> {
        let text = self.render_text(context, MAX_RAW_LINE_CHARACTERS)?;
        Some(one_line(&text))
    }
}

/// Makes an environment that has Tidings' filters and `source` as its only template.
fn compile(source: &str) -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    numbers::install(&mut environment);
    environment.add_filter("truncate", truncate);
    environment.add_filter("urlencode", urlencode);

    // The source is first compiled as its author wrote it, so that a syntax error refers to that
    // text.
    environment.add_template_owned(TEMPLATE_NAME, source.to_owned())?;

    let rewritten = rewrite::with_number_filters(source)?;
    let fuel = if rewritten == source {
        FUEL
    } else {
        FUEL_WITH_NUMBER_FILTERS
    };
    environment.set_fuel(Some(fuel));
    environment.add_template_owned(TEMPLATE_NAME, rewritten)?;
    Ok(environment)
}

/// Renders the template without an event, since some faults show only in use.
fn check_trial_rendering(environment: &Environment<'_>) -> Result<(), String> {
    let template = environment.get_template(TEMPLATE_NAME).map_err(explain)?;
    match template.render(()) {
        Err(error) if TEMPLATE_FAULTS.contains(&error.kind()) => Err(explain(error)),
        _ => Ok(()),
    }
}

/// Checks that each variable which the template reads is a field of an event or a built-in.
fn check_variable_names(environment: &Environment<'_>) -> Result<(), String> {
    let template = environment.get_template(TEMPLATE_NAME).map_err(explain)?;
    let is_known = |name: &str| {
        EVENT_FIELDS.contains(&name) || environment.globals().any(|(global, _)| global == name)
    };

    let variables = template.undeclared_variables(false);
    let first_unknown = variables.iter().filter(|name| !is_known(name)).min();
    match first_unknown {
        Some(name) => Err(format!(
            "names `{name}`, which no event has; what was published as data is `data.{name}`"
        )),
        None => Ok(()),
    }
}

fn explain(error: minijinja::Error) -> String {
    format!("is not a usable Jinja template: {error}")
}

/// The `truncate` filter, whose length may be given by position or by name.
fn truncate(
    text: String,
    length: Option<usize>,
    kwargs: Kwargs,
) -> Result<String, minijinja::Error> {
    let named_length = kwargs.get("length")?;
    kwargs.assert_all_used()?;

    let length = length.or(named_length).unwrap_or(DEFAULT_TRUNCATE_LENGTH);
    Ok(shorten(text, length))
}

/// The `urlencode` filter. It replaces MiniJinja's own, which takes a missing field for an empty
/// one.
fn urlencode(text: String) -> String {
    utf8_percent_encode(&text, URL_ESCAPED).to_string()
}

/// An event as templates see it. Its fields are prepared when the first template needs them.
pub(crate) struct TemplateContext<'a> {
    event: &'a Event,
    pub summary: String,
    fields: OnceCell<Value>,
}

impl<'a> TemplateContext<'a> {
    /// Renders the event's summary with `summary_template`. If there is no template, or it gives
    /// nothing, the event gets a default summary.
    pub fn new(event: &'a Event, summary_template: Option<&Template>) -> Self {
        let mut context = Self {
            event,
            summary: String::new(),
            fields: OnceCell::new(),
        };
        context.summary = summary_template
            .and_then(|template| template.render_line(&context))
            .unwrap_or_else(|| default_summary(event));
        context
    }

    fn fields(&self) -> &Value {
        self.fields.get_or_init(|| fields::of_event(self.event))
    }
}

/// A summary made of the event's type, subject and actor, such as "Invoice paid: inv-7, by
/// Support."
fn default_summary(event: &Event) -> String {
    let mut summary = event.event_type.as_str().replace(['.', '_'], " ");
    summary[..1].make_ascii_uppercase();

    let resource_name = event
        .context
        .resource
        .as_ref()
        .map(|resource| &resource.name);
    if let Some(topic) = event.subject.as_ref().or(resource_name) {
        summary.push_str(": ");
        summary.push_str(topic);
    }

    if let Some(actor) = &event.context.actor {
        let labels = [&actor.name, &actor.email, &actor.address];
        if let Some(label) = labels.into_iter().flatten().find(|label| !label.is_empty()) {
            summary.push_str(", by ");
            summary.push_str(label);
        }
    }

    summary.push('.');
    one_line(&summary)
}
