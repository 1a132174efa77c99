//! A HelmRelease as a ManifestSync.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    draft::{Draft, is_unset, patches, pick, put, secret_ref},
    remediation, sources,
    tree::{Item, text_or},
};
use crate::model::json::{items, text};

pub(super) const GROUP: &str = "helm.toolkit.fluxcd.io";

pub(super) fn translate(draft: &mut Draft) {
    let item = draft.item;
    let spec = item.spec();
    let target = text_or(&spec["targetNamespace"], &item.namespace);
    let mut helm = pick(spec, &["values"]);
    helm["releaseName"] = json!(release_name(item));
    chart(draft, &mut helm);
    let storage = text_or(&spec["storageNamespace"], &item.namespace);
    if storage != target {
        helm["storageNamespace"] = json!(storage);
    }
    put(&mut helm, "valuesFrom", values_from(item, target));
    put(&mut helm, "postRenderers", post_renderers(spec));
    helm["crds"] = json!(crds(spec));
    if spec["test"]["enable"] == true {
        helm["test"] = pick(&spec["test"], &["enable", "ignoreFailures"]);
        if let Some(ignores) = spec["upgrade"]["remediation"]["ignoreTestFailures"].as_bool() {
            helm["test"]["ignoreFailures"] = json!(ignores);
        }
    }
    if spec["install"]["disableWait"] == true || spec["upgrade"]["disableWait"] == true {
        helm["wait"] = json!(false);
        draft.spec["wait"] = json!(false);
    }
    draft.spec["helm"] = helm;
    draft.spec["defaultNamespace"] = json!(target);
    if spec["install"]["createNamespace"] != true {
        draft.spec["createNamespace"] = json!(false);
    }
    if spec["driftDetection"]["mode"] == "enabled" {
        put(&mut draft.spec, "ignore", spec["driftDetection"]["ignore"].clone());
    } else {
        draft.spec["drift"] = json!("report");
    }
    draft.copy(&["healthCheckExprs"]);
    remediation::translate(draft);
    draft.dependencies();
    draft.common_fields(GROUP);
}

fn release_name(item: &Item) -> String {
    let name = match (text(&item.spec()["releaseName"]), text(&item.spec()["targetNamespace"])) {
        ("", "") => item.name().to_owned(),
        ("", target) => format!("{target}-{}", item.name()),
        (given, _) => given.to_owned(),
    };
    match name.get(..40) {
        Some(start) if name.len() > 53 => format!("{start}-{}", hex::encode(&Sha256::digest(&name)[..6])),
        _ => name,
    }
}

fn values_from(item: &Item, target: &str) -> Vec<Value> {
    let mut all = Vec::new();
    for given in items(&item.spec()["valuesFrom"]) {
        let mut from = pick(given, &["kind", "name", "valuesKey", "targetPath", "optional", "literal"]);
        if item.namespace != target {
            from["namespace"] = json!(item.namespace);
        }
        all.push(from);
    }
    all
}

fn post_renderers(spec: &Value) -> Vec<Value> {
    let mut all = Vec::new();
    for given in items(&spec["postRenderers"]) {
        let mut kustomize = pick(&given["kustomize"], &["images"]);
        put(&mut kustomize, "patches", patches(&given["kustomize"]));
        if !is_unset(&kustomize) {
            all.push(json!({"kustomize": kustomize}));
        }
    }
    all
}

/// Flux has one policy for the install and one for upgrades, where towline has one for both.
fn crds(spec: &Value) -> &'static str {
    let install = &spec["install"];
    let by_default = if install["skipCRDs"] == true { "Skip" } else { "Create" };
    match (text_or(&install["crds"], by_default), text_or(&spec["upgrade"]["crds"], "Skip")) {
        (_, "CreateReplace") => "apply",
        ("Skip", "Skip") => "skip",
        _ => "create",
    }
}

fn chart(draft: &mut Draft, helm: &mut Value) {
    let item = draft.item;
    let template = &item.spec()["chart"]["spec"];
    let reference = &item.spec()["chartRef"];
    if template.is_null() == reference.is_null() {
        return draft.refuse("spec.chart", "give either `chart.spec` or `chartRef`");
    }
    match text(&reference["kind"]) {
        "" => chart_of(draft, helm, item, "spec.chart.spec.sourceRef", template),
        "HelmChart" => {
            if let Some(chart) = sources::find(draft, item, "spec.chartRef", reference) {
                chart_of(draft, helm, chart, "spec.sourceRef", chart.spec());
            }
        }
        kind => {
            let Some(source) = sources::files(draft, item, "spec.chartRef", reference) else { return };
            source.write(&mut draft.spec);
            draft.spec["sourcePath"] = json!(".");
            put(helm, "trackDigest", kind == "OCIRepository" && !draft.tree.flags.helm.ignores_chart_digest);
        }
    }
}

/// `chart` is the `spec` of a HelmChart, or the template for one, in `holder`.
fn chart_of(draft: &mut Draft, helm: &mut Value, holder: &Item, field: &str, chart: &Value) {
    let name = text(&chart["chart"]);
    let reference = &chart["sourceRef"];
    let older = Some(&chart["valuesFile"]).filter(|file| !is_unset(file));
    let files: Vec<_> = older.into_iter().chain(items(&chart["valuesFiles"])).cloned().collect();
    put(helm, "ignoreMissingValuesFiles", chart["ignoreMissingValuesFiles"] == true && !files.is_empty());
    put(helm, "chartValuesFiles", files);
    if reference["kind"] == "HelmRepository" {
        let Some(repository) = sources::find(draft, holder, field, reference) else { return };
        let url = text(&repository.spec()["url"]).trim_end_matches('/');
        // In a registry, a chart's name may start with folders.
        let (url, name) = match name.rsplit_once('/') {
            Some((folders, name)) if url.starts_with("oci://") => (format!("{url}/{folders}"), name),
            _ => (url.to_owned(), name),
        };
        helm["repo"] = json!(url);
        helm["chart"] = json!(name);
        helm["version"] = json!(text_or(&chart["version"], "*"));
        put(helm, "secretRef", secret_ref(repository, &repository.spec()["secretRef"]));
        put(&mut draft.spec, "verify", sources::verify(holder, &chart["verify"]));
    } else if chart["verify"].is_object() {
        draft
            .errors
            .push(holder.diagnostic("verify: only a chart from a HelmRepository is verified; move it to the source"));
    } else if let Some(source) = sources::files(draft, holder, field, reference) {
        source.write(&mut draft.spec);
        draft.spec["sourcePath"] = json!(sources::folder(name));
        if chart["reconcileStrategy"] == "Revision" {
            helm["trackDigest"] = json!(true);
        } else {
            draft.remarks.push("a change to the chart is applied at once, even without a new version".into());
        }
    }
}
