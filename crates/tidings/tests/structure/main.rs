//! Keeps the architecture as ARCHITECTURE.md describes it, by reading the manifests and the source
//! tree: crates are in layers, modules form no circle, and no crate dwarfs the others.

mod circles;
mod imports;
mod scanner;
mod tokens;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use toml::{Table, Value};

/// The crates, from the lowest layer to the highest.
const LAYERS: [&str; 9] = [
    "tidings-core",
    "tidings-engine",
    "tidings-store",
    "tidings-events",
    "tidings-transport",
    "tidings-pipeline",
    "tidings-operations",
    "tidings-http",
    "tidings",
];

/// The largest share of the source lines that one crate may have.
const MAX_CRATE_PERCENT: usize = 45;

#[test]
fn a_crate_depends_only_on_the_layers_below_it() {
    for (name, directory) in crates() {
        let Some(layer) = LAYERS.iter().position(|listed| *listed == name) else {
            panic!(
                "crates/{name} has no layer. Add it to LAYERS in {}, after every crate that it \
                 depends on, and describe it in ARCHITECTURE.md.",
                file!()
            );
        };

        for dependency in dependencies(&directory) {
            assert!(
                !LAYERS[layer..].contains(&dependency.as_str()),
                "{name} depends on {dependency}, but may use only {:?}. Move the code that both \
                 need down to {name}, or have the higher crate pass it in as a value or a trait.",
                &LAYERS[..layer]
            );
        }
    }
}

#[test]
fn the_transport_knows_neither_the_store_nor_events() {
    for dependency in dependencies(&crates()["tidings-transport"]) {
        assert!(
            !["tidings-store", "tidings-events"].contains(&dependency.as_str()),
            "tidings-transport depends on {dependency}, but its only job is to sign and send the \
             bytes that it is given. Have tidings-pipeline look up what it needs and pass that in."
        );
    }
}

#[test]
fn the_top_modules_of_a_crate_form_no_circle() {
    let mut descriptions = Vec::new();
    for (name, directory) in crates() {
        let graph = imports::graph(&source_files(&directory));
        for circle in circles::find(&graph) {
            let mut description = format!("In {name}, {}:\n", circle.join(" -> "));
            for [importer, imported] in circle.array_windows() {
                let file = &graph[*importer][*imported];
                description += &format!("  crates/{name}/src/{file} imports {imported}\n");
            }
            descriptions.push(description);
        }
    }

    assert!(
        descriptions.is_empty(),
        "Modules import each other in a circle.\n\n{}\nDecide which module is the lower one, and \
         remove its import of the higher: move what both need down into it or into a new module, \
         or move the code that needs both up.",
        descriptions.join("\n")
    );
}

#[test]
fn no_crate_dwarfs_the_others() {
    let mut lines_by_crate = BTreeMap::new();
    for (name, directory) in crates() {
        let files = source_files(&directory);
        let lines: usize = files.values().map(|text| text.lines().count()).sum();
        lines_by_crate.insert(name, lines);
    }

    let total: usize = lines_by_crate.values().sum();
    for (name, lines) in lines_by_crate {
        assert!(
            lines * 100 <= total * MAX_CRATE_PERCENT,
            "{name} has {lines} of the {total} lines in crates/*/src, which is over \
             {MAX_CRATE_PERCENT}%. Move one of its jobs to a crate of its own, so that the \
             compiler keeps the boundary."
        );
    }
}

/// Returns the directory of each crate under `crates/`, by its name.
fn crates() -> BTreeMap<String, PathBuf> {
    let parent = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut crates = entries(&parent);
    crates.retain(|_, directory| directory.join("Cargo.toml").exists());
    crates
}

/// Returns the packages that a crate depends on, also for its tests, its build or one platform.
fn dependencies(crate_directory: &Path) -> Vec<String> {
    let text = read(&crate_directory.join("Cargo.toml"));
    let manifest: Table = text.parse().expect("a manifest is TOML");

    let mut sections = vec![&manifest];
    if let Some(Value::Table(platforms)) = manifest.get("target") {
        sections.extend(platforms.values().filter_map(Value::as_table));
    }

    let mut packages = Vec::new();
    for section in sections {
        for kind in ["dependencies", "dev-dependencies", "build-dependencies"] {
            let Some(Value::Table(table)) = section.get(kind) else {
                continue;
            };
            for (key, details) in table {
                let package = details.get("package").and_then(Value::as_str);
                packages.push(package.unwrap_or(key).to_owned());
            }
        }
    }
    packages
}

/// Returns the text of each of a crate's Rust files, by its path below `src/`.
fn source_files(crate_directory: &Path) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    let mut directories = vec![(String::new(), crate_directory.join("src"))];
    while let Some((prefix, directory)) = directories.pop() {
        for (name, path) in entries(&directory) {
            if path.is_dir() {
                directories.push((format!("{prefix}{name}/"), path));
            } else if name.ends_with(".rs") {
                files.insert(format!("{prefix}{name}"), read(&path));
            }
        }
    }
    files
}

/// Returns the path of each entry of a directory, by its name.
fn entries(directory: &Path) -> BTreeMap<String, PathBuf> {
    let mut entries = BTreeMap::new();
    for entry in fs::read_dir(directory).expect("the directory is readable") {
        let entry = entry.expect("the directory is readable");
        entries.insert(entry.file_name().to_string_lossy().into(), entry.path());
    }
    entries
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}
