//! The variables of `postBuild`, and replacing them in a manifest as Flux does: in its YAML text.

use std::collections::{BTreeMap, BTreeSet};

use super::{Built, envsubst::expand};
use crate::{
    document::{Layout, ManifestSync, SubstituteFrom, SubstituteStrategy, is_variable_name},
    model::{Diagnostic, Digest, Kind, ObjectId},
    render::{RenderContext, cluster_data::ClusterData},
    yaml::{self, Step},
};

const SUBSTITUTE: &str = "kustomize.toolkit.fluxcd.io/substitute";

#[derive(Default)]
pub(in crate::render) struct Variables {
    values: BTreeMap<String, String>,
    /// The names of those that a Secret gave.
    secret: BTreeSet<String>,
    is_strict: bool,
    /// `${towline.…}` is left for later.
    keeps_own: bool,
    pub is_active: bool,
    /// A `substituteFrom` was left out, since there is no cluster to read it from.
    pub is_incomplete: bool,
}

impl Variables {
    pub fn read(context: &RenderContext, spec: &ManifestSync) -> Result<Self, Vec<Diagnostic>> {
        let mut variables = Self::default();
        let Some(post_build) = &spec.post_build else { return Ok(variables) };
        let mut diagnostics = Vec::new();
        // All are asked for, so that one round of lookups finds them.
        for (index, from) in post_build.substitute_from.iter().enumerate() {
            if let Err(why) = variables.add_from(context, from) {
                let field: [Step; 4] = ["spec".into(), "postBuild".into(), "substituteFrom".into(), index.into()];
                let message = format!("spec.postBuild.substituteFrom: {why}");
                diagnostics.push(context.document.item.diagnostic(&field, message));
            }
        }
        if !diagnostics.is_empty() {
            return Err(diagnostics);
        }
        for (name, value) in &post_build.substitute {
            variables.set(name, value, false);
        }
        variables.is_strict = post_build.strict && !variables.is_incomplete;
        variables.keeps_own = spec.layout != Layout::Flux;
        variables.is_active =
            !variables.values.is_empty() || post_build.substitute_strategy == SubstituteStrategy::Always;
        Ok(variables)
    }

    fn set(&mut self, name: &str, value: &str, is_secret: bool) {
        self.values.insert(name.into(), value.replace('\n', ""));
        if is_secret {
            self.secret.insert(name.into());
        } else {
            self.secret.remove(name);
        }
    }

    fn add_from(&mut self, context: &RenderContext, from: &SubstituteFrom) -> Result<(), String> {
        let namespace = from.namespace.as_deref().unwrap_or(context.document.default_namespace());
        let id = ObjectId::new(from.kind.kind(), namespace, &from.name);
        match context.cluster_data(&id)? {
            ClusterData::NoCluster => self.is_incomplete = true,
            ClusterData::Missing if from.optional => {}
            ClusterData::Missing => return Err(format!("there is no {id}; create it, or set `optional: true`")),
            ClusterData::Found(data) => {
                for (name, value) in &data {
                    if !is_variable_name(name) {
                        return Err(format!(
                            "the key `{name}` of {id} is no variable's name; use letters, digits and `_`"
                        ));
                    }
                    self.set(name, value, id.kind.as_str() == Kind::SECRET);
                }
            }
        }
        Ok(())
    }

    pub fn digest(&self) -> Digest {
        Digest::of([serde_json::json!([self.values, self.is_active, self.is_strict]).to_string()])
    }

    /// Marks what comes of a Secret's value, for the stored release that holds it and is not rendered again.
    pub fn mark_secrets(&self, context: &RenderContext) {
        for name in &self.secret {
            context.secrets.borrow_mut().add(self.values[name].as_bytes());
        }
    }

    pub fn substitute(&self, context: &RenderContext, built: &mut Built) -> Result<(), String> {
        let metadata = &built.value["metadata"];
        if !self.is_active || ["labels", "annotations"].iter().any(|field| metadata[field][SUBSTITUTE] == "disabled") {
            return Ok(());
        }
        let mut text = built.text.take().unwrap_or_else(|| yaml::write(&built.value));
        if !text.contains('$') {
            return Ok(());
        }
        if self.keeps_own {
            let parts: Vec<_> =
                text.split("$${towline.").map(|part| part.replace("${towline.", "$${towline.")).collect();
            text = parts.join("$$$${towline.");
        }
        let mut replaced = |name: &str, result: &str| {
            if self.secret.contains(name) {
                context.secrets.borrow_mut().add(result.as_bytes());
            }
        };
        let mut unset = BTreeSet::new();
        let text = expand(&text, &self.values, self.is_strict, &mut replaced, &mut unset)?;
        if !unset.is_empty() && !self.is_incomplete {
            // What looks like a variable in a Secret may be a part of a password.
            let is_secret = built.value["kind"] == Kind::SECRET;
            let names = if is_secret { "a variable".into() } else { Vec::from_iter(unset).join(", ") };
            context.warn(built.diagnostic(&format!("not set, and so left empty: {names}")).to_string());
        }
        // The parser's own words may quote a value.
        match yaml::read(text.as_bytes()).into_iter().next() {
            Some(Ok(document)) if document.value.is_object() => built.value = document.value,
            _ => {
                return Err(
                    "it is not valid YAML once its variables are replaced; look for `: ` or a quote in one".into()
                );
            }
        }
        Ok(())
    }
}
