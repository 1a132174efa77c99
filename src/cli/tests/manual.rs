//! Tests that the manual, the samples and the map of the modules are true.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::{
    config,
    document::{API_VERSION, items, parse_documents},
    model::{Object, Origin, json::text, summarise},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn files(folder: &str, extension: &str) -> Vec<(PathBuf, String)> {
    let paths = ignore::Walk::new(Path::new(ROOT).join(folder)).map(|entry| entry.unwrap().into_path());
    let paths = paths.filter(|path| path.extension().is_some_and(|end| end == extension));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    ["docs", "README.md", "DEVELOPERS.md"].iter().flat_map(|place| files(place, "md")).collect()
}

fn as_config(documents: &[&Value]) -> Result<(), String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, documents.iter().map(|it| format!("---\n{it}\n")).collect::<String>()).unwrap();
    config::written(file.path()).map(drop).map_err(|diagnostics| summarise(&diagnostics))
}

fn as_document(value: &Value) -> Result<(), String> {
    let parsed = parse_documents("example", value.to_string().as_bytes()).pop().ok_or("it is no document")?;
    parsed.read.map(drop).map_err(|diagnostics| summarise(&diagnostics))
}

fn whole(kind: &str, required: Value, fields: &Value) -> Value {
    let spec: Value = [&required, fields].iter().flat_map(|map| map.as_object().unwrap().clone()).collect();
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "example"}, "spec": spec})
}

/// An example may show only some fields of a RepoConfig or a ManifestSync.
fn check(example: &Value) -> Result<(), String> {
    let repo_config = |fields| whole("RepoConfig", json!({"repo": "https://example.com/a.git"}), fields);
    let fields = example.get("spec").unwrap_or(example);
    match (text(&example["apiVersion"]), text(&example["kind"])) {
        (API_VERSION, "RepoConfig") => as_config(&[example]),
        (API_VERSION, "Cluster" | "ClusterSecrets") => as_config(&[example, &repo_config(&json!({}))]),
        (API_VERSION, _) => as_document(example),
        // The tests of `install` build it.
        ("", "") if example["resources"] == json!(["../towline/config"]) => Ok(()),
        ("", "") => as_config(&[&repo_config(fields)])
            .or_else(|_| as_document(&whole("ManifestSync", json!({}), fields)))
            .or_else(|_| as_document(&whole("ManifestSync", json!({"sourcePath": "a"}), fields))),
        _ => {
            Object::new(example, Origin { path: "example".into(), position: None }).map(drop).map_err(|bad| bad.message)
        }
    }
}

#[test]
fn every_yaml_example_validates() {
    let blocks = pages().into_iter().flat_map(|(path, page)| {
        let blocks = page.split("```").filter_map(|block| block.strip_prefix("yaml\n"));
        blocks.map(|block| (path.clone(), textwrap::dedent(block))).collect::<Vec<_>>()
    });
    let examples: Vec<_> = blocks.chain(files("config/samples", "yaml")).chain(files("examples", "yaml")).collect();
    assert!(examples.len() > 30);
    for (path, example) in examples {
        for item in items("example", example.as_bytes()) {
            let checked = item.map_err(|diagnostic| diagnostic.to_string()).and_then(|item| check(&item.value));
            assert_eq!(checked, Ok(()), "{}:\n{example}", path.display());
        }
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| heading.to_lowercase().replace(['`', ':', ',', '\'', '.'], "").replace(' ', "-");
    for (path, page) in pages() {
        for link in page.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|it| !it.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = || {
                let page = fs::read_to_string(&target).unwrap();
                page.lines().filter_map(|line| line.split_once("# ")).any(|(_, title)| anchor(title) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{}: {link}", path.display());
        }
    }
}

#[test]
fn every_message_in_troubleshooting_is_in_the_source() {
    let source: String = files("src", "rs").into_iter().map(|(_, text)| text).collect();
    let rows = include_str!("../../../docs/troubleshooting.md").lines().filter_map(|line| line.strip_prefix("| `"));
    let missing: Vec<_> = rows.filter_map(|row| row.split('`').next()).filter(|it| !source.contains(it)).collect();
    assert_eq!(missing, [""; 0]);
}

/// The modules that `crate::` leads to, also in a `crate::{a::{b, c}, d}`.
fn imports(source: &str) -> Vec<String> {
    let of = |rest: &str| {
        let mut depth = 0;
        let inside = rest.chars().map_while(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            (depth > 0 || c.is_alphabetic()).then_some(if depth > 1 { ' ' } else { c })
        });
        let paths = inside.collect::<String>().replace('{', "");
        paths.split(',').filter_map(|path| Some(path.trim().split(':').next()?.to_owned())).collect::<Vec<_>>()
    };
    source.split("crate::").skip(1).flat_map(of).collect()
}

/// Each folder in the table of `docs/architecture.md`, in its order, with the folders that it is said to use.
fn documented_imports() -> Vec<(String, BTreeSet<String>)> {
    let (_, section) = include_str!("../../../docs/architecture.md").split_once("## Folders").unwrap();
    let (section, _) = section.split_once("\n## ").unwrap();
    let names = |cell: &str| cell.split('`').skip(1).step_by(2).map(String::from).collect::<Vec<_>>();
    let mut rows = Vec::new();
    for line in section.lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<_> = line.split('|').collect();
        rows.push((names(cells[1]).remove(0), BTreeSet::from_iter(names(cells[3]))));
    }
    rows
}

#[test]
fn the_folders_import_what_the_architecture_says_and_only_from_above() {
    let mut actual = BTreeMap::<String, BTreeSet<String>>::new();
    for (path, source) in files("src", "rs") {
        let top = path.strip_prefix(Path::new(ROOT).join("src")).unwrap().iter().next().unwrap().to_str().unwrap();
        // The fuzz tests and this file belong to no layer.
        if top != "main.rs" && !path.ends_with("fuzz.rs") && !path.ends_with(file!()) {
            let used = imports(&source).into_iter().filter(|other| ![top, "model", ""].contains(&other.as_str()));
            actual.entry(top.into()).or_default().extend(used);
        }
    }
    let documented = documented_imports();
    assert_eq!(actual, BTreeMap::from_iter(documented.clone()));
    for (place, (folder, used)) in documented.iter().enumerate() {
        let below: Vec<_> = documented[place..].iter().filter(|(other, _)| used.contains(other)).collect();
        assert!(below.is_empty(), "{folder} uses {below:?}");
    }
}

#[test]
fn every_file_that_the_architecture_names_exists() {
    let quoted = include_str!("../../../docs/architecture.md").split('`').skip(1).step_by(2);
    let paths: Vec<_> = quoted.filter(|text| text.ends_with(".rs") && !text.contains("greeting")).collect();
    assert!(!paths.is_empty());
    for path in paths {
        assert!(Path::new(ROOT).join("src").join(path.trim_start_matches("src/")).exists(), "{path}");
    }
}
