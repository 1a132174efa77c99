//! Asks the real kubectl what files mean. `label --local` reads them with no cluster.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// `@HEAD` in a file stands for this, and `@JSON` for the same as members of a JSON object.
const HEAD: &str = "apiVersion: v1\nkind: Case\nmetadata: {name: @NAME}";
const JSON: &str = r#""apiVersion": "v1", "kind": "Case", "metadata": {"name": "@NAME"}"#;

pub fn fill(text: &str, number: usize) -> String {
    text.replace("@HEAD", HEAD).replace("@JSON", JSON).replace("@NAME", &name(number))
}

fn name(number: usize) -> String {
    format!("case{number:06}")
}

/// The objects in each file, or `None` where kubectl refuses it. File `n` must have been filled with `n`.
pub fn read(files: &[Vec<u8>]) -> Vec<Option<Vec<Value>>> {
    let dir = tempfile::tempdir().unwrap();
    for (number, bytes) in files.iter().enumerate() {
        std::fs::write(dir.path().join(name(number) + ".yaml"), bytes).unwrap();
    }
    let tools = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/tools")).arg("kubectl").output().unwrap();
    assert!(tools.status.success(), "{}", String::from_utf8_lossy(&tools.stderr));
    let output = Command::new(Path::new(str::from_utf8(&tools.stdout).unwrap().trim_end()).join("kubectl"))
        .env_clear()
        .env("HOME", dir.path())
        .current_dir(&dir)
        .args(["label", "--local", "--output=json", "--filename=.", "read=yes"])
        .output()
        .unwrap();

    let mut results = vec![Some(Vec::new()); files.len()];
    for object in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>() {
        let mut object = object.unwrap();
        object["metadata"].as_object_mut().unwrap().remove("labels");
        let number: usize = object["metadata"]["name"].as_str().unwrap()[4..10].parse().unwrap();
        results[number].as_mut().unwrap().push(object);
    }
    for (before, _) in
        String::from_utf8_lossy(&output.stderr).split_inclusive(".yaml").filter_map(|part| part.rsplit_once(".yaml"))
    {
        results[before[before.len() - 6..].parse::<usize>().unwrap()] = None;
    }
    results
}

/// Equality, but for the last bit of a float, which serde_json may lose in reading kubectl's output.
pub fn same(ours: &Value, theirs: &Value) -> bool {
    match (ours, theirs) {
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() && !b.is_i64() => {
            let a = a.as_f64().unwrap();
            let b = b.as_f64().unwrap();
            (a - b).abs() <= a.abs() * 1e-15
        }
        _ => ours == theirs,
    }
}
