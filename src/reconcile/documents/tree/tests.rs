//! Tests of the children that a parent's render defines.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::{Value, json};

use super::{Found, MOST_DOCUMENTS, Yield, find_children};
use crate::{
    document::{API_VERSION, parse_documents},
    import::{Translation, flux},
    model::{ChartRange, DocumentId, DocumentKind, Object, Origin, Secrets},
};

fn manifest(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// What one parent defines with these manifests, if it has decrypted `secret`.
fn found(manifests: &[Value], secret: &str) -> Found {
    let parent = manifest(API_VERSION, "ManifestSync", "parent", json!({"sourcePath": "a", "yieldsDocuments": true}));
    let document = parse_documents("a.yaml", parent.to_string().as_bytes()).remove(0).read.unwrap();
    let mut secrets = Secrets::default();
    secrets.add(secret.as_bytes());
    let mut objects = Vec::new();
    for value in manifests {
        let object = Object::new(value, Origin { path: "b.yaml".into(), position: None }).unwrap();
        objects.push(Arc::new(object).with_secrets(&secrets));
    }
    let tops = BTreeSet::from([document.id.clone()]);
    let yields = BTreeMap::from([(document.id.clone(), Yield { document, objects: objects.into() })]);
    let settings = flux::Settings { path: "a", strict: false };
    find_children(&tops, &yields, BTreeMap::new(), &|it| flux::translate(it, &settings), &|_| None)
}

#[test]
fn a_secret_url_is_masked_in_the_form_in_which_a_chart_is_fetched_from_it() {
    for url in ["https://example.com/hunter2/", "https://Example.com:443/hunter2"] {
        let helm = json!({"helm": {"repo": url, "chart": "web", "version": "1.x"}});
        let chart = json!({"chart": {"spec": {"chart": "web", "sourceRef": {"kind": "HelmRepository", "name": "r"}}}});
        let mut manifests = [
            manifest(API_VERSION, "ManifestSync", "web", helm),
            manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "web", chart),
            manifest("source.toolkit.fluxcd.io/v1", "HelmRepository", "r", json!({"url": url})),
        ];
        for of_flux in &mut manifests[1..] {
            of_flux["metadata"]["namespace"] = "ns".into();
        }
        let children = found(&manifests, url).children;
        assert_eq!(children.len(), 2);
        for (id, child) in children {
            let chart = ChartRange::new(url, "web", "1.x").unwrap().hiding(&child.read.unwrap().secrets);
            assert_eq!(chart.secrets.scrub(&chart.repo), "***", "{id} {url}");
        }
    }
}

#[test]
fn the_first_document_over_the_limit_is_named() {
    let read = |name: &str| {
        let head = "apiVersion: towline.dev/v1alpha1\nkind: ManifestSync\nspec: {sourcePath: a}";
        let text = format!("{head}\nmetadata: {{name: {name}}}\n");
        parse_documents("a.yaml", text.as_bytes()).remove(0).read.unwrap()
    };
    let object = |name: &str| {
        let item = read(name).item.clone();
        Arc::new(Object::new(&item.value, item.origin()).unwrap())
    };
    let id = |number: usize| DocumentId::new(DocumentKind::ManifestSync, None, &format!("top{number}"));
    let tops = BTreeSet::from_iter((1..MOST_DOCUMENTS).map(id));
    let too_many = |names: &[&str]| {
        let objects = names.iter().copied().map(object).collect();
        let yields = BTreeMap::from([(id(1), Yield { document: read("top1"), objects })]);
        find_children(&tops, &yields, BTreeMap::new(), &|_| Translation::default(), &|_| None).too_many
    };
    assert_eq!(too_many(&["a"]), None);
    let message = too_many(&["a", "b", "c"]).unwrap().message;
    assert!(message.starts_with("ManifestSync/b: it is over the limit of 20,000 documents"), "{message}");
}
