//! Estimating how much work a regular expression can be for each byte of text.
//!
//! The engine never backtracks, but at worst it follows every position in the pattern at once. A
//! pattern's *width* is how many positions that can be.

use regex_syntax::ast::{AssertionKind, Ast, RepetitionKind, RepetitionRange, parse::Parser};

const MAX_WIDTH: u64 = 10_000;

/// The pattern's width, or an error if it is too wide.
pub fn width(pattern: &str) -> Result<u64, String> {
    // Whether a pattern is valid is for the validator to say, so one that cannot be parsed here
    // counts as the widest that is allowed.
    let Ok(ast) = Parser::new().parse(pattern) else {
        return Ok(MAX_WIDTH);
    };

    let width = width_of(&ast);
    if width > MAX_WIDTH {
        return Err(format!(
            "has a pattern that repeats too much; use maxLength instead: {pattern}"
        ));
    }
    Ok(width)
}

/// The width is the pattern's expanded length, with one exception. After `^`, and for as long as
/// each part has a fixed length, a repeated character can begin at only one offset in the text, and
/// so counts once.
fn width_of(ast: &Ast) -> u64 {
    let Ast::Concat(concat) = ast else {
        return expanded_length(ast);
    };

    let mut is_at_fixed_offset = matches!(
        concat.asts.first(),
        Some(Ast::Assertion(first)) if first.kind == AssertionKind::StartLine
    );
    let mut width = 0u64;
    for part in &concat.asts {
        if let Ast::Repetition(repetition) = part
            && is_at_fixed_offset
            && is_atom(&repetition.ast)
        {
            width = width.saturating_add(1);
            is_at_fixed_offset = matches!(
                repetition.op.kind,
                RepetitionKind::Range(RepetitionRange::Exactly(_))
            );
        } else {
            width = width.saturating_add(expanded_length(part));
            is_at_fixed_offset &= is_atom(part);
        }
    }
    width
}

/// Whether `ast` has no parts of its own, like a literal, a class or an assertion.
fn is_atom(ast: &Ast) -> bool {
    !matches!(
        ast,
        Ast::Repetition(_) | Ast::Group(_) | Ast::Alternation(_) | Ast::Concat(_)
    )
}

/// How many atoms the pattern has once its counted repetitions are written out.
fn expanded_length(ast: &Ast) -> u64 {
    use RepetitionRange::{AtLeast, Bounded, Exactly};

    match ast {
        Ast::Repetition(repetition) => {
            let copies = match repetition.op.kind {
                RepetitionKind::Range(Exactly(times) | AtLeast(times) | Bounded(_, times)) => {
                    times.max(1)
                }
                _ => 1,
            };
            expanded_length(&repetition.ast).saturating_mul(copies.into())
        }
        Ast::Group(group) => expanded_length(&group.ast),
        Ast::Alternation(alternation) => total_expanded_length(&alternation.asts),
        Ast::Concat(concat) => total_expanded_length(&concat.asts),
        _ => 1,
    }
}

fn total_expanded_length(parts: &[Ast]) -> u64 {
    parts
        .iter()
        .map(expanded_length)
        .fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_repetition_that_can_begin_at_many_places_is_wide() {
        for (pattern, width) in [
            ("^.{1,255}$", 3),
            (r"^\d{8}-\d{4}$", 5),
            ("^a*b{100}", 102),
            ("b{100}", 100),
            ("^(ab){9}", 19),
        ] {
            assert_eq!(super::width(pattern), Ok(width), "{pattern}");
        }
    }
}
