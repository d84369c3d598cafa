//! The operator's Jinja templates over an event: summaries, and the texts of inbox items.

mod fields;
mod numbers;
mod rewrite;

use std::cell::OnceCell;

use fields::Field;
use minijinja::{
    Environment, ErrorKind, UndefinedBehavior, context,
    value::{Kwargs, Value},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::value::to_raw_value;
use tidings_engine::filter::EVENT_FIELDS;
use tidings_store::Event;

use crate::view::EventView;

const MAX_SOURCE: usize = 4096;
/// An instruction costs one, and so do 64 bytes of text. This is enough to shorten the longest text
/// that an event has.
const FUEL: u64 = 40_000;
/// A filter that [`rewrite`] adds is charged twice for a text that it only passes on, beside the
/// once for its real use.
const FUEL_WITH_NUMBER_FILTERS: u64 = 3 * FUEL;
/// Of a summary or a title, in characters.
const MAX_LINE: usize = 300;
const NAME: &str = "template";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'/');
const ALWAYS_WRONG: &[ErrorKind] = &[
    ErrorKind::UnknownFilter,
    ErrorKind::UnknownTest,
    ErrorKind::UnknownFunction,
    ErrorKind::TooManyArguments,
    ErrorKind::OutOfFuel,
];

#[derive(Debug)]
pub struct Template(Environment<'static>);

impl Template {
    /// An error goes on from the field's name.
    pub fn new(source: &str) -> Result<Self, String> {
        if source.trim().is_empty() || source.chars().count() > MAX_SOURCE || source.contains('\0')
        {
            return Err("must be 1 to 4096 characters, without U+0000".into());
        }
        let mut environment = Environment::new();
        numbers::install(&mut environment);
        environment.add_filter("truncate", truncate);
        // MiniJinja's own takes a missing field for an empty one.
        environment.add_filter("urlencode", |text: String| {
            utf8_percent_encode(&text, ESCAPED).to_string()
        });
        let explain = |error: minijinja::Error| format!("is not a usable Jinja template: {error}");
        // A syntax error is reported from the text as its author wrote it.
        environment
            .add_template_owned(NAME, source.to_owned())
            .map_err(explain)?;
        let rewritten = rewrite::with_number_filters(source).map_err(explain)?;
        environment.set_fuel(Some(if rewritten == source {
            FUEL
        } else {
            FUEL_WITH_NUMBER_FILTERS
        }));
        environment
            .add_template_owned(NAME, rewritten)
            .map_err(explain)?;

        // Some faults show only in use. With no event, and nothing amiss in that, it gets as far as
        // it can.
        environment.set_undefined_behavior(UndefinedBehavior::Chainable);
        let template = environment.get_template(NAME).map_err(explain)?;
        if let Some(error) = template
            .render(())
            .err()
            .filter(|error| ALWAYS_WRONG.contains(&error.kind()))
        {
            return Err(explain(error));
        }
        let is_known = |name: &String| {
            EVENT_FIELDS.contains(&name.as_str()) || environment.globals().any(|it| it.0 == name)
        };
        if let Some(name) = template
            .undeclared_variables(false)
            .into_iter()
            .filter(|name| !is_known(name))
            .min()
        {
            return Err(format!(
                "names `{name}`, which no event has; what was published as data is `data.{name}`"
            ));
        }
        environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        Ok(Self(environment))
    }

    /// At most `max` characters. `None` if it gives nothing, uses a field that the event lacks, or
    /// runs out of fuel.
    pub fn text(&self, scene: &Scene<'_>, max: usize) -> Option<String> {
        let template = self.0.get_template(NAME).ok()?;
        let fields = context! { summary => scene.summary.as_str(), ..scene.fields().clone() };
        let text = numbers::rendering(|| template.render(fields)).ok()?;
        let text = shorten(
            text.trim()
                .chars()
                .filter(|it| !it.is_control() || matches!(it, '\n' | '\t'))
                .collect(),
            max,
        );
        (!text.is_empty()).then_some(text)
    }

    pub fn line(&self, scene: &Scene<'_>) -> Option<String> {
        self.text(scene, 10 * MAX_LINE).map(|text| one_line(&text))
    }
}

fn truncate(
    text: String,
    length: Option<usize>,
    named: Kwargs,
) -> Result<String, minijinja::Error> {
    let length = length.or(named.get("length")?).unwrap_or(255);
    named.assert_all_used().map(|()| shorten(text, length))
}

fn shorten(mut text: String, max: usize) -> String {
    let mut ends = text.char_indices().skip(max.saturating_sub(1));
    if let (Some((end, _)), Some(_)) = (ends.next(), ends.next()) {
        text.replace_range(end.., "…");
    }
    text
}

fn one_line(text: &str) -> String {
    let words = text
        .split(|letter: char| letter.is_whitespace() || letter.is_control())
        .filter(|word| !word.is_empty());
    shorten(Vec::from_iter(words).join(" "), MAX_LINE)
}

/// An event for templates, which is taken apart when the first of them needs it.
pub struct Scene<'a> {
    event: &'a Event,
    pub summary: String,
    fields: OnceCell<Value>,
}

impl<'a> Scene<'a> {
    /// Its summary is from the template, or else plain.
    pub fn of(event: &'a Event, summary: Option<&Template>) -> Self {
        let mut scene = Self {
            event,
            summary: String::new(),
            fields: OnceCell::new(),
        };
        scene.summary = summary
            .and_then(|template| template.line(&scene))
            .unwrap_or_else(|| plain_summary(event));
        scene
    }

    fn fields(&self) -> &Value {
        self.fields.get_or_init(|| {
            let view = EventView::with_summary(self.event.clone(), String::new());
            Field::of(&to_raw_value(&view).expect("its keys are strings")).read()
        })
    }
}

/// "Invoice paid: inv-7, by Support."
fn plain_summary(event: &Event) -> String {
    let mut text = event.event_type.as_str().replace(['.', '_'], " ");
    text[..1].make_ascii_uppercase();
    let about = event.subject.as_ref().or(event
        .context
        .resource
        .as_ref()
        .map(|resource| &resource.name));
    let actor = event
        .context
        .actor
        .iter()
        .flat_map(|it| [&it.name, &it.email, &it.address])
        .flatten()
        .find(|it| !it.is_empty());
    text.extend(about.map(|about| format!(": {about}")));
    text.extend(actor.map(|actor| format!(", by {actor}")));
    one_line(&(text + "."))
}
