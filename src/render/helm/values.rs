//! A release's values, as files for the program.

use std::io;

use serde_json::Value;

use crate::{
    document::{Helm, ValuesFrom},
    model::{Diagnostic, Digest, Kind, ObjectId},
    render::{RenderContext, cluster_data::ClusterData, limits::checked_yaml, sops},
    sys::tool::Scratch,
    yaml::{self, Step},
};

#[derive(Default)]
pub(super) struct Values {
    /// From the weakest to the strongest.
    layers: Vec<Layer>,
    /// Each `targetPath` with its value. They outrank the layers.
    settings: Vec<(String, String)>,
    /// A `valuesFrom` was left out, since there is no cluster to read it from.
    pub is_incomplete: bool,
}

pub(super) struct Layer {
    /// In the repository, or the object that it is from.
    pub path: String,
    pub bytes: Vec<u8>,
}

/// Outside the tree, where no template can list it.
fn file_name(index: usize) -> String {
    format!("../home/values-{index}.yaml")
}

/// Whether `--set` makes anything but a string of it.
fn is_typed(value: &str) -> bool {
    let is_number = value.parse::<i64>().is_ok() && (value == "0" || !value.starts_with('0'));
    let is_list = value.starts_with('{') && value.ends_with('}');
    is_number || is_list || ["true", "false", "null"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// The items that `--set` makes of `{a,b}`. Any other value has none.
fn list_items(value: &str) -> Vec<String> {
    let mut items = Vec::new();
    let Some(rest) = value.strip_prefix('{').filter(|rest| rest.ends_with('}')) else { return items };
    let mut item = String::new();
    let mut letters = rest.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => item.extend(letters.next()),
            ',' | '}' => items.push(std::mem::take(&mut item)),
            _ => item.push(letter),
        }
    }
    items
}

impl Values {
    pub fn read(context: &RenderContext, spec: &Helm) -> Result<Self, Vec<Diagnostic>> {
        let mut values = Self::default();
        for (index, path) in spec.values_files.iter().enumerate() {
            let (path, bytes) = read(context, index, path)?;
            values.layers.push(Layer { path, bytes });
        }
        let mut diagnostics = Vec::new();
        // All are asked for, so that one round of lookups finds them.
        for (index, from) in spec.values_from.iter().enumerate() {
            if let Err(why) = values.add_from(context, from) {
                let field: [Step; 4] = ["spec".into(), "helm".into(), "valuesFrom".into(), index.into()];
                diagnostics.push(context.document.item.diagnostic(&field, format!("spec.helm.valuesFrom: {why}")));
            }
        }
        if !diagnostics.is_empty() {
            return Err(diagnostics);
        }
        let bytes = Value::from(spec.values.clone()).to_string().into_bytes();
        values.layers.push(Layer { path: context.document.item.path.to_string(), bytes });
        Ok(values)
    }

    pub fn of_layers(layers: Vec<Layer>) -> Self {
        Self { layers, ..Self::default() }
    }

    /// The values that a release was stored with.
    pub fn of_release(config: &Value) -> Self {
        let bytes = if config.is_null() { "{}".into() } else { config.to_string().into_bytes() };
        Self { layers: vec![Layer { path: "the stored release".into(), bytes }], ..Self::default() }
    }

    fn add_from(&mut self, context: &RenderContext, from: &ValuesFrom) -> Result<(), String> {
        let namespace = from.namespace.as_deref().unwrap_or(context.document.default_namespace());
        let id = ObjectId::new(from.kind.kind(), namespace, &from.name);
        let key = from.values_key.as_deref().unwrap_or("values.yaml");
        let value = match context.cluster_values(&id)? {
            ClusterData::NoCluster => {
                self.is_incomplete = true;
                return Ok(());
            }
            ClusterData::Missing if from.optional => return Ok(()),
            ClusterData::Missing => return Err(format!("there is no {id}; create it, or set `optional: true`")),
            ClusterData::Found(mut data) => match data.remove(key) {
                Some(value) => value,
                None if from.optional => return Ok(()),
                None => return Err(format!("{id} has no key `{key}`; correct `valuesKey`, or set `optional: true`")),
            },
        };
        let is_secret = id.kind.as_str() == Kind::SECRET;
        if let Some(path) = &from.target_path {
            // Quoted and escaped, it comes out as it went in.
            let value = if from.literal { format!("\"{}\"", value.replace(',', "\\,")) } else { value };
            if is_secret {
                let mut secrets = context.secrets.borrow_mut();
                secrets.add(unquoted(&value).unwrap_or(&value).replace("\\,", ",").as_bytes());
                for item in list_items(&value) {
                    secrets.add(item.as_bytes());
                }
            }
            self.settings.push((path.clone(), value));
            return Ok(());
        }
        // The parser's own words may quote the text.
        let broken = |line: u32| format!("line {line} of the key `{key}` of {id} is not valid YAML");
        for document in yaml::read(value.as_bytes()) {
            let document = document.map_err(|error| broken(error.position.line))?;
            if !document.value.is_object() {
                return Err(format!("the key `{key}` of {id} must hold a YAML map, unless `targetPath` is set"));
            }
            if is_secret {
                context.secrets.borrow_mut().add_all(&document.value);
            }
        }
        self.layers.push(Layer { path: id.to_string(), bytes: value.into_bytes() });
        Ok(())
    }

    /// Gives the flags that name the files.
    pub fn write(&self, scratch: &Scratch) -> io::Result<Vec<String>> {
        let mut flags = Vec::new();
        for (index, layer) in self.layers.iter().enumerate() {
            std::fs::write(scratch.tree().join(file_name(index)), &layer.bytes)?;
            flags.push(format!("--values={}", file_name(index)));
        }
        for (index, (path, value)) in self.settings.iter().enumerate() {
            if is_typed(value) {
                flags.push(format!("--set={path}={value}"));
                continue;
            }
            // A string goes by a file, since any process can read another's arguments.
            let file = file_name(self.layers.len() + index);
            std::fs::write(scratch.tree().join(&file), unquoted(value).unwrap_or(value).replace("\\,", ","))?;
            flags.push(format!("--set-file={path}={file}"));
        }
        Ok(flags)
    }

    /// The layer whose file an error names.
    pub fn named_in(&self, error: &str) -> Option<&Layer> {
        self.layers.iter().enumerate().find(|(index, _)| error.contains(&file_name(*index))).map(|(_, layer)| layer)
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        let layers = self.layers.iter().filter_map(|layer| str::from_utf8(&layer.bytes).ok());
        layers.chain(self.settings.iter().map(|(_, value)| value.as_str()))
    }

    /// A comment, or another order of keys, does not change it.
    pub fn digest(&self) -> Digest {
        let mut parts = Vec::new();
        for layer in &self.layers {
            for document in yaml::read(&layer.bytes) {
                parts.push(document.map_or_else(|_| Digest::of([&layer.bytes]).to_string(), |it| it.value.to_string()));
            }
        }
        parts.retain(|part| part != "{}");
        parts.extend(self.settings.iter().map(|(path, value)| format!("{path}={value}")));
        Digest::of(parts)
    }

    /// The strings below any key whose name suggests a secret.
    pub fn secret_looking(&self) -> Vec<String> {
        let mut found = Vec::new();
        let documents = self.layers.iter().flat_map(|layer| yaml::read(&layer.bytes)).flatten();
        for document in documents {
            gather(&document.value, false, &mut found);
        }
        found
    }
}

/// As in Flux, quotes around a value make it a string.
fn unquoted(value: &str) -> Option<&str> {
    ['\'', '"'].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote))
}

fn gather(value: &Value, is_secret: bool, found: &mut Vec<String>) {
    let suggests = |key: &str| ["pass", "secret", "token", "key", "credential"].iter().any(|word| key.contains(word));
    match value {
        Value::String(text) if is_secret => found.push(text.clone()),
        Value::Number(number) if is_secret => found.push(number.to_string()),
        Value::Array(items) => {
            for item in items {
                gather(item, is_secret, found);
            }
        }
        Value::Object(map) => {
            for (key, item) in map {
                gather(item, is_secret || suggests(&key.to_lowercase()), found);
            }
        }
        _ => {}
    }
}

fn read(context: &RenderContext, index: usize, path: &str) -> Result<(String, Vec<u8>), Vec<Diagnostic>> {
    let field: [Step; 4] = ["spec".into(), "helm".into(), "valuesFiles".into(), index.into()];
    let diagnostic =
        |why: String| vec![context.document.item.diagnostic(&field, format!("spec.helm.valuesFiles: {path}: {why}"))];
    let reader = context.own();
    let found = reader.find(path).map_err(|error| diagnostic(error.to_string()))?;
    let found = found.ok_or_else(|| diagnostic("no such file; paths start at the repository's root".into()))?;
    let bytes = reader.read(found.entry).map_err(|error| diagnostic(error.to_string()))?;
    sops::refuse_encrypted(context, &found.path, &bytes)?;
    let plain = sops::open(context, &found.path, bytes)?;
    let plain = checked_yaml(context, &found.path, &plain).map_err(|diagnostic| vec![diagnostic])?;
    Ok((found.path, plain))
}
