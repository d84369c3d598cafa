//! Finds circles in a graph of imports.

use std::collections::{BTreeSet, VecDeque};

use crate::imports::Graph;

/// Returns a shortest circle through each module that is in one, unless an earlier circle has named
/// that module. A circle's first module is repeated at its end.
pub fn find(graph: &Graph) -> Vec<Vec<&str>> {
    let mut circles: Vec<Vec<&str>> = Vec::new();
    for start in graph.keys() {
        let is_named = circles.iter().flatten().any(|module| module == start);
        if !is_named {
            circles.extend(shortest_circle_through(graph, start));
        }
    }
    circles
}

fn shortest_circle_through<'a>(graph: &'a Graph, start: &'a str) -> Option<Vec<&'a str>> {
    let mut reached = BTreeSet::new();
    let mut paths = VecDeque::from([vec![start]]);
    while let Some(path) = paths.pop_front() {
        let Some(imports) = graph.get(*path.last()?) else {
            continue;
        };

        for next in imports.keys() {
            let longer_path = [&path[..], &[next]].concat();
            if next == start {
                return Some(longer_path);
            }
            if reached.insert(next) {
                paths.push_back(longer_path);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn graph_of(edges: &[(&str, &str)]) -> Graph {
        let mut graph = Graph::new();
        for &(importer, imported) in edges {
            let imports = graph.entry(importer.into()).or_default();
            imports.insert(imported.into(), format!("{importer}.rs"));
        }
        graph
    }

    #[test]
    fn a_circle_is_named_without_the_modules_that_lead_to_it() {
        let graph = graph_of(&[("a", "b"), ("b", "c"), ("c", "d"), ("d", "b")]);
        assert_eq!(find(&graph), [["b", "c", "d", "b"]]);
    }

    #[test]
    fn two_ways_to_one_module_are_no_circle() {
        let graph = graph_of(&[("a", "b"), ("a", "c"), ("b", "d"), ("c", "d")]);
        assert!(find(&graph).is_empty());
    }
}
