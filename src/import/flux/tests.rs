//! Tests of the JSON that Flux's objects become.

use super::*;
use crate::{
    model::{Origin, Secrets, summarise},
    yaml,
};

const SETTINGS: Settings = Settings { path: "./clusters/prod", strict: false };
const OWN: &str = "sourceRef: {kind: GitRepository, name: flux-system, namespace: flux-system}";

fn parsed(text: &str) -> Value {
    yaml::read(text.as_bytes()).remove(0).unwrap().value
}

fn object(value: &Value) -> Arc<Object> {
    Arc::new(Object::new(value, Origin { path: "a.yaml".into(), position: None }).unwrap())
}

/// `id` is `Kind/namespace/name`, and `spec` is YAML without its braces.
fn manifest(id: &str, spec: &str) -> Value {
    let parts: Vec<_> = id.split('/').collect();
    let group = KINDS.iter().find(|(_, kinds)| kinds.contains(&parts[0])).map_or("apps", |(group, _)| group);
    json!({
        "apiVersion": format!("{group}/v1"),
        "kind": parts[0],
        "metadata": {"namespace": parts[1], "name": parts[2]},
        "spec": parsed(&format!("a: {{{spec}}}"))["a"],
    })
}

fn yielded(id: &str, spec: &str) -> Yielded {
    Yielded { parent: root_id(), object: object(&manifest(id, spec)) }
}

fn run(objects: &[(&str, &str)]) -> Translation {
    translate(&objects.iter().map(|(id, spec)| yielded(id, spec)).collect::<Vec<_>>(), &SETTINGS)
}

fn spec(objects: &[(&str, &str)]) -> Value {
    run(objects).documents.remove(0).spec.unwrap()
}

fn error(document: &Translated) -> String {
    summarise(document.spec.as_ref().unwrap_err())
}

fn names(ids: &[DocumentId]) -> Vec<String> {
    ids.iter().map(DocumentId::to_string).collect()
}

#[test]
fn the_root_as_bootstrap_defines_it_is_the_first_root() {
    let definition =
        format!("path: ./other, prune: true, interval: 10m, serviceAccountName: kustomize-controller, {OWN}");
    let source = "url: 'ssh://git@h/a/b', ref: {branch: main}, secretRef: {name: key}, proxySecretRef: {name: p}";
    let objects =
        [("Kustomization/flux-system/flux-system", &*definition), ("GitRepository/flux-system/flux-system", source)];
    assert_eq!(spec(&objects), root_spec(&SETTINGS));
    assert_eq!(
        summarise(&run(&objects).warnings),
        "a.yaml: Kustomization/flux-system/flux-system: no effect here: interval"
    );
}

#[test]
fn a_kustomization_keeps_the_defaults_of_flux() {
    let given = "prune: false, sourceRef: {kind: GitRepository, name: g}, serviceAccountName: sa, dependsOn: [{name: d}], \
        decryption: {provider: sops, secretRef: {name: age}}, postBuild: {substituteFrom: [{kind: Secret, name: v}]}, \
        healthChecks: [{kind: Deployment, name: w}, {apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, name: h}]";
    let source = "url: 'https://h/a/b', suspend: true, ignore: '*.md', secretRef: {name: login}";
    let document = run(&[("Kustomization/ns/k", given), ("GitRepository/ns/g", source)]).documents.remove(0);
    let expected = "
        sourcePath: .
        sourceRepo: {url: 'https://h/a/b?ref=refs/heads/master', secretRef: {name: login, namespace: ns}}
        ignoreFiles: {sourceignore: true, patterns: '*.md'}
        layout: flux
        prune: never
        deletionPolicy: Orphan
        paused: true
        wait: false
        healthChecks: [{kind: Deployment, name: w, namespace: ns}]
        serviceAccount: ns/sa
        decryption: {secretRef: {name: age, namespace: ns}}
        postBuild: {substituteFrom: [{kind: Secret, name: v, namespace: ns}]}
        commonMetadata: {labels: {kustomize.toolkit.fluxcd.io/name: k, kustomize.toolkit.fluxcd.io/namespace: ns}}";
    assert_eq!(document.spec.unwrap(), parsed(expected));
    assert_eq!(names(&document.depends_on), ["Kustomization/ns/d"]);
    assert_eq!(names(&document.awaits), ["HelmRelease/ns/h"]);
}

#[test]
fn a_mark_on_the_object_outranks_its_deletion_policy() {
    let mut value = manifest("Kustomization/ns/k", &format!("prune: false, deletionPolicy: Delete, {OWN}"));
    let policy = |value: &Value| {
        let mut translation = translate(&[Yielded { parent: root_id(), object: object(value) }], &SETTINGS);
        translation.documents.remove(0).spec.unwrap()["deletionPolicy"].clone()
    };
    assert_eq!(policy(&value), "Delete");
    value["metadata"]["labels"] = json!({"kustomize.toolkit.fluxcd.io/prune": "disabled"});
    assert_eq!(policy(&value), "Orphan");
}

#[test]
fn a_ref_is_chosen_in_the_order_of_flux() {
    for (kind, source, url) in [
        ("GitRepository", "url: 'https://h/a/b', ref: {branch: b, tag: t}", json!("https://h/a/b?ref=refs/tags/t")),
        ("GitRepository", "url: 'https://h/a/b', ref: {semver: 1.x, tag: t}", json!("https://h/a/b?semver=1.x")),
        ("GitRepository", "url: 'https://h/a/b', ref: {name: refs/heads/main}", Value::Null),
        ("OCIRepository", "url: 'oci://h/a'", json!("oci://h/a:latest")),
        ("OCIRepository", "url: 'oci://h/a', ref: {digest: 'sha256:1', semver: 1.x}", json!("oci://h/a@sha256:1")),
    ] {
        let spec = spec(&[
            ("Kustomization/ns/k", &format!("prune: true, sourceRef: {{kind: {kind}, name: s}}")),
            (&format!("{kind}/ns/s"), source),
            ("GitRepository/flux-system/flux-system", "url: 'ssh://git@h/a/b.git', ref: {branch: main}"),
        ]);
        assert_eq!(spec["sourceRepo"]["url"], url);
    }
}

#[test]
fn artifacts_and_includes_are_copies() {
    let generator = "sources: [{alias: a, kind: GitRepository, name: flux-system, namespace: flux-system}], artifacts: [\
        {name: other, copy: [{from: '@a/x', to: '@artifact/', strategy: Merge}]}, \
        {name: s, copy: [{from: '@a/apps/**', to: '@artifact/base/'}]}]";
    let user = |kind: &str| format!("prune: true, sourceRef: {{kind: {kind}, name: s}}");
    let made = spec(&[("Kustomization/ns/k", &user("ExternalArtifact")), ("ArtifactGenerator/ns/g", generator)]);
    assert_eq!(made["sourceCopies"], json!([{"from": "apps/**", "to": "base/"}]));
    let included = spec(&[
        ("Kustomization/ns/k", &user("GitRepository")),
        ("GitRepository/ns/s", "url: 'https://h/s', include: [{repository: {name: i}, fromPath: ./deploy}]"),
        ("GitRepository/ns/i", "url: 'https://h/i'"),
    ]);
    let expected = json!([
        {"from": "**", "to": "./", "sourceRepo": {"url": "https://h/s?ref=refs/heads/master"}},
        {"from": "deploy/**", "to": "i/", "sourceRepo": {"url": "https://h/i?ref=refs/heads/master"}},
    ]);
    assert_eq!((&included["sourceCopies"], &included["sourceRepo"]), (&expected, &Value::Null));
}

#[test]
fn a_helm_release_keeps_its_name_its_storage_and_its_drift() {
    let given = "targetNamespace: web, valuesFrom: [{kind: Secret, name: v}], values: {a: false}, \
        chart: {spec: {chart: team/c, sourceRef: {kind: HelmRepository, name: r}}}";
    let expected = "
        defaultNamespace: web
        createNamespace: false
        drift: report
        commonMetadata: {labels: {helm.toolkit.fluxcd.io/name: h, helm.toolkit.fluxcd.io/namespace: ns}}
        helm:
          {repo: 'oci://h/team', chart: c, version: '*', releaseName: web-h, storageNamespace: ns, crds: create,
           values: {a: false}, valuesFrom: [{kind: Secret, name: v, namespace: ns}]}";
    let repository = ("HelmRepository/ns/r", "type: oci, url: 'oci://h/'");
    assert_eq!(spec(&[("HelmRelease/ns/h", given), repository]), parsed(expected));
    let long = spec(&[(&format!("HelmRelease/ns/{}", "a".repeat(50)), given), repository]);
    assert_eq!(long["helm"]["releaseName"], format!("web-{}-baecf30271d4", "a".repeat(36)));
}

#[test]
fn what_is_not_obeyed_is_an_error_that_names_the_object_and_the_field() {
    let oci = "sourceRef: {kind: OCIRepository, name: signed}";
    for (given, expected) in [
        (
            format!("prune: true, {OWN}, kubeConfig: {{secretRef: {{name: a}}}}"),
            "Kustomization/ns/k: spec.kubeConfig: ",
        ),
        (format!("prune: true, {OWN}, dependsOn: [{{name: a, readyExpr: b}}]"), "spec.dependsOn[0].readyExpr: "),
        (format!("prune: true, {OWN}, suspnd: true"), "spec.suspnd: towline does not know this field; did you mean"),
        (format!("prune: 'true', {OWN}"), "spec.prune: it must be true or false"),
        (format!("prune: true, {OWN}, postBuild: [a]"), "spec.postBuild: it must be a map"),
        (OWN.into(), "spec.prune: it is missing"),
        ("prune: true".into(), "spec.sourceRef: it needs"),
        ("prune: true, sourceRef: {kind: Bucket, name: b}".into(), "spec.sourceRef: towline cannot read a Bucket"),
        (format!("prune: true, {oci}"), "a.yaml: OCIRepository/ns/signed: spec.verify.provider: "),
    ] {
        let translation =
            run(&[("Kustomization/ns/k", &given), ("OCIRepository/ns/signed", "url: a, verify: {provider: notation}")]);
        let document = &translation.documents[0];
        assert!(error(document).contains(expected) && !document.lacks_source, "{}", error(document));
    }
    assert!(run(&[("Kustomization/ns/k", &format!("prune: true, {oci}"))]).documents[0].lacks_source);
}

#[test]
fn a_spec_of_any_shape_is_an_error_and_no_panic() {
    for kind in ["Kustomization", "HelmRelease", "ResourceSet"] {
        for spec in [json!(null), json!(1), json!([]), json!({"commonMetadata": 1, "dependsOn": [1], "resources": [1]})]
        {
            let mut value = manifest(&format!("{kind}/ns/a"), "");
            value["spec"] = spec;
            let translation = translate(&[Yielded { parent: root_id(), object: object(&value) }], &SETTINGS);
            assert!(translation.documents[0].spec.is_err(), "{value}");
        }
    }
}

#[test]
fn the_flags_of_the_controllers_hold_and_a_tenant_stays_in_its_namespace() {
    let args = |account| format!("[--no-cross-namespace-refs=true, --default-service-account={account}]");
    let controller = |account| format!("template: {{spec: {{containers: [{{args: {}}}]}}}}", args(account));
    let local = "prune: true, sourceRef: {kind: GitRepository, name: g}";
    let by_tenant = |id, spec: &str| Yielded {
        parent: DocumentId::new(DocumentKind::Kustomization, Some("team"), "a"),
        ..yielded(id, spec)
    };
    let all = [
        yielded("Deployment/flux-system/kustomize-controller", &controller("default")),
        yielded("GitRepository/team/g", "url: 'https://h/a'"),
        yielded("Kustomization/team/a", local),
        yielded("Kustomization/team/b", &format!("prune: true, {OWN}")),
        by_tenant(
            "Kustomization/flux-system/c",
            &format!("prune: true, serviceAccountName: kustomize-controller, {OWN}"),
        ),
        by_tenant("Kustomization/flux-system/flux-system", &format!("prune: true, {OWN}")),
        by_tenant("Deployment/team/kustomize-controller", &controller("other")),
        by_tenant("HelmRelease/team/h", "chart: {spec: {chart: c, sourceRef: {kind: GitRepository, name: g}}}"),
    ];
    let documents = translate(&all, &SETTINGS).documents;
    let [a, b, c, h] = &documents[..] else { panic!("{documents:?}") };
    assert_eq!(a.spec.as_ref().unwrap()["serviceAccount"], "team/default");
    assert!(error(b).contains("--no-cross-namespace-refs"));
    assert!(error(c).contains("may define Flux's objects only in team"));
    assert!(error(h).contains("spec.serviceAccountName: "));
}

#[test]
fn a_second_controller_in_another_namespace_lifts_no_limit() {
    let controller = |args: &str| format!("template: {{spec: {{containers: [{{args: [{args}]}}]}}}}");
    let strict = controller("--no-cross-namespace-refs, --default-service-account=limited");
    let given = format!("prune: true, {OWN}");
    for (real, second, account) in [
        ("flux-system", "web", ""),
        ("flux-system", "web", "other"),
        ("flux-system", "apps", "other"),
        ("flux", "web", "kustomize-controller"),
        ("flux", "apps", "kustomize-controller"),
    ] {
        let lax = controller(&format!("--no-cross-namespace-refs=false, --default-service-account={account}"));
        let ids = [real, second].map(|namespace| format!("Deployment/{namespace}/kustomize-controller"));
        let objects = [
            ("Kustomization/flux-system/a", given.as_str()),
            ("Kustomization/team/b", given.as_str()),
            (ids[0].as_str(), strict.as_str()),
            (ids[1].as_str(), lax.as_str()),
        ];
        let documents = run(&objects).documents;
        assert_eq!(documents[0].spec.as_ref().unwrap()["serviceAccount"], "flux-system/limited", "{second} {account}");
        assert!(error(&documents[1]).contains("--no-cross-namespace-refs"), "{second} {account}");
    }
}

#[test]
fn what_a_tenants_refused_document_still_yields_stays_confined() {
    let given = format!("prune: true, {OWN}");
    let by = |namespace: &str, name: &str, id: &str| Yielded {
        parent: DocumentId::new(DocumentKind::Kustomization, Some(namespace), name),
        ..yielded(id, &given)
    };
    // The first lacks an account, and the second is in another namespace too.
    for namespace in ["team", "other"] {
        let all = [
            yielded("Kustomization/team/a", &format!("serviceAccountName: sa, {given}")),
            by("team", "a", &format!("Kustomization/{namespace}/inner")),
            by(namespace, "inner", &format!("Kustomization/{namespace}/near")),
            by(namespace, "inner", "Kustomization/flux-system/far"),
        ];
        let documents = translate(&all, &SETTINGS).documents;
        let [_, _, near, far] = &documents[..] else { panic!("{documents:?}") };
        assert!(error(near).contains("spec.serviceAccountName: "));
        assert!(error(far).contains("may define Flux's objects only in "));
    }
}

#[test]
fn a_tenant_cannot_stand_in_for_an_installation_that_is_rendered_after_it() {
    let tenant = DocumentId::new(DocumentKind::Kustomization, Some("team"), "a");
    let by_tenant = |id, spec: &str| Yielded { parent: tenant.clone(), ..yielded(id, spec) };
    let all = [
        yielded("Kustomization/team/a", &format!("prune: true, {OWN}")),
        by_tenant("FluxInstance/flux-system/flux", ""),
        by_tenant("Kustomization/flux-system/b", &format!("prune: true, {OWN}")),
        yielded("FluxInstance/flux-system/flux", "cluster: {multitenant: true}"),
    ];
    assert!(error(&translate(&all, &SETTINGS).documents[1]).contains("may define Flux's objects only in team"));
}

#[test]
fn a_template_neither_disguises_a_secret_nor_grows_without_end() {
    let mut secrets = Secrets::default();
    secrets.add(b"hunter2");
    let translated = |inputs: usize, data: &str| {
        let spec = format!("inputs: [{}], resources: [{{data: {{{data}}}}}]", "{a: hunter2},".repeat(inputs));
        let object = object(&manifest("ResourceSet/ns/r", &spec)).with_secrets(&secrets);
        translate(&[Yielded { parent: root_id(), object }], &SETTINGS).documents.remove(0)
    };
    assert_eq!(
        translated(1, "k: '<< inputs.a | b64enc >>'").spec.unwrap()["manifests"][0]["data"]["k"],
        "aHVudGVyMg=="
    );
    assert!(error(&translated(1, "k: '<< inputs.a | upper >>'")).contains("`upper`: it changes a secret"));
    assert!(error(&translated(1, "'<< inputs.a >>': v")).contains("the key of a map"));
    let long = format!("k: {}", "a".repeat(20_000));
    assert!(error(&translated(1000, &long)).contains("spec.resources[0]: the templates are over the limit"));
}

#[test]
fn the_charts_of_flux_are_left_out_but_their_settings_count() {
    let values = "instance: {kustomize: {patches: [{target: {name: helm-controller}, patch: \
        'value: --feature-gates=A=true,DisableChartDigestTracking=true'}]}}";
    let flux = format!("chartRef: {{kind: OCIRepository, name: f}}, values: {{{values}}}");
    let objects = [
        ("HelmRelease/ns/h", "chartRef: {kind: OCIRepository, name: c}, dependsOn: [{name: flux}]"),
        ("OCIRepository/ns/c", "url: 'oci://h/c'"),
        ("HelmRelease/ns/flux", &flux),
        ("OCIRepository/ns/f", "url: 'oci://h/charts/flux-instance', verify: {provider: cosign}"),
    ];
    assert_eq!(spec(&objects[..2])["helm"]["trackDigest"], true);
    assert_eq!(spec(&objects)["helm"]["trackDigest"], Value::Null);
    let Translation { documents, warnings, .. } = run(&objects);
    assert!(documents.len() == 1 && documents[0].depends_on.is_empty());
    assert!(summarise(&warnings).contains("HelmRelease/ns/flux: it is part of Flux itself"));
}

#[test]
fn the_installation_is_left_out_but_not_what_documents_read() {
    let labels = json!({"app.kubernetes.io/part-of": "flux", "app.kubernetes.io/instance": "flux-system"});
    for (api_version, kind, name, flag, role) in [
        ("v1", "Namespace", "flux-system", "", Role::Ordinary),
        ("v1", "ConfigMap", "vars", "", Role::Ordinary),
        ("monitoring.coreos.com/v1", "PodMonitor", "flux", "", Role::Ordinary),
        ("infra.contrib.fluxcd.io/v1", "Terraform", "a", "", Role::Ordinary),
        ("helm.toolkit.fluxcd.io/v2", "Helmrelease", "a", "", Role::Ordinary),
        ("rbac.authorization.k8s.io/v1", "ClusterRole", "crd-controller", "", Role::Installation),
        ("networking.k8s.io/v1", "NetworkPolicy", "allow-egress", "", Role::Installation),
        (
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            "buckets.source.toolkit.fluxcd.io",
            "",
            Role::Installation,
        ),
        ("apps/v1", "Deployment", "helm-controller", "--watch-all-namespaces=true", Role::Installation),
        ("apps/v1", "Deployment", "helm-controller", "--no-cross-namespace-refs", Role::Translated),
    ] {
        let spec = json!({"template": {"spec": {"containers": [{"args": [flag]}]}}});
        let metadata = json!({"name": name, "labels": labels});
        let value = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        assert_eq!(roles(&[object(&value)]), [role], "{kind}");
    }
}

#[test]
fn a_resource_set_is_filled_in_once_for_each_input() {
    let given = "inputs: [{id: a, count: '2', more: {x: 1}}, {id: b, count: 3, more: {}}], resources: [{kind: Shared}, {\
        kind: A, metadata: {name: 'n-<< inputs.id | upper >>'}, number: '<< inputs.count >>', \
        text: '<< inputs.count | quote >>', more: '<< inputs.more | toYaml | nindent 4 >>', \
        list: '<< range $i := until 2 >>x<< $i >><< end >>', branch: '<< if eq inputs.id \"a\" >>one<< else >><< get inputs \"no\" | default \"two\" >><< end >>'}]";
    let expected = json!([
        {"kind": "Shared"},
        {"kind": "A", "metadata": {"name": "n-A"}, "number": 2, "text": "2", "more": {"x": 1}, "list": "x0x1", "branch": "one"},
        {"kind": "A", "metadata": {"name": "n-B"}, "number": 3, "text": "3", "more": {}, "list": "x0x1", "branch": "two"},
    ]);
    assert_eq!(spec(&[("ResourceSet/ns/r", given)])["manifests"], expected);
    for (action, expected) in [("inputs.no", "no parameter `no`"), ("inputs | nothing", "`nothing`"), ("now", "`now`")]
    {
        let translation = run(&[("ResourceSet/ns/r", &format!("resourcesTemplate: 'a: << {action} >>'"))]);
        assert!(error(&translation.documents[0]).contains(expected), "{action}");
    }
}

#[test]
fn what_aliases_make_counts_towards_a_resource_sets_limit() {
    let template = format!("[&a {}, {}]", "a".repeat(10_000), ["*a"; 100].join(", "));
    let given = format!("inputs: [{}], resourcesTemplate: '{template}'", ["{}"; 20].join(", "));
    assert!(error(&run(&[("ResourceSet/ns/r", &given)]).documents[0]).contains("limit of 16 MiB"));
}

#[test]
fn a_helm_release_is_rolled_back_only_where_flux_would_roll_it_back() {
    let translated = |more: &str| {
        let release = format!("chartRef: {{kind: OCIRepository, name: c}}, {more}");
        run(&[("HelmRelease/ns/h", &release), ("OCIRepository/ns/c", "url: 'oci://h/c'")])
    };
    let back = |retries: u32, timeout: &str| json!({"onFailure": "rollback", "retries": retries, "timeout": timeout});
    for (more, rollout, remark) in [
        ("upgrade: {remediation: {retries: 3}}", back(3, "5m"), ""),
        ("timeout: 1m, upgrade: {remediation: {retries: -1}}", back(u32::MAX, "1m"), ""),
        ("timeout: 1m, upgrade: {timeout: 2m, remediation: {remediateLastFailure: true}}", back(0, "2m"), ""),
        ("upgrade: {remediation: {retries: 1, remediateLastFailure: false}}", back(1, "5m"), "rolled back too"),
        ("timeout: 1m, upgrade: {remediation: {retries: 0}}", Value::Null, "no effect here: timeout"),
        ("upgrade: {remediation: {retries: 3, strategy: uninstall}}", Value::Null, "never uninstalled"),
        ("upgrade: {remediation: {retries: 3}, strategy: {name: RetryOnFailure}}", Value::Null, ""),
        ("install: {remediation: {retries: 3}}", Value::Null, "no effect here: install.remediation"),
    ] {
        let Translation { documents, warnings, .. } = translated(more);
        assert_eq!(documents[0].spec.as_ref().unwrap()["rollout"], rollout, "{more}");
        assert!(summarise(&warnings).contains(remark) && warnings.is_empty() == remark.is_empty(), "{more}");
    }
    for (more, field) in [("retries: x}", "remediation.retries"), ("retries: 1}, timeout: soon", "timeout")] {
        let error = error(&translated(&format!("upgrade: {{remediation: {{{more}}}")).documents[0]);
        assert!(error.contains(&format!("spec.upgrade.{field}: ")), "{error}");
    }
}
