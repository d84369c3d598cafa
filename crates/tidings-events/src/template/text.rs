//! Fitting rendered text into a length or onto one line.

/// Limits a summary or a title.
pub(super) const MAX_LINE_CHARACTERS: usize = 300;

/// Cuts a text that is longer than `max_characters` to that length, with `…` as its last character.
pub(super) fn shorten(mut text: String, max_characters: usize) -> String {
    let mut tail = text.char_indices().skip(max_characters.saturating_sub(1));
    let last_allowed = tail.next();
    let is_too_long = tail.next().is_some();

    if is_too_long && let Some((offset, _)) = last_allowed {
        text.replace_range(offset.., "…");
    }
    text
}

/// Joins the words of `text` with single spaces, and shortens the result to the length of a line.
pub(super) fn one_line(text: &str) -> String {
    let words: Vec<_> = text
        .split(|character: char| character.is_whitespace() || character.is_control())
        .filter(|word| !word.is_empty())
        .collect();
    shorten(words.join(" "), MAX_LINE_CHARACTERS)
}
