//! Imports run one way: between the folders of `src/`, and between the files of each folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

/// A module or an item, as its names from the root of the crate.
type Name = Vec<String>;

#[derive(Default)]
struct Module {
    /// The name that each `use` binds, `*` for a glob, with its path as written.
    imports: Vec<(String, Name)>,
    /// The paths that it depends on, as written. A re-export counts only if the file uses it too.
    paths: Vec<Name>,
    defines: BTreeSet<String>,
}

impl Module {
    fn parse(source: &str) -> Self {
        let regex = |text| Regex::new(text).unwrap();
        let source = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let prose =
            regex(r##"(?s)//[^\n]*|\bb?r#".*?"#|\bb?r"[^"]*"|"(\\.|[^"\\])*"|'(\\.|[^'\\])'"##);
        let code = prose.replace_all(source, " ");
        let imports = regex(r"(\bpub(?:\([^)]*\))? )?\buse ([^;]+);");
        let body = imports.replace_all(&code, " ");
        let words: BTreeSet<_> = regex(r"(?:[^\w.:]|\.\.)(\w+)")
            .captures_iter(&regex(r"\bmod \w+;").replace_all(&body, " "))
            .map(|word| word[1].to_owned())
            .collect();

        let mut module = Self::default();
        for import in imports.captures_iter(&code) {
            for (bound, path) in flatten(&import[2]) {
                if import.get(1).is_none() || words.contains(&bound) {
                    module.paths.push(path.clone());
                }
                module.imports.push((bound, path));
            }
        }
        for path in regex(r"\w+(::\w+)+").find_iter(&body) {
            module.paths.push(split(path.as_str()));
        }
        let items = regex(r"\b(?:struct|enum|trait|type|fn|const|static) (\w+)");
        module.defines = items
            .captures_iter(&body)
            .map(|item| item[1].into())
            .collect();
        module
    }
}

fn split(path: &str) -> Name {
    path.split("::").map(|name| name.trim().into()).collect()
}

/// `a::{b, c::{self, d as e}}` gives `b`, `c` and `e`, each with its whole path.
fn flatten(tree: &str) -> Vec<(String, Name)> {
    let (mut prefixes, mut leaves) = (Vec::new(), Vec::new());
    for piece in tree.split_inclusive(['{', '}', ',']) {
        if let Some(prefix) = piece.strip_suffix('{') {
            prefixes.push(prefix);
            continue;
        }
        let leaf = piece.trim_end_matches(['}', ',']).trim();
        if !leaf.is_empty() {
            let (leaf, alias) = leaf.split_once(" as ").unwrap_or((leaf, ""));
            let mut path = split(&(prefixes.concat() + leaf));
            path.pop_if(|last| last == "self");
            let bound = if alias.is_empty() {
                path.last().unwrap()
            } else {
                alias
            };
            leaves.push((bound.to_owned(), path));
        }
        if piece.ends_with('}') {
            prefixes.pop();
        }
    }
    leaves
}

#[derive(Default)]
struct Crate(BTreeMap<Name, Module>);

impl Crate {
    fn read(&mut self, folder: &Path, parent: &[String]) {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let stem = path.file_stem().unwrap().to_str().unwrap();
            let name = match stem {
                "tests" | "main" => continue,
                "mod" | "lib" => parent.to_vec(),
                _ => [parent, &[stem.into()]].concat(),
            };
            if path.is_dir() {
                self.read(&path, &name);
            } else if path.extension().is_some_and(|it| it == "rs") {
                let source = fs::read_to_string(path).unwrap();
                self.0.insert(name, Module::parse(&source));
            }
        }
    }

    /// The module that defines what `path` names in `from`; `None` if that is another crate.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<Name> {
        let Some((first, rest)) = path.split_first() else {
            return Some(from.to_vec());
        };
        let child = [from, &path[..1]].concat();
        let module = &self.0[from];
        let imported = |name: &str| {
            let imports = module.imports.iter();
            imports
                .filter(|(bound, path)| bound == name && path[0] != *first)
                .collect::<Vec<_>>()
        };
        match first.as_str() {
            "crate" => self.resolve(&[], rest),
            "self" | "*" => self.resolve(from, rest),
            "super" => self.resolve(from.split_last()?.1, rest),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            _ => match imported(first).first() {
                Some((_, target)) => self.resolve(from, &[target, rest].concat()),
                None if module.defines.contains(first) => Some(from.to_vec()),
                None => imported("*").iter().find_map(|(_, glob)| {
                    // One of an enum's variants, or from another crate, brings in no item of ours.
                    let names_module = ["crate", "super", "self"].contains(&glob[0].as_str())
                        || self.0.contains_key(&[from, &glob[..1]].concat());
                    let source = names_module.then(|| self.resolve(from, glob))??;
                    self.0[&source].defines.contains(first).then_some(source)
                }),
            },
        }
    }

    /// One circle of each folder that has any, such as `a → b → a`.
    fn circles(&self) -> BTreeMap<String, String> {
        let mut folders = BTreeMap::<String, Graph>::new();
        for (name, module) in &self.0 {
            for target in module
                .paths
                .iter()
                .filter_map(|path| self.resolve(name, path))
            {
                let depth = name.iter().zip(&target).take_while(|(a, b)| a == b).count();
                let entry = |name: &Name| name.get(depth).cloned().unwrap_or("mod".into());
                if *name != target {
                    let graph = folders.entry(name[..depth].join("/")).or_default();
                    graph.entry(entry(name)).or_default().insert(entry(&target));
                }
            }
        }
        let circles = folders.into_iter();
        circles
            .filter_map(|(folder, graph)| Some((folder, circle(graph)?)))
            .collect()
    }
}

type Graph = BTreeMap<String, BTreeSet<String>>;

fn circle(mut graph: Graph) -> Option<String> {
    let onward = |graph: &Graph, from: &String| {
        graph[from]
            .iter()
            .find(|to| graph.contains_key(*to))
            .cloned()
    };
    while let Some(end) = graph
        .keys()
        .find(|it| onward(&graph, it).is_none())
        .cloned()
    {
        graph.remove(&end);
    }
    // All that is left leads on, so any walk comes round.
    let mut walk = vec![graph.keys().next()?.clone()];
    loop {
        let next = onward(&graph, walk.last()?)?;
        let earlier = walk.iter().position(|visited| *visited == next);
        walk.push(next);
        if let Some(start) = earlier {
            return Some(walk[start..].join(" → "));
        }
    }
}

#[test]
fn imports_form_no_circle() {
    let mut source = Crate::default();
    source.read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[]);
    let circles = source.circles();
    assert!(circles.is_empty(), "circles under src/: {circles:#?}");
}

#[test]
fn a_circle_is_found_however_its_imports_are_written() {
    let circles = |folder: &str, b: &str| {
        let files = [
            ("", "mod f; mod g;"),
            (
                "f",
                &format!("mod a; mod b; pub use a::A; pub use b::*; {folder}"),
            ),
            ("f::a", "use super::{B, b::{self as other}}; pub struct A;"),
            ("f::b", &format!("pub struct B; {b}")),
            ("g", "pub struct G(crate::f::B);"),
        ];
        let modules = files.map(|(name, source)| {
            let mut name = split(name);
            name.retain(|segment| !segment.is_empty());
            (name, Module::parse(source))
        });
        let circles = Crate(modules.into()).circles().into_iter();
        circles
            .map(|(folder, circle)| format!("{folder}: {circle}"))
            .collect::<String>()
    };
    assert_eq!(
        circles("", "// use super::A;\nconst T: &str = \"super::A\";"),
        ""
    );
    assert_eq!(circles("pub struct F;", "use super::F;"), "");
    assert_eq!(circles("", "use super::A;"), "f: a → b → a");
    assert_eq!(circles("", "fn make() -> crate::f::A {}"), "f: a → b → a");
    assert_eq!(circles("", "use crate::{g::G as H};"), ": f → g → f");
    assert_eq!(
        circles("pub struct F(A);", "use super::F;"),
        "f: a → b → mod → a"
    );
}
