//! Follows a crate's `mod` declarations from lib.rs, and lists the paths that its code mentions.
//! Modules under `#[cfg(test)]` are left out.

use std::collections::BTreeMap;

use crate::tokens::{is_word, tokenize};

/// A path from the crate's root: `crate::sql::Tx` is `["sql", "Tx"]`. A glob ends with `*`.
pub type ItemPath<'a> = Vec<&'a str>;

/// One path in the code, such as one leaf of a `use` tree.
pub struct Mention<'a> {
    pub file: &'a str,
    /// The module whose code has the path.
    pub module: ItemPath<'a>,
    /// What the path names. A path into another crate looks like one into a child of `module`.
    pub target: ItemPath<'a>,
    /// The name that the path binds, if it is in a `use`.
    pub binding: Option<&'a str>,
    /// Whether the path is in a `pub use`, with or without a restriction such as `(crate)`.
    pub is_reexport: bool,
}

#[derive(Default)]
pub struct Scan<'a> {
    pub modules: Vec<ItemPath<'a>>,
    /// The items that are declared `pub`, with or without a restriction.
    pub public_items: Vec<ItemPath<'a>>,
    pub mentions: Vec<Mention<'a>>,
}

/// Scans a crate, given the text of each file by its path below `src/`.
pub fn scan(files: &BTreeMap<String, String>) -> Scan<'_> {
    let mut scanner = Scanner {
        files,
        found: Scan::default(),
    };
    scanner.scan_file(&[]);
    scanner.found
}

struct Scanner<'a> {
    files: &'a BTreeMap<String, String>,
    found: Scan<'a>,
}

impl<'a> Scanner<'a> {
    fn scan_file(&mut self, module: &[&'a str]) {
        let stem = if module.is_empty() {
            "lib".into()
        } else {
            module.join("/")
        };
        let (file, text) = [format!("{stem}.rs"), format!("{stem}/mod.rs")]
            .iter()
            .find_map(|file| self.files.get_key_value(file))
            .unwrap_or_else(|| panic!("a module must be in src/{stem}.rs or src/{stem}/mod.rs"));
        self.scan_module(file, module, &tokenize(text));
    }

    fn scan_module(&mut self, file: &'a str, module: &[&'a str], mut rest: &[&'a str]) {
        // These two say what has preceded the current token in its item.
        let mut is_test_only = false;
        let mut is_public = false;

        while !rest.is_empty() {
            match *rest {
                ["#", "[", "cfg", "(", "test", ")", "]", ..] => is_test_only = true,
                ["pub", ..] => is_public = true,
                [";" | "{" | "}" | ",", ..] => {
                    is_test_only = false;
                    is_public = false;
                }
                ["mod", _, "{", ..] if is_test_only => {
                    rest = &rest[closing_brace(rest)..];
                    continue;
                }
                ["mod", name, opening @ (";" | "{"), ..] if !is_test_only => {
                    let child = [module, &[name]].concat();
                    self.found.modules.push(child.clone());
                    if is_public {
                        self.found.public_items.push(child.clone());
                    }

                    if opening == ";" {
                        self.scan_file(&child);
                    } else {
                        let end = closing_brace(rest);
                        self.scan_module(file, &child, &rest[3..end]);
                        rest = &rest[end..];
                        continue;
                    }
                }
                [
                    "struct" | "enum" | "trait" | "type" | "fn" | "const" | "static",
                    name,
                    ..,
                ] if is_public => {
                    self.found.public_items.push([module, &[name]].concat());
                }
                ["use", first, ..] | [first, "::", ..] if is_word(first) => {
                    let is_use = rest[0] == "use";
                    if is_use {
                        rest = &rest[1..];
                    }
                    for (target, name) in read_tree(&mut rest, module.to_vec()) {
                        self.found.mentions.push(Mention {
                            file,
                            module: module.to_vec(),
                            target,
                            binding: is_use.then_some(name),
                            is_reexport: is_use && is_public,
                        });
                    }
                    continue;
                }
                _ => {}
            }
            rest = &rest[1..];
        }
    }
}

/// Consumes a path or a `use` tree that continues from `path`. Returns each of its leaves, with the
/// name that a `use` would bind to it.
fn read_tree<'a>(rest: &mut &[&'a str], mut path: ItemPath<'a>) -> Vec<(ItemPath<'a>, &'a str)> {
    while let Some(&token) = rest.split_off_first() {
        match token {
            "{" => return read_group(rest, &path),
            "crate" => path.clear(),
            "super" => {
                path.pop();
            }
            "self" => {}
            segment => path.push(segment),
        }
        if rest.first() != Some(&"::") {
            break;
        }
        *rest = &rest[1..];
    }

    let mut name = path.last().copied().unwrap_or("crate");
    if let ["as", alias, ";" | "," | "}", ..] = **rest {
        name = alias;
        *rest = &rest[2..];
    }
    vec![(path, name)]
}

/// Consumes the trees in the braces of `prefix::{...}`, and the closing brace.
fn read_group<'a>(rest: &mut &[&'a str], prefix: &[&'a str]) -> Vec<(ItemPath<'a>, &'a str)> {
    let mut leaves = Vec::new();
    loop {
        match rest.first() {
            None | Some(&"}") => break,
            Some(&",") => *rest = &rest[1..],
            Some(_) => leaves.extend(read_tree(rest, prefix.to_vec())),
        }
    }
    rest.split_off_first();
    leaves
}

/// Returns the index of the brace that closes the first opening brace.
fn closing_brace(tokens: &[&str]) -> usize {
    let mut depth = 0;
    for (index, token) in tokens.iter().enumerate() {
        match *token {
            "{" => depth += 1,
            "}" if depth == 1 => return index,
            "}" => depth -= 1,
            _ => {}
        }
    }
    panic!("a module's braces are not balanced")
}
