//! Flux's and Argo CD's objects of any shape. None may look like a removed document because of a fault.

use std::sync::Arc;

use proptest::prelude::*;
use serde_json::Value;

use super::{Role, Translation, Yielded, argocd, flux};
use crate::{
    document::Imported,
    model::{
        DocumentId, DocumentKind, Object, Origin, Secrets,
        fuzz::{mutated_yaml, seeded},
        json::items,
    },
};

const FLUX: &str = "
- apiVersion: kustomize.toolkit.fluxcd.io/v1
  kind: Kustomization
  metadata: {name: k}
  spec:
    prune: true
    path: ./a
    sourceRef: {kind: ExternalArtifact, name: made}
    postBuild: {substituteFrom: [{kind: Secret, name: v}]}
    decryption: {provider: sops}
    healthChecks: [{apiVersion: apps/v1, kind: Deployment, name: w}]
- apiVersion: source.extensions.fluxcd.io/v1beta1
  kind: ArtifactGenerator
  metadata: {name: g}
  spec:
    sources: [{alias: a, kind: GitRepository, name: g}]
    artifacts: [{name: made, copy: [{from: '@a/apps/**', to: '@artifact/'}]}]
- apiVersion: source.toolkit.fluxcd.io/v1
  kind: GitRepository
  metadata: {name: g}
  spec: {url: 'https://h/a', ref: {semver: 1.x}, secretRef: {name: s}}
---
- apiVersion: helm.toolkit.fluxcd.io/v2
  kind: HelmRelease
  metadata: {name: h, namespace: ns}
  spec:
    targetNamespace: web
    chart: {spec: {chart: team/c, version: ^1, sourceRef: {kind: HelmRepository, name: r}}}
    valuesFrom: [{kind: Secret, name: v, targetPath: a.b}]
    upgrade: {timeout: 2m, remediation: {retries: 3}}
- apiVersion: source.toolkit.fluxcd.io/v1
  kind: HelmRepository
  metadata: {name: r, namespace: ns}
  spec: {type: oci, url: 'oci://h/'}
- apiVersion: fluxcd.controlplane.io/v1
  kind: FluxInstance
  metadata: {name: flux}
  spec: {kustomize: {patches: [{target: {name: helm-controller}, patch: 'value: --default-service-account=a'}]}}
---
- apiVersion: fluxcd.controlplane.io/v1
  kind: ResourceSet
  metadata: {name: r}
  spec:
    inputs: [{id: a}]
    resources: [{apiVersion: v1, kind: Namespace, metadata: {name: '<< inputs.id | lower >>'}}]
- apiVersion: notification.toolkit.fluxcd.io/v1beta3
  kind: Alert
  metadata: {name: a}
  spec: {providerRef: {name: p}, eventSources: [{kind: ResourceSet, name: '*'}], exclusionList: [^a.*]}
- apiVersion: notification.toolkit.fluxcd.io/v1beta3
  kind: Provider
  metadata: {name: p}
  spec: {type: slack, secretRef: {name: s}}";

const ARGO_CD: &str = r#"
- apiVersion: argoproj.io/v1alpha1
  kind: Application
  metadata: {name: a, finalizers: [resources-finalizer.argocd.argoproj.io]}
  spec:
    project: team
    source: {repoURL: 'git@h:a/b.git', targetRevision: 1.*, path: a, directory: {include: '{a,b}*.yaml'}}
    destination: {name: edge, namespace: web}
    syncPolicy: {automated: {prune: true}, syncOptions: [CreateNamespace=true]}
- apiVersion: argoproj.io/v1alpha1
  kind: AppProject
  metadata: {name: team}
  spec:
    sourceRepos: ['git@h:a/*', '!https://h/bad']
    destinations: [{server: '*', namespace: w*}]
    signatureKeys: [{keyID: 4AEE18F83AFDEB23}]
    syncWindows: [{kind: deny, schedule: '0 22 * * *', duration: 1h, applications: ['*']}]
- apiVersion: v1
  kind: Secret
  metadata: {name: edge, labels: {argocd.argoproj.io/secret-type: cluster}}
  stringData: {name: edge, server: 'https://edge', namespaces: 'web, db'}
---
- apiVersion: argoproj.io/v1alpha1
  kind: Application
  metadata: {name: a}
  spec:
    sources: [{repoURL: h/charts, chart: c, targetRevision: 1.2.3, helm: {valueFiles: [a.yaml]}}]
    destination: {server: 'https://kubernetes.default.svc'}
    ignoreDifferences: [{kind: Service, jsonPointers: [/spec/a~1b]}]
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: argocd-cm}
  data:
    resource.exclusions: '[{kinds: [A], clusters: [https*]}]'
    resource.customizations: 'a.io/B: {health.lua: a, ignoreDifferences: "jqPathExpressions: [.a.b]"}'
    resource.customizations.ignoreDifferences.apps_*: 'managedFieldsManagers: [m]'
    resource.customizations.health.argoproj.io_Application: obj.status.health.status
- apiVersion: v1
  kind: Secret
  metadata: {name: login, labels: {argocd.argoproj.io/secret-type: repo-creds}}
  stringData: {url: h/, password: a}"#;

fn origin() -> Origin {
    Origin { path: "a.yaml".into(), position: None }
}

/// Those of the manifests that a render would give to the translation.
fn yielded(manifests: &Value, parent: &DocumentId, roles: fn(&[Arc<Object>]) -> Vec<Role>) -> Vec<Yielded> {
    let objects = Vec::from_iter(items(manifests).iter().flat_map(|it| Object::new(it, origin())).map(Arc::new));
    let mut yielded = Vec::new();
    for (role, object) in roles(&objects).into_iter().zip(objects) {
        if matches!(role, Role::Translated | Role::Setting) {
            yielded.push(Yielded { parent: parent.clone(), object });
        }
    }
    yielded
}

/// Each object of these kinds stays known, and each document is valid or has an error to show.
fn check(yielded: &[Yielded], kinds: [DocumentKind; 3], translation: Translation) {
    let known = Vec::from_iter(translation.documents.iter().map(|it| &it.id).chain(&translation.unrecognised));
    for Yielded { object, .. } in yielded {
        if let Some(kind) = kinds.into_iter().find(|kind| kind.name() == object.kind.name()) {
            assert!(known.iter().any(|id| id.kind == kind && id.name == *object.name), "{} is lost", object.name);
        }
    }
    let origin = origin();
    for document in translation.documents {
        let read = document.spec.and_then(|spec| {
            let imported = Imported {
                id: document.id,
                spec,
                depends_on: document.depends_on,
                awaits_children: document.awaits_children,
                awaits: document.awaits,
                keep_when_removed: document.keep_when_removed,
                source_objects: document.sources,
                origin: &origin,
                secrets: Secrets::default(),
            };
            imported.read(None)
        });
        assert!(read.err().is_none_or(|errors| !errors.is_empty()));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_of_fluxs_objects_is_a_document_or_an_error(manifests in mutated_yaml(&[FLUX])) {
        let yielded = yielded(&manifests, &flux::root_id(), flux::roles);
        let translation = flux::translate(&yielded, &flux::Settings { path: "clusters/prod", strict: false });
        check(&yielded, DocumentKind::OF_FLUX, translation);
    }

    #[test]
    fn any_of_argo_cds_objects_is_a_document_or_an_error(manifests in mutated_yaml(&[ARGO_CD])) {
        let yielded = yielded(&manifests, &argocd::root_id(), argocd::roles);
        let clusters = items(&manifests).iter().filter_map(argocd::clusters::Cluster::from_secret).collect();
        let clusters = argocd::clusters::with_configured(clusters, &argocd::clusters::Configured::new(), true);
        let settings = argocd::Settings {
            kustomize_plugins: &[],
            health_check_exprs: &[],
            namespace: "argocd",
            live: &[],
            clusters: &clusters,
            is_own_source: &|_, _| false,
        };
        check(&yielded, DocumentKind::OF_ARGO_CD, argocd::translate(&yielded, &settings));
    }
}
