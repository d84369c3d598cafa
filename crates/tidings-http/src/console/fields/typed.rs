//! Reads numbers and lists as people type and paste them.
//!
//! An error is a phrase that continues from the field's label.

/// Besides white space, these stand between the items of a list. The last three are those of
/// Chinese and Japanese keyboards.
const SEPARATORS: [char; 5] = [',', ';', '，', '；', '、'];

/// The quotation marks that an item may have been pasted with.
const QUOTES: [(char, char); 5] = [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’')];

/// Reads a whole number, which may have its thousands grouped as in `1,000` or `1 000`.
pub fn whole_number(text: &str) -> Result<u32, &'static str> {
    let digits = if has_grouped_thousands(text) {
        text.replace(is_group_separator, "")
    } else {
        text.into()
    };
    if !is_digits(&digits) {
        return Err("must be a whole number");
    }
    digits.parse().map_err(|_| "is too large")
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_group_separator(letter: char) -> bool {
    letter == ',' || letter.is_whitespace()
}

fn has_grouped_thousands(text: &str) -> bool {
    let Some((first, rest)) = text.split_once(is_group_separator) else {
        return false;
    };
    let is_full_group = |group: &str| is_digits(group) && group.len() == 3;
    is_digits(first) && first.len() <= 3 && rest.split(is_group_separator).all(is_full_group)
}

/// Splits a list into its items. It may be written as a JSON array.
///
/// An item may have a separator inside it only if `is_known` recognizes it.
pub fn list(text: &str, is_known: impl Fn(&str) -> bool) -> Vec<&str> {
    let text = text.trim();
    let is_all_known = text.split_whitespace().all(&is_known);
    let text = match between(text, ('[', ']')) {
        Some(inner) if !is_all_known => inner,
        _ => text,
    };

    let mut items = Vec::new();
    for word in text.split_whitespace() {
        let bare = word.trim_matches(SEPARATORS);
        let readings = [word, bare, unquoted(bare)];
        match readings.into_iter().find(|reading| is_known(reading)) {
            Some(known) => items.push(known),
            None => items.extend(unquoted_parts(bare)),
        }
    }
    items.retain(|item| !item.is_empty());
    items
}

/// Splits a word at its separators. The quotation marks may be around each part, or around all.
fn unquoted_parts(word: &str) -> impl Iterator<Item = &str> {
    let is_quote = |letter: char| {
        QUOTES
            .iter()
            .any(|&(open, close)| letter == open || letter == close)
    };
    word.split(SEPARATORS)
        .map(move |part| part.trim_matches(is_quote))
}

fn unquoted(word: &str) -> &str {
    let inner = QUOTES.into_iter().find_map(|marks| between(word, marks));
    inner.unwrap_or(word)
}

fn between(text: &str, (open, close): (char, char)) -> Option<&str> {
    text.strip_prefix(open)?.strip_suffix(close)
}

/// Finds an item of a list that may as well be one number with its thousands grouped, by commas or
/// by spaces. A JSON array has none.
fn find_grouped_number(text: &str) -> Option<&str> {
    if between(text, ('[', ']')).is_some() {
        return None;
    }
    let is_separator = |letter: char| SEPARATORS.contains(&letter);
    let with_commas = text
        .split(|letter: char| letter.is_whitespace() || (is_separator(letter) && letter != ','))
        .map(|item| item.trim_matches(','));
    let with_spaces = text
        .split(|letter: char| is_separator(letter) || letter.is_control())
        .map(str::trim);
    with_commas
        .chain(with_spaces)
        .map(unquoted)
        .find(|item| has_grouped_thousands(item))
}

/// Reads a list of whole numbers. A comma or a space that may as well group thousands is rejected,
/// since either guess could be wrong without anyone noticing.
pub fn whole_numbers(text: &str) -> Result<Vec<u32>, String> {
    if let Some(item) = find_grouped_number(text) {
        let digits = item.replace(is_group_separator, "");
        return Err(format!(
            "cannot have `{item}`, which may be one number or several. Write {digits} for one, or \
             put a comma and a space between several"
        ));
    }

    let mut numbers = Vec::new();
    for item in list(text, |_| false) {
        if is_digits(item) && item.len() > 1 && item.starts_with('0') {
            return Err(format!(
                "cannot have `{item}`. Write each number with nothing between its digits"
            ));
        }
        let number = whole_number(item)
            .map_err(|problem| format!("cannot have `{item}`, which {problem}"))?;
        numbers.push(number);
    }
    Ok(numbers)
}
