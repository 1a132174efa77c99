//! The variables of `postBuild`, and replacing them in a manifest as Flux does: in its YAML text.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    Built,
    envsubst::{Expanded, Work, expand},
};
use crate::{
    document::{Layout, ManifestSync, SubstituteFrom, SubstituteStrategy, is_variable_name},
    model::{
        Diagnostic, Digest, Kind, ObjectId, Secrets,
        json::{NODE, weight},
    },
    render::{RenderContext, cluster_data::ClusterData},
    yaml::{self, Step},
};

const SUBSTITUTE: &str = "kustomize.toolkit.fluxcd.io/substitute";
/// For one object. A dashboard may have hundreds of variables that are meant for another program.
const MOST_WARNINGS: usize = 5;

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
    work: Work,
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
            // The document's parent may have put a Secret's value there.
            variables.set(name, value, context.document.secrets.occur_in(value));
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
        match context.cluster_values(&id)? {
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
        Digest::of([json!([self.values, self.is_active, self.is_strict]).to_string()])
    }

    /// Marks what comes of a Secret's value, for the stored release that holds it and is not rendered again.
    pub fn mark_secrets(&self, context: &RenderContext) {
        for name in &self.secret {
            mark(&mut context.secrets.borrow_mut(), &self.values[name]);
        }
    }

    /// For other text that each object gets, which shares the variables' limit.
    pub fn spend(&self, bytes: usize) -> Result<(), String> {
        self.work.add(bytes)
    }

    pub fn are_over_limit(&self) -> bool {
        self.work.is_over_limit()
    }

    pub fn substitute(&self, context: &RenderContext, built: &mut Built) -> Result<(), Diagnostic> {
        let metadata = &built.value["metadata"];
        if !self.is_active || ["labels", "annotations"].iter().any(|field| metadata[field][SUBSTITUTE] == "disabled") {
            return Ok(());
        }
        let text = built.text.take().unwrap_or_else(|| yaml::write(&built.value));
        if !text.contains('$') {
            return Ok(());
        }
        let (value, expanded) = self.replace(text, &self.work).map_err(|why| self.explain(built, &why))?;
        self.mark_results(&mut context.secrets.borrow_mut(), &built.value, &value, &expanded);
        if !expanded.unset.is_empty() && !self.is_incomplete {
            self.report_unset(context, built)?;
        }
        built.value = value;
        Ok(())
    }

    fn replace(&self, mut text: String, work: &Work) -> Result<(Value, Expanded), String> {
        if self.keeps_own {
            let parts: Vec<_> =
                text.split("$${towline.").map(|part| part.replace("${towline.", "$${towline.")).collect();
            text = parts.join("$$$${towline.");
        }
        let expanded = expand(&text, &self.values, work)?;
        // The parser's own words may quote a value.
        match yaml::read(expanded.text.as_bytes()).into_iter().next() {
            Some(Ok(document)) if document.value.is_object() => {
                // Only aliases in a variable's value can make more than this.
                work.add(weight(&document.value).saturating_sub(NODE * expanded.text.len()))?;
                Ok((document.value, expanded))
            }
            _ => Err("it is not valid YAML once its variables are replaced; look for `: ` or a quote in one".into()),
        }
    }

    /// Puts an error down to the first field that fails when it stands alone.
    fn explain(&self, built: &Built, why: &str) -> Diagnostic {
        for field in fields(&built.value) {
            if self.are_over_limit() {
                break;
            }
            if self.replace(field.alone(), &self.work).is_err_and(|its| its == why) {
                return built.diagnostic_at(&field.path, why);
            }
        }
        built.diagnostic(why)
    }

    fn report_unset(&self, context: &RenderContext, built: &Built) -> Result<(), Diagnostic> {
        let work = Work::default();
        let mut found = Vec::new();
        for field in fields(&built.value) {
            let Ok((_, Expanded { unset, .. })) = self.replace(field.alone(), &work) else { continue };
            // What looks like a variable in a secret is a part of that secret.
            let is_secret = context.secrets.borrow().occur_in(field.text);
            let name = |name| if is_secret { "a variable".into() } else { format!("the variable `{name}`") };
            found.extend(unset.into_iter().map(|unset| (field.path.clone(), name(unset))));
        }
        if found.is_empty() {
            found.push((Vec::new(), "a variable".into()));
        }
        for (path, name) in found.into_iter().take(MOST_WARNINGS) {
            let advice = "set it, give a default as in `${NAME:=text}`, or write `$${` for the text itself";
            if self.is_strict {
                return Err(built.diagnostic_at(&path, &format!("{name} is not set; {advice}")));
            }
            let warning = built.diagnostic_at(&path, &format!("{name} is not set, so it is empty; {advice}"));
            let warning = context.secrets.borrow().scrub(&context.in_repository(warning).to_string());
            context.warn(warning);
        }
        Ok(())
    }

    fn mark_results(&self, secrets: &mut Secrets, before: &Value, after: &Value, expanded: &Expanded) {
        // A decrypted value with a `$` in it is no longer the text that is masked.
        let changed = if secrets.is_empty() { Vec::new() } else { fields(before) };
        let changed: Vec<_> = changed.into_iter().filter(|it| !it.is_key && secrets.occur_in(it.text)).collect();
        for field in changed {
            if let Ok((alone, _)) = self.replace(field.alone(), &self.work) {
                secrets.add_all(&alone);
            }
        }
        for (_, result) in expanded.replaced.iter().filter(|(name, _)| self.secret.contains(name)) {
            mark(secrets, result);
        }
        secrets.add_new_keys(before, after);
    }
}

/// Marks a value, and what is left of it when it is read as YAML: without its quotes or a comment, or split up.
fn mark(secrets: &mut Secrets, value: &str) {
    secrets.add(value.as_bytes());
    secrets.add(value.split(" #").next().unwrap_or(value).as_bytes());
    for quote in ["", "'", "\""] {
        for document in yaml::read(format!("- {quote}{value}{quote}\n").as_bytes()).into_iter().flatten() {
            secrets.add_all(&document.value);
        }
    }
}

/// A string or a key with a `$` in it.
struct Field<'a> {
    path: Vec<Step>,
    text: &'a str,
    is_key: bool,
}

impl Field<'_> {
    /// As the one field of a map.
    fn alone(&self) -> String {
        yaml::write(&if self.is_key { json!({self.text: "a"}) } else { json!({"a": self.text}) })
    }
}

fn fields(object: &Value) -> Vec<Field<'_>> {
    fn gather<'a>(value: &'a Value, path: &mut Vec<Step>, found: &mut Vec<Field<'a>>) {
        match value {
            Value::String(text) if text.contains('$') => found.push(Field { path: path.clone(), text, is_key: false }),
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    path.push(index.into());
                    gather(item, path, found);
                    path.pop();
                }
            }
            Value::Object(map) => {
                for (key, item) in map {
                    path.push(key.as_str().into());
                    if key.contains('$') {
                        found.push(Field { path: path.clone(), text: key, is_key: true });
                    }
                    gather(item, path, found);
                    path.pop();
                }
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    gather(object, &mut Vec::new(), &mut found);
    found
}
