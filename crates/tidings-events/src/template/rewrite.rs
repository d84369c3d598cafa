//! Puts the filters of `numbers.rs` into a template, at the places where MiniJinja makes text of a
//! number without asking the formatter: the operands of `~`, and the input of a filter that works
//! on text.

use minijinja::{
    Error,
    machinery::{Token, tokenize},
    syntax::SyntaxConfig,
};

use super::numbers::{AS_COMPUTED, AS_PUBLISHED, EACH_AS_PUBLISHED};

/// An expression that could stand beside a `~`, as far as it has been read.
#[derive(Default)]
struct Operand {
    /// Whether any of its tokens has been read.
    has_begun: bool,
    follows_tilde: bool,
    /// Whether it has an operator that binds more tightly than `~`, so a filter at its end would
    /// apply to only a part of it.
    is_computed: bool,
}

impl Operand {
    /// Whether the operand, which has just ended, is made into text and can take a filter.
    fn needs_filter(&self, precedes_tilde: bool) -> bool {
        self.has_begun && !self.is_computed && (self.follows_tilde || precedes_tilde)
    }
}

/// Text to insert into the template's source.
struct Insertion {
    offset: usize,
    text: String,
}

/// The number filter to put before the filter called `name`, if that needs one.
fn filter_before(name: &str) -> Option<&'static str> {
    match name {
        "string" | "replace" | "trim" | "upper" | "lower" | "title" | "capitalize" | "indent"
        | "truncate" | "urlencode" | "escape" | "e" | "safe" => Some(AS_PUBLISHED),
        "join" => Some(EACH_AS_PUBLISHED),
        "round" | "float" => Some(AS_COMPUTED),
        _ => None,
    }
}

/// Whether the token binds no more tightly than `~`.
fn ends_operand(token: &Token<'_>) -> bool {
    use Token::*;
    match token {
        Ident(word) => ["if", "elif", "else", "and", "or", "not", "in", "recursive"].contains(word),
        Tilde | Plus | Minus | Eq | Ne | Gt | Gte | Lt | Lte | Assign | Comma | Colon => true,
        ParenClose | BracketClose | BraceClose => true,
        VariableStart | VariableEnd | BlockStart | BlockEnd | TemplateData(_) => true,
        _ => false,
    }
}

/// Returns `source`, which must be a valid template, with the number filters put in.
pub(super) fn with_number_filters(source: &str) -> Result<String, Error> {
    let insertions = find_insertions(source)?;

    // Inserting from the end keeps the earlier offsets valid.
    let mut rewritten = source.to_owned();
    for insertion in insertions.iter().rev() {
        rewritten.insert_str(insertion.offset, &insertion.text);
    }
    Ok(rewritten)
}

/// Finds where the filters go, in order of offset.
fn find_insertions(source: &str) -> Result<Vec<Insertion>, Error> {
    let mut insertions = Vec::new();
    let mut operand = Operand::default();
    // For each bracket that is open, this holds the operand that the bracket is a part of.
    let mut enclosing = Vec::new();
    let mut previous = None;
    let mut previous_end = 0;

    for token in tokenize(source, false, SyntaxConfig::default()) {
        let (token, span) = token?;
        if let (Some(Token::Pipe), Token::Ident(name)) = (&previous, &token)
            && let Some(filter) = filter_before(name)
        {
            insertions.push(Insertion {
                offset: previous_end,
                text: format!("{filter}|"),
            });
        }

        let is_attribute = matches!(previous, Some(Token::Dot));
        let is_negation = matches!(token, Token::Minus) && !operand.has_begun;
        let is_tilde = matches!(token, Token::Tilde);
        if ends_operand(&token) && !is_attribute && !is_negation {
            if operand.needs_filter(is_tilde) {
                insertions.push(Insertion {
                    offset: previous_end,
                    text: format!("|{AS_PUBLISHED} "),
                });
            }
            operand = match token {
                Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                    enclosing.pop().unwrap_or_default()
                }
                _ => Operand {
                    follows_tilde: is_tilde,
                    ..Operand::default()
                },
            };
        } else {
            operand.has_begun = true;
            match token {
                Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => {
                    enclosing.push(std::mem::take(&mut operand));
                }
                Token::Minus
                | Token::Mul
                | Token::Div
                | Token::FloorDiv
                | Token::Mod
                | Token::Pow => {
                    operand.is_computed = true;
                }
                Token::Ident("is") if !is_attribute => operand.is_computed = true,
                _ => {}
            }
        }

        previous = Some(token);
        previous_end = span.end_offset as usize;
    }
    Ok(insertions)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_go_only_where_a_whole_value_becomes_text() {
        for (source, expected) in [
            (
                "ż ~ a | trim {{ 'a ~ b' }}{# a ~ b #}",
                "ż ~ a | trim {{ 'a ~ b' }}{# a ~ b #}",
            ),
            ("ż{{- 'ż' ~ a.in[0] -}}", "ż{{- 'ż'|P  ~ a.in[0]|P  -}}"),
            (
                "{{ a * b ~ -c ~ (d + e) ~ f is odd }}",
                "{{ a * b ~ -c ~ (d + e)|P  ~ f is odd }}",
            ),
            (
                "{{ f(a ~ b, c) if d else e | trim }}",
                "{{ f(a|P  ~ b|P , c) if d else e |P| trim }}",
            ),
            ("{% set a = b ~ c %}", "{% set a = b|P  ~ c|P  %}"),
        ] {
            let rewritten = with_number_filters(source).unwrap();
            assert_eq!(rewritten.replace(AS_PUBLISHED, "P"), expected);
        }
    }
}
