//! The server's JSON, laid out for people. It is read member by member, so that a number keeps its
//! digits.

use std::io::Write;

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::value::RawValue;
use tabwriter::TabWriter;

use super::{Output, json_line, plain, print};

/// Its heading, and the path of its field, such as `health.waiting`.
pub type Column = (&'static str, &'static str);

/// Printed page by page, so that a list of any length fits in memory.
pub struct Table<'a> {
    output: Output,
    columns: &'a [Column],
    pub is_empty: bool,
}

impl<'a> Table<'a> {
    pub fn new(output: Output, columns: &'a [Column]) -> Self {
        Self {
            output,
            columns,
            is_empty: true,
        }
    }

    pub fn add(&mut self, items: &[Box<RawValue>]) -> Result<()> {
        let is_first = !items.is_empty() && std::mem::take(&mut self.is_empty);
        if self.output.json {
            return items.iter().try_for_each(|item| self.output.object(item));
        }
        let headings = is_first.then(|| {
            self.columns
                .iter()
                .map(|(heading, _)| heading.to_string())
                .collect()
        });
        let rows = items.iter().map(|item| {
            self.columns
                .iter()
                .map(|(_, path)| cell(item, path))
                .collect()
        });
        print(align(headings.into_iter().chain(rows))?)
    }
}

fn align(rows: impl IntoIterator<Item = Vec<String>>) -> Result<Vec<u8>> {
    let mut writer = TabWriter::new(Vec::new());
    rows.into_iter()
        .try_for_each(|row| writeln!(writer, "{}", row.join("\t")))?;
    Ok(writer.into_inner()?)
}

fn members(json: &RawValue) -> Option<IndexMap<String, &RawValue>> {
    serde_json::from_str(json.get()).ok()
}

/// The field at a path, safe to print.
pub fn cell(item: &RawValue, path: &str) -> String {
    text(
        path.split('.')
            .try_fold(item, |json, name| members(json)?.get(name).copied())
            .unwrap_or(RawValue::NULL),
    )
}

fn text(json: &RawValue) -> String {
    if let Ok(text) = serde_json::from_str::<Option<String>>(json.get()) {
        text.map_or("-".into(), |text| plain(&text))
    } else if let Ok(words) = serde_json::from_str::<Vec<String>>(json.get()) {
        plain(&words.join(","))
    } else {
        json_line(json.get())
    }
}

/// Without those that are null.
pub(super) fn fields(object: &RawValue) -> Result<Vec<u8>> {
    let mut rows = Vec::new();
    flatten("", object, &mut rows);
    align(rows)
}

fn flatten(prefix: &str, object: &RawValue, rows: &mut Vec<Vec<String>>) {
    for (name, json) in members(object).unwrap_or_default() {
        match &*name {
            _ if json.get() == "null" => {}
            "health" if prefix.is_empty() => flatten("health.", json, rows),
            "attempts" if prefix.is_empty() => {
                for (number, attempt) in
                    (1..).zip(serde_json::from_str::<Vec<_>>(json.get()).unwrap_or_default())
                {
                    flatten(&format!("attempt {number}: "), attempt, rows);
                }
            }
            _ => rows.push(vec![plain(&format!("{prefix}{name}")), text(json)]),
        }
    }
}
