//! ApplicationSets. `spec` is part of the translation, and `generate` of the set's render, which gives it the files.

mod application;
mod check;
mod generators;
mod git;
mod parameters;
pub(super) mod strategy;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use git::{Repositories, Repository};
use serde_json::{Value, json};

use self::{generators::Generators, parameters::Filler};
use super::clusters::Cluster;
use crate::model::{
    Secrets,
    json::{items, text},
    names,
};

/// Gives the `sourceRepo` for a `repoURL` and a revision, or `None` for the RepoConfig's own commit.
pub(super) type SourceOf<'a> = &'a dyn Fn(&str, &str) -> Result<Option<Value>, String>;

/// The spec of the ManifestSync whose render yields the set's Applications. Each error begins with its field.
pub(super) fn spec(set: &Value, clusters: &[Cluster], source: SourceOf) -> Result<Value, Vec<String>> {
    let spec = &set["spec"];
    let used = check::set(spec)?;
    // Only a set that reads the clusters is rendered again when they change.
    let clusters = Vec::from_iter(clusters.iter().filter(|it| it.is_listed && used.clusters).map(listed));
    let mut wanted = used.repositories;
    if used.has_templated_repository {
        let mut noted = Noted::default();
        let filler = Filler::new(spec, &Secrets::default());
        for generator in items(&spec["generators"]) {
            // The render meets the same error, and can mask the secrets in it.
            let _ = Generators::new(&filler, &clusters, &mut noted).rows(generator, "");
        }
        for repository in noted.0 {
            wanted.entry(repository).or_insert("spec.generators".into());
        }
    }
    let mut repositories = Vec::new();
    let mut errors = Vec::new();
    for (Repository { url, revision }, field) in wanted {
        match source(&url, &revision) {
            Ok(repo) => repositories.push(json!({"url": url, "revision": revision, "sourceRepo": repo})),
            Err(why) => errors.push(format!("{field}: {why}")),
        }
    }
    if !errors.is_empty() {
        return Err(errors);
    }
    let mut translated = json!({"applicationSet": {"spec": spec, "clusters": clusters, "repositories": repositories}});
    // It covers a row that goes in the very commit that brings the policy.
    if never_deletes(spec) {
        translated["prune"] = json!("never");
    }
    Ok(translated)
}

fn never_deletes(spec: &Value) -> bool {
    spec["syncPolicy"]["applicationsSync"] == "create-update"
}

fn listed(cluster: &Cluster) -> Value {
    let mut annotations = cluster.annotations.clone();
    // It holds the Secret's credentials.
    annotations.remove(crate::model::marks::LAST_APPLIED);
    json!({
        "name": cluster.name, "server": cluster.server, "project": cluster.project, "hasSecret": cluster.has_secret,
        "labels": cluster.labels, "annotations": annotations,
    })
}

/// Finds the repositories that a matrix's rows name, by running the generators as if every repository were empty.
#[derive(Default)]
struct Noted(BTreeSet<Repository>);

impl Repositories for Noted {
    fn folders(&mut self, repository: &Repository, _: &str) -> Result<Vec<String>, String> {
        self.0.insert(repository.clone());
        Ok(Vec::new())
    }

    fn files(&mut self, repository: &Repository, pattern: &str) -> Result<Vec<String>, String> {
        self.folders(repository, pattern)
    }

    fn read(&mut self, _: &Repository, _: &str) -> Result<Vec<u8>, String> {
        Ok(Vec::new())
    }
}

pub(crate) struct Set<'a> {
    /// These two are as `spec` gave them.
    pub spec: &'a Value,
    pub clusters: &'a [Value],
    pub namespace: &'a str,
    pub secrets: &'a Secrets,
}

impl Set<'_> {
    /// Whether an Application's objects must outlast its row.
    pub fn never_deletes(&self) -> bool {
        never_deletes(self.spec)
    }

    /// The Applications. An error begins with its field, and may hold a secret.
    pub fn generate(&self, repositories: &mut dyn Repositories) -> Result<Vec<Value>, String> {
        let filler = Filler::new(self.spec, self.secrets);
        let mut generators = Generators::new(&filler, self.clusters, repositories);
        let mut applications = Vec::new();
        let mut named = BTreeMap::new();
        for (index, generator) in items(&self.spec["generators"]).iter().enumerate() {
            let field = format!("spec.generators[{index}]");
            let rows = generators.rows(generator, &field)?;
            // A mistyped path or label would otherwise remove every Application that it had made.
            if rows.is_empty() {
                return Err(format!("{field}: it yields nothing; correct it, or remove it if its last row has gone"));
            }
            generators::check_count(applications.len() + rows.len(), &field)?;
            let template = application::template(self.spec, generator);
            for (number, row) in rows.iter().enumerate() {
                let place = format!("{} of {field}", parameters::describe(row, number));
                let made = application::make(self, &template, &filler, row);
                let made = made.map_err(|(field, why)| format!("{field}: for {place}: {why}"))?;
                let name = text(&made["metadata"]["name"]).to_owned();
                let field = "spec.template.metadata.name";
                names::dns_subdomain(&name).map_err(|why| format!("{field}: for {place}: {why}; try `normalize`"))?;
                if let Some(first) = named.insert(name.clone(), place.clone()) {
                    return Err(format!("{field}: {first} and {place} both give {name}; add a parameter that differs"));
                }
                applications.push(made);
            }
        }
        Ok(applications)
    }
}
