//! Splits Rust source into words and punctuation, and drops its comments and literals.

/// Returns the tokens of `source`. Each is a word, `::`, or one other character.
pub fn tokenize(source: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut rest = source.trim_start();
    while let Some(first) = rest.chars().next() {
        if let Some(after) = skip_comment(rest).or_else(|| skip_literal(rest)) {
            rest = after.trim_start();
            continue;
        }

        let length = if is_word(rest) {
            rest.len() - rest.trim_start_matches(is_word_character).len()
        } else if rest.starts_with("::") {
            2
        } else {
            first.len_utf8()
        };
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    tokens
}

pub fn is_word(token: &str) -> bool {
    token.starts_with(is_word_character)
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// If `text` begins with a comment, returns what follows it.
fn skip_comment(text: &str) -> Option<&str> {
    if text.starts_with("//") {
        return Some(text.split_once('\n').map_or("", |(_, after)| after));
    }

    // Block comments can be nested.
    let mut rest = text.strip_prefix("/*")?;
    while !rest.starts_with("*/") {
        rest = if rest.starts_with("/*") {
            skip_comment(rest)?
        } else {
            skip_character(rest)?
        };
    }
    rest.strip_prefix("*/")
}

/// If `text` begins with a string or a character literal, returns what follows it.
fn skip_literal(text: &str) -> Option<&str> {
    let text = text.strip_prefix(['b', 'c']).unwrap_or(text);

    if let Some(raw) = text.strip_prefix('r') {
        let quoted = raw.trim_start_matches('#');
        let content = quoted.strip_prefix('"')?;
        let hashes = &raw[..raw.len() - quoted.len()];
        let (_, after) = content.split_once(&format!("\"{hashes}"))?;
        return Some(after);
    }

    if let Some(escape) = text.strip_prefix("'\\") {
        let (_, after) = skip_character(escape)?.split_once('\'')?;
        return Some(after);
    }
    if let Some(content) = text.strip_prefix('\'') {
        // Without a closing quote after one character, this is a lifetime.
        return skip_character(content)?.strip_prefix('\'');
    }

    let mut rest = text.strip_prefix('"')?;
    while !rest.starts_with('"') {
        let unescaped = rest.strip_prefix('\\').unwrap_or(rest);
        rest = skip_character(unescaped)?;
    }
    rest.strip_prefix('"')
}

fn skip_character(text: &str) -> Option<&str> {
    text.strip_prefix(|_| true)
}

#[test]
fn comments_and_literals_are_dropped() {
    let source = r###"
        a::b // c "
        /* d /* e */ f */ "g \" // h" br#"i " j"# '"' '\'' b'{' &'static r
    "###;
    assert_eq!(tokenize(source), ["a", "::", "b", "&", "'", "static", "r"]);
}
