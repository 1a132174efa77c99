//! Reading what a release stored, for tests. The files in `tests/stored` are never edited.

use serde_json::Value;

use crate::yaml;

pub(crate) fn path(name: &str) -> String {
    format!("{}/tests/stored/v1/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub(crate) fn fixture(name: &str) -> Value {
    yaml::read(&std::fs::read(path(name)).unwrap()).remove(0).unwrap().value
}
