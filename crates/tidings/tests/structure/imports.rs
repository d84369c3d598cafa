//! Works out which top modules of a crate import which others.
//!
//! A name that lib.rs re-exports counts as an import of the module that it comes from. Any code in
//! lib.rs itself counts as one more module. A method call needs no import, so it is not seen.

use std::collections::BTreeMap;

use crate::scanner::{self, Scan};

/// For each top module, the modules that it imports, each with one file that does so.
pub type Graph = BTreeMap<String, BTreeMap<String, String>>;

/// The name under which the crate's root is in a [`Graph`].
const ROOT: &str = "lib.rs";

/// Builds a crate's graph, given the text of each file by its path below `src/`.
pub fn graph(files: &BTreeMap<String, String>) -> Graph {
    let scan = scanner::scan(files);
    let owners = owners_of_root_names(&scan);

    let mut graph = Graph::new();
    for mention in &scan.mentions {
        let importer = mention.module.first().copied().unwrap_or(ROOT);
        if importer == ROOT && mention.is_reexport {
            continue;
        }

        let imported_modules = match mention.target.first() {
            Some(&"*") => owners.values().copied().collect(),
            Some(name) => vec![owners.get(name).copied().unwrap_or(ROOT)],
            None => Vec::new(),
        };
        for imported in imported_modules {
            if imported != importer {
                let imports = graph.entry(importer.into()).or_default();
                imports
                    .entry(imported.into())
                    .or_insert(mention.file.into());
            }
        }
    }
    graph
}

/// Returns the top module that `crate::name` leads to, for each name that leads to one.
fn owners_of_root_names<'a>(scan: &Scan<'a>) -> BTreeMap<&'a str, &'a str> {
    let mut owners = BTreeMap::new();
    for module in &scan.modules {
        owners.insert(module[0], module[0]);
    }

    for mention in &scan.mentions {
        let (Some(binding), [], [owner, ..]) =
            (mention.binding, &mention.module[..], &mention.target[..])
        else {
            continue;
        };
        let is_from_this_crate = scan.modules.contains(&vec![owner]);
        if !is_from_this_crate {
            continue;
        }

        if let [module @ .., "*"] = &mention.target[..] {
            // A name from a glob gives way to one that is spelt out.
            for name in exported_names(scan, module) {
                owners.entry(name).or_insert(owner);
            }
        } else {
            owners.insert(binding, owner);
        }
    }
    owners
}

/// Returns the names that `module::*` brings in.
fn exported_names<'a>(scan: &Scan<'a>, module: &[&str]) -> Vec<&'a str> {
    let mut names = Vec::new();
    for item in &scan.public_items {
        if let [parent @ .., name] = &item[..]
            && parent == module
        {
            names.push(*name);
        }
    }

    for mention in &scan.mentions {
        if mention.is_reexport && mention.module == module {
            match &mention.target[..] {
                [inner @ .., "*"] => names.extend(exported_names(scan, inner)),
                _ => names.extend(mention.binding),
            }
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIB: &str = "
        mod a; mod b; mod c; mod subject;
        pub use a::{Tx, Inner as Renamed};
        pub use b::*;
        pub struct InRoot;";

    /// Returns what `subject` imports in a sample crate, in which these files are added or
    /// replaced.
    fn imports_of_subject(files: &[(&str, &str)]) -> Vec<String> {
        let mut graph = sample_graph(files);
        graph
            .remove("subject")
            .unwrap_or_default()
            .into_keys()
            .collect()
    }

    fn sample_graph(changed_files: &[(&str, &str)]) -> Graph {
        let sample = [
            ("lib.rs", LIB),
            ("a.rs", ""),
            (
                "b/mod.rs",
                "mod deep; pub use deep::*; pub use std::time::Duration;",
            ),
            ("b/deep.rs", "record! { pub struct Deep {} }"),
            ("c.rs", ""),
            ("subject.rs", ""),
        ];
        let mut files = BTreeMap::new();
        for (path, text) in sample.iter().chain(changed_files) {
            files.insert(path.to_string(), text.to_string());
        }
        graph(&files)
    }

    #[test]
    fn every_way_to_name_another_module_is_found() {
        let cases: [(&str, &[&str]); _] = [
            ("use crate::{a::{self, X as Y}, c::*};", &["a", "c"]),
            ("fn f() { g::<crate::a::X>(crate::c::h()) }", &["a", "c"]),
            ("macro_rules! m { () => { $crate::c::f() } }", &["c"]),
            ("use super::c;", &["c"]),
            ("mod inner { use super::a; use super::super::c; }", &["c"]),
            ("use crate::Tx;", &["a"]),
            ("use crate::Renamed;", &["a"]),
            ("use crate::Deep;", &["b"]),
            ("use crate::Duration;", &["b"]),
            ("use crate::InRoot;", &[ROOT]),
            ("use crate::*;", &["a", "b", "c"]),
            ("use other_crate::a::X; use crate::subject::Y;", &[]),
        ];
        for (source, expected) in cases {
            let imports = imports_of_subject(&[("subject.rs", source)]);
            assert_eq!(imports, expected, "{source}");
        }
    }

    #[test]
    fn comments_and_test_modules_are_ignored() {
        let source = "
            /// See [`crate::a`].
            #[cfg(test)] mod tests { fn f() {} use crate::b; }
            #[cfg(test)] pub(crate) mod more_tests;
            mod child;";
        let imports = imports_of_subject(&[
            ("subject.rs", source),
            ("subject/more_tests.rs", "use crate::a;"),
            ("subject/child.rs", "use super::{b, super::c};"),
        ]);
        assert_eq!(imports, ["c"]);
    }

    #[test]
    fn the_root_imports_what_its_code_uses_but_not_what_it_reexports() {
        let lib = format!("{LIB} pub fn open() {{ c::open() }}");
        let graph = sample_graph(&[("lib.rs", &lib)]);
        assert_eq!(Vec::from_iter(graph[ROOT].keys()), ["c"]);
    }
}
