//! `helmCharts`. Each chart is staged as a local one, so kustomize pulls nothing and reads no Helm settings.

use serde_json::{Value, json};

use super::{
    folder::{ASIDE, Folder, ReferenceError, unreadable},
    references::{at, is_key, select},
    stage::Stage,
};
use crate::{
    document::Item,
    model::{Diagnostic, json::as_map, names},
    render::helm,
    source::join,
};

type Files = Vec<(String, Vec<u8>)>;

/// They say where a chart comes from or where Helm's plugins are, or make Helm print what it rendered.
const REPLACED: [&str; 7] = ["name", "repo", "version", "devel", "debug", "chartHome", "configHome"];

fn setting<'a>(value: &'a Value, field: &str) -> Option<&'a str> {
    select(value, field).into_iter().rev().find_map(|(_, value)| value.as_str()).filter(|text| !text.is_empty())
}

impl Stage<'_> {
    /// Rewrites `value`, which is that of a kustomization.
    pub fn charts(&mut self, folder: &Folder, item: &Item, value: &mut Value) -> Result<(), Diagnostic> {
        if let Some((route, _)) = select(value, "helmChartInflationGenerator").first() {
            return Err(
                item.key_diagnostic(route, "this form is deprecated, and towline does not read it; use `helmCharts`")
            );
        }
        let home = setting(&item.value, "helmGlobals.chartHome");
        for (route, _) in select(&item.value, "helmCharts.*") {
            let staged = self.chart(folder, home, at(value, &route));
            if self.context.is_void() {
                // Going on finds the other charts that are missing.
                continue;
            }
            staged.map_err(|why| why.into_diagnostic(item, &route))?;
            as_map(value).retain(|key, _| !is_key(key, "helmGlobals"));
            value["helmGlobals"] = json!({"chartHome": ASIDE});
        }
        Ok(())
    }

    /// Rewrites `value`, which is the config of a HelmChartInflationGenerator.
    pub fn chart_config(&mut self, folder: &Folder, item: &Item, value: &mut Value) -> Result<(), Diagnostic> {
        self.chart(folder, setting(&item.value, "chartHome"), value).map_err(|why| why.into_diagnostic(item, &[]))?;
        value["chartHome"] = ASIDE.into();
        Ok(())
    }

    fn chart(&mut self, folder: &Folder, home: Option<&str>, chart: &mut Value) -> Result<(), ReferenceError> {
        // kustomize hands it to Helm where a flag could stand.
        let releases = select(chart, "releaseName").into_iter().filter_map(|(_, name)| name.as_str());
        releases.filter(|name| !name.is_empty()).try_for_each(names::release_name)?;
        let (name, files) = self.chart_files(folder, home.unwrap_or("charts"), chart)?;
        let local_path = self.aside(folder, &format!("chart {chart} {home:?}"), &name);
        // kustomize needs a values.yaml, and Helm does not.
        self.put(folder, &join(&local_path, "values.yaml"), b"{}".into())?;
        files.into_iter().try_for_each(|(path, bytes)| self.put(folder, &join(&local_path, &path), bytes).map(drop))?;
        as_map(chart).retain(|key, _| !REPLACED.iter().any(|field| is_key(key, field)));
        chart["name"] = local_path.rsplit('/').next().into();
        let assumed = &self.context.env.assumed;
        if let Some((source, options)) = self.application {
            // What Argo CD says outranks what the kustomization does.
            let (version, apis) =
                source.capabilities(&options.kube_version, &options.api_versions).map_err(ReferenceError::first)?;
            for (field, value) in [("kubeVersion", json!(version)), ("apiVersions", json!(apis))] {
                if !value.is_null() && value != json!([]) {
                    as_map(chart).retain(|key, _| !is_key(key, field));
                    chart[field] = value;
                }
            }
        }
        let (version, apis) = match self.context.capabilities()? {
            Some(cluster) => (json!(cluster.version), json!(cluster.apis())),
            None => (json!(assumed.kube_version), json!(assumed.api_versions)),
        };
        for (field, default) in [("kubeVersion", version), ("apiVersions", apis)] {
            if select(chart, field).is_empty() && !default.is_null() {
                chart[field] = default;
            }
        }
        self.staged.has_charts = true;
        Ok(())
    }

    /// As in kustomize, a copy in the repository comes before a published chart. Also gives its name in messages.
    fn chart_files(&self, folder: &Folder, home: &str, chart: &Value) -> Result<(String, Files), ReferenceError> {
        let name = setting(chart, "name").ok_or("a chart needs a `name`")?;
        let repo = setting(chart, "repo");
        let version = setting(chart, "version");
        let path = folder.resolve(&match repo.and(version) {
            Some(version) => format!("{home}/{name}-{version}/{name}"),
            None => format!("{home}/{name}"),
        })?;
        let files = match (folder.reader.folder(&path).map_err(unreadable(&path))?, repo, version) {
            (Some(real), ..) => self.local_chart(folder, &real)?,
            (None, Some(repo), _) if self.application.is_some() => {
                let version = helm::resolve_version(self.context, repo, name, version.unwrap_or("*"))?;
                helm::published_files(self.context, repo, name, &version)?
            }
            (None, Some(repo), Some(version)) => helm::published_files(self.context, repo, name, version)?,
            (None, Some(_), None) => return Err("a published chart needs an exact `version`".into()),
            (None, None, _) => return Err(format!("there is no chart at {path}; add it, or give `repo`").into()),
        };
        if self.context.env.isolation.is_none() {
            return Ok((folder.name(&path), files));
        }
        let mut package = helm::Package::default();
        files.into_iter().try_for_each(|(path, bytes)| package.add(&path, bytes))?;
        let files = package.files_for(self.context).map(|(path, bytes)| (path.clone(), bytes.to_vec()));
        Ok((folder.name(&path), files.collect()))
    }

    /// With its dependencies.
    fn local_chart(&self, folder: &Folder, path: &str) -> Result<Files, ReferenceError> {
        let (_, package) =
            helm::assemble(self.context, &folder.reader, path, &[]).map_err(ReferenceError::Elsewhere)?;
        Ok(package.files.into_iter().map(|(path, bytes)| (path, bytes.into())).collect())
    }
}
