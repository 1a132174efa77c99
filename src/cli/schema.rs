//! `towline schema`.

use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{Exit, output};
use crate::{
    config::{ClusterSpec, RepoConfigSpec},
    document::{API_VERSION, Image, ManagedService, ManifestSync, Metadata, NodePool, ReplicaSet, VirtualKubelet},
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
    generator.definitions_mut().values_mut().for_each(allow_variables);
    kinds.push(("RepoConfig", envelope::<RepoConfigSpec>(&mut generator)));
    kinds.push(("Cluster", envelope::<ClusterSpec>(&mut generator)));
    let names: Vec<_> = kinds.iter().map(|(name, _)| name).collect();
    let case = |(name, then): &(&str, Value)| json!({"if": {"properties": {"kind": {"const": name}}, "required": ["kind"]}, "then": then});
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
    match kind {
        DocumentKind::ManifestSync => envelope::<ManifestSync>(generator),
        DocumentKind::ManagedService => envelope::<ManagedService>(generator),
        DocumentKind::VirtualKubelet => envelope::<VirtualKubelet>(generator),
        DocumentKind::ReplicaSet => envelope::<ReplicaSet>(generator),
        DocumentKind::Image => envelope::<Image>(generator),
        DocumentKind::NodePool => envelope::<NodePool>(generator),
    }
}

fn envelope<S: JsonSchema>(generator: &mut SchemaGenerator) -> Value {
    let (metadata, spec) = (generator.subschema_for::<Metadata>(), generator.subschema_for::<S>());
    // An absent spec is read as an empty one.
    let needs_spec = generator.definitions().get(&*S::schema_name()).is_some_and(|spec| spec.get("required").is_some());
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
