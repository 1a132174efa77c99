//! Snapshots of what users build on. A line may be added to one; to remove or change one is to break a promise.

use std::collections::BTreeSet;

use crate::harness::*;

#[track_caller]
pub fn assert_snapshot(name: &str, now: &str) {
    let path = format!("{}/tests/contract/{name}", env!("CARGO_MANIFEST_DIR"));
    if setting("UPDATE_SNAPSHOTS", 0) == 1 {
        std::fs::write(&path, now).unwrap();
    }
    let before = std::fs::read_to_string(&path).unwrap();
    let diff = similar::TextDiff::from_lines(&*before, now).unified_diff().to_string();
    assert!(diff.is_empty(), "{diff}\nIf this breaks no promise, run the test with UPDATE_SNAPSHOTS=1.");
}

pub fn lines(all: impl IntoIterator<Item = String>) -> String {
    BTreeSet::from_iter(all).into_iter().map(|line| line + "\n").collect()
}

fn towline(args: &[&str]) -> String {
    Run::of(command(env!("CARGO_BIN_EXE_towline")).args(args)).ok().stdout
}

/// A line for each value but descriptions, with the way to it.
fn outline(value: &Value, way: &str) -> Vec<String> {
    match value {
        Value::Object(map) if !map.is_empty() => {
            let fields = map.iter().filter(|(key, value)| *key != "description" || !value.is_string());
            fields.flat_map(|(key, value)| outline(value, &format!("{way}/{key}"))).collect()
        }
        Value::Array(items) => items.iter().flat_map(|item| outline(item, way)).collect(),
        _ => vec![format!("{way} {value}")],
    }
}

#[test]
fn the_help_of_every_command_is_as_released() {
    let help = towline(&["--help"]);
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let each = commands.filter(|name| !["", "help"].contains(name)).map(|name| towline(&[name, "--help"]));
    assert_snapshot("help.txt", &[help.clone()].into_iter().chain(each).collect::<Vec<_>>().join("\n----\n\n"));
}

#[test]
fn the_schema_and_the_crd_are_as_released() {
    assert_snapshot("schema.txt", &lines(outline(&serde_json::from_str(&towline(&["schema"])).unwrap(), "")));
    let crd: Value = serde_saphyr::from_str(include_str!("../../config/crd.yaml")).unwrap();
    let short = |line: String| line.replace("/schema/openAPIV3Schema", "").replace("/properties", "");
    assert_snapshot("crd.txt", &lines(outline(&crd["spec"], "").into_iter().map(short)));
}
