//! A release's values, as files for the program.

use serde_json::Value;

use crate::{
    document::Helm,
    model::Diagnostic,
    render::{RenderContext, limits::check_yaml, sops},
    sys::tool::Scratch,
    yaml::{self, Step},
};

/// From the weakest to the strongest.
pub(super) struct Values(pub Vec<Layer>);

pub(super) struct Layer {
    /// As the program is told it: outside the tree, where no template can list it.
    pub file: String,
    /// In the repository.
    pub path: String,
    pub bytes: Vec<u8>,
}

impl Values {
    pub fn stage(context: &RenderContext, spec: Option<&Helm>, scratch: &Scratch) -> Result<Self, Vec<Diagnostic>> {
        let Some(spec) = spec else { return Ok(Self(Vec::new())) };
        let files = spec.values_files.iter().enumerate().map(|(index, path)| read(context, index, path));
        let inline =
            (context.document.item.path.to_string(), Value::from(spec.values.clone()).to_string().into_bytes());
        let stage = |(index, read): (usize, Result<(String, _), Vec<Diagnostic>>)| {
            let (path, bytes) = read?;
            let name = format!("values-{index}.yaml");
            std::fs::write(scratch.home().join(&name), &bytes)
                .map_err(|error| vec![Diagnostic::in_file(&path, format!("cannot copy it for helm: {error}"))])?;
            Ok(Layer { file: format!("../home/{name}"), path, bytes })
        };
        files.chain([Ok(inline)]).enumerate().map(stage).collect::<Result<_, _>>().map(Self)
    }

    pub fn flags(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|layer| format!("--values={}", layer.file))
    }

    /// The strings below any key whose name suggests a secret.
    pub fn secret_looking(&self) -> Vec<String> {
        let mut found = Vec::new();
        let documents = self.0.iter().flat_map(|layer| yaml::read(&layer.bytes)).flatten();
        for document in documents {
            gather(&document.value, false, &mut found);
        }
        found
    }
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
    check_yaml(&found.path, &plain).map_err(|diagnostic| vec![diagnostic])?;
    Ok((found.path, plain))
}
