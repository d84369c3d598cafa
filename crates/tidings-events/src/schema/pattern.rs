//! How much work a regular expression can be for each byte. The engine never backtracks, but at
//! worst it follows every place in the pattern at once.

use regex_syntax::ast::{
    Assertion, AssertionKind, Ast, RepetitionKind, RepetitionRange, parse::Parser,
};

const MAX_WIDTH: u64 = 10_000;

/// How many places can be followed at once.
pub fn width(pattern: &str) -> Result<u64, String> {
    // Whether it is valid is for the validator to say.
    match Parser::new()
        .parse(pattern)
        .map_or(MAX_WIDTH, |ast| width_of(&ast))
    {
        width if width <= MAX_WIDTH => Ok(width),
        _ => Err(format!(
            "has a pattern that repeats too much; use maxLength instead: {pattern}"
        )),
    }
}

/// After `^`, and for as long as each part has a fixed length, a repeated character is followed at
/// one place only.
fn width_of(ast: &Ast) -> u64 {
    let Ast::Concat(concat) = ast else {
        return length(ast);
    };
    let is_start = |assertion: &Assertion| assertion.kind == AssertionKind::StartLine;
    let mut is_fixed =
        matches!(concat.asts.first(), Some(Ast::Assertion(first)) if is_start(first));
    let part = |part: &Ast| match part {
        Ast::Repetition(repetition) if is_fixed && is_single(&repetition.ast) => {
            is_fixed = matches!(
                repetition.op.kind,
                RepetitionKind::Range(RepetitionRange::Exactly(_))
            );
            1
        }
        _ => {
            is_fixed &= is_single(part);
            length(part)
        }
    };
    concat.asts.iter().map(part).fold(0, u64::saturating_add)
}

fn is_single(ast: &Ast) -> bool {
    !matches!(
        ast,
        Ast::Repetition(_) | Ast::Group(_) | Ast::Alternation(_) | Ast::Concat(_)
    )
}

/// With its repetitions written out.
fn length(ast: &Ast) -> u64 {
    use RepetitionRange::*;
    match ast {
        Ast::Repetition(repetition) => match repetition.op.kind {
            RepetitionKind::Range(Exactly(times) | AtLeast(times) | Bounded(_, times)) => {
                length(&repetition.ast).saturating_mul(times.max(1).into())
            }
            _ => length(&repetition.ast),
        },
        Ast::Group(group) => length(&group.ast),
        Ast::Alternation(choices) => choices.asts.iter().map(length).fold(0, u64::saturating_add),
        Ast::Concat(parts) => parts.asts.iter().map(length).fold(0, u64::saturating_add),
        _ => 1,
    }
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
