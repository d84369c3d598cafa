//! JSON pointers (RFC 6901), within the limits that Tidings sets for them.

const MAX_POINTER_CHARACTERS: usize = 255;
/// A pointer's depth is limited because each step parses what lies below it once more.
const MAX_STEPS: usize = 12;

/// Checks a pointer's form and size. The error for a text that is no pointer at all quotes
/// `example`.
pub fn check_pointer(pointer: &str, example: &str) -> Result<(), String> {
    let Some(path) = pointer.strip_prefix('/') else {
        return Err(format!("must be a JSON pointer, such as {example}"));
    };

    let steps = pointer.matches('/').count();
    if pointer.chars().count() > MAX_POINTER_CHARACTERS || steps > MAX_STEPS {
        return Err("must be at most 255 characters, and 12 levels deep".into());
    }

    let mut after_each_tilde = path.split('~').skip(1);
    if !after_each_tilde.all(|rest| rest.starts_with(['0', '1'])) {
        return Err("must write ~ as ~0, and a / in a key as ~1".into());
    }
    Ok(())
}

/// Returns the keys and indexes that a JSON pointer leads through.
pub fn pointer_steps(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(unescape_step).collect()
}

pub(super) fn unescape_step(step: &str) -> String {
    step.replace("~1", "/").replace("~0", "~")
}
