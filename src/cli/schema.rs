//! `towline schema`.

use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{Exit, output};
use crate::{
    config::{ClusterSecretsSpec, ClusterSpec, RepoConfigSpec},
    document::{API_VERSION, Metadata, spec_type},
    model::DocumentKind,
};

/// Print a JSON Schema of the documents and the config, for editors
#[derive(clap::Args)]
#[command(after_help = "Example:
  towline schema >towline.schema.json")]
pub(super) struct Schema {}

impl Schema {
    pub fn run(self) -> Result<(), Exit> {
        output::print(&format!("{:#}\n", schema()))
    }
}

fn schema() -> Value {
    // The draft that editors know best.
    let mut generator = SchemaSettings::draft07().into_generator();
    let mut kinds: Vec<_> =
        DocumentKind::ALL.into_iter().map(|kind| (kind.name(), document(kind, &mut generator))).collect();
    for definition in generator.definitions_mut().values_mut() {
        allow_variables(definition);
    }
    kinds.push(("RepoConfig", config::<RepoConfigSpec>(&mut generator)));
    kinds.push(("Cluster", config::<ClusterSpec>(&mut generator)));
    kinds.push(("ClusterSecrets", config::<ClusterSecretsSpec>(&mut generator)));
    let names: Vec<_> = kinds.iter().map(|(name, _)| name).collect();
    let case = |(name, then): &(&str, Value)| {
        let is_kind = json!({"properties": {"kind": {"const": name}}, "required": ["kind"]});
        json!({"if": is_kind, "then": then})
    };
    json!({
        "$schema": generator.settings().meta_schema,
        "title": "towline",
        // A file may hold other objects too.
        "if": {"properties": {"apiVersion": {"pattern": r"^towline\.dev(/|$)"}}, "required": ["apiVersion"]},
        "then": {
            "properties": {"apiVersion": {"const": API_VERSION}, "kind": {"enum": names}},
            "required": ["kind", "metadata"],
            "allOf": kinds.iter().map(case).collect::<Vec<_>>(),
        },
        "definitions": generator.take_definitions(true),
    })
}

fn document(kind: DocumentKind, generator: &mut SchemaGenerator) -> Value {
    let spec_type = spec_type(kind);
    let spec = spec_type.schema(generator);
    envelope(spec, &spec_type.schema_name(), generator)
}

fn config<S: JsonSchema>(generator: &mut SchemaGenerator) -> Value {
    let spec = generator.subschema_for::<S>();
    envelope(spec, &S::schema_name(), generator)
}

fn envelope(spec: schemars::Schema, spec_name: &str, generator: &mut SchemaGenerator) -> Value {
    let metadata = generator.subschema_for::<Metadata>();
    // An absent spec is read as an empty one.
    let needs_spec = generator.definitions().get(spec_name).is_some_and(|spec| spec.get("required").is_some());
    json!({
        "properties": {"apiVersion": true, "kind": true, "metadata": metadata, "spec": spec},
        "required": if needs_spec { vec!["spec"] } else { vec![] },
        "additionalProperties": false,
    })
}

/// Variables are replaced in strings, so only a choice of strings would refuse one.
fn allow_variables(definition: &mut Value) {
    if ["enum", "oneOf", "pattern"].iter().any(|keyword| definition.get(keyword).is_some()) {
        *definition = json!({"anyOf": [definition.take(), {"type": "string", "pattern": r"\$\{towline\."}]});
    }
}
