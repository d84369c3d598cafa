//! Guessing which name a caller meant, for the message that refuses the one that they wrote.

/// The name that `typed` is a slip of, if any: one that differs in letter case, or by a letter in
/// every three.
pub fn nearest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let length = typed.chars().count();
    let max_distance = length / 3;
    let candidates = names
        .into_iter()
        .filter(|name| name.chars().count().abs_diff(length) <= max_distance);
    let distances =
        candidates.map(|name| (strsim::osa_distance(&typed, &name.to_lowercase()), name));
    let (distance, name) = distances.min()?;
    (distance <= max_distance).then_some(name)
}

/// The JSON pointer that leads through these keys.
pub fn pointer(steps: &[impl AsRef<str>]) -> String {
    steps
        .iter()
        .map(|step| format!("/{}", step.as_ref().replace('~', "~0").replace('/', "~1")))
        .collect()
}

/// Whether a pointer's step was meant as a wildcard, which pointers do not have.
pub fn is_wildcard(step: &str) -> bool {
    step == "*" || step == "**"
}
