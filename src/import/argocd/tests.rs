//! Tests of the JSON that Argo CD's objects become.

use serde_json::{Value, json};

use super::{clusters::Cluster, *};
use crate::{
    document::{Document, Imported},
    import::Translated,
    model::{Origin, Secrets, summarise},
    yaml,
};

const OWN: &str = "source: {repoURL: 'https://h/own', path: a}";
const HOME: &str = "destination: {name: in-cluster, namespace: web}";
const ADMIN: &str = "destination: {name: in-cluster, namespace: argocd}";

fn parsed(text: &str) -> Value {
    yaml::read(format!("a: {{{text}}}").as_bytes()).remove(0).unwrap().value["a"].clone()
}

/// `metadata` and `rest` are YAML without their braces.
fn object(kind: &str, metadata: &str, rest: &str) -> Arc<Object> {
    let version = if kind.starts_with("App") { "argoproj.io/v1alpha1" } else { "v1" };
    let value = parsed(&format!("apiVersion: {version}, kind: {kind}, metadata: {{{metadata}}}, {rest}"));
    Arc::new(Object::new(&value, Origin { path: "a.yaml".into(), position: None }).unwrap())
}

fn top(kind: &str, metadata: &str, rest: &str) -> Yielded {
    Yielded { parent: root_id(), object: object(kind, metadata, rest) }
}

fn app(metadata: &str, spec: &str) -> Yielded {
    top("Application", metadata, &format!("spec: {{{spec}}}"))
}

fn under(parent: &str, yielded: Yielded) -> Yielded {
    Yielded { parent: DocumentId::new(DocumentKind::Application, Some("argocd"), parent), ..yielded }
}

fn config_map(data: Value) -> Yielded {
    top("ConfigMap", "name: argocd-cm", &format!("data: {data}"))
}

fn run(yielded: &[Yielded]) -> Translation {
    let cluster = |name: &str, server: &str, selector| Cluster {
        name: name.into(),
        server: server.into(),
        selector,
        ..Cluster::default()
    };
    let clusters = [
        cluster("in-cluster", "https://kubernetes.default.svc", None),
        cluster("edge", "https://edge", Some(json!({"matchLabels": {"name": "edge"}}))),
    ];
    let settings = Settings {
        kustomize_plugins: &["build".into()],
        health_check_exprs: &[json!({"apiVersion": "cel.io/v1", "kind": "Thing", "current": "true"})],
        namespace: "argocd",
        live: &[],
        clusters: &clusters,
        is_own_source: &|url, _| url == "https://h/own",
    };
    translate(yielded, &settings)
}

/// The strict reader must accept it.
fn read(translated: &Translated) -> Arc<Document> {
    let imported = Imported {
        id: translated.id.clone(),
        spec: translated.spec.clone().unwrap(),
        depends_on: Vec::new(),
        awaits_children: false,
        awaits: Vec::new(),
        keep_when_removed: false,
        source_objects: Vec::new(),
        origin: &Origin { path: "a.yaml".into(), position: None },
        secrets: Secrets::default(),
    };
    imported.read(None).unwrap()
}

fn spec(yielded: &[Yielded]) -> Value {
    let document = run(yielded).documents.remove(0);
    read(&document);
    document.spec.unwrap()
}

fn error(document: &Translated) -> String {
    summarise(document.spec.as_ref().unwrap_err())
}

#[test]
fn an_application_keeps_the_defaults_of_argo_cd() {
    for (policy, expected) in [
        ("", "manual: true, prune: never, drift: report"),
        ("automated: {enabled: false, prune: true, selfHeal: true}", "manual: true, prune: never, drift: report"),
        ("automated: {}", "prune: never, drift: report"),
        ("automated: {prune: true, selfHeal: true}", ""),
        ("automated: {prune: true}, syncOptions: [Prune=false]", "prune: never, drift: report"),
    ] {
        let spec = spec(&[app("name: a", &format!("{OWN}, {HOME}, syncPolicy: {{{policy}}}"))]);
        for key in ["manual", "prune", "drift", "allow", "clusters"] {
            assert_eq!(spec[key], parsed(expected)[key], "{policy}: {key}");
        }
        assert_eq!((&spec["deletionPolicy"], &spec["createNamespace"]), (&json!("Orphan"), &json!(false)));
    }
}

#[test]
fn the_finalizer_deletes_only_where_the_parent_would_delete_the_application() {
    let finalizer = "finalizers: [resources-finalizer.argocd.argoproj.io/background]";
    for (marks, policy, is_kept) in [("", "", true), (finalizer, "", false), ("", "automated: {prune: true}", false)] {
        let parent = app(&format!("name: p, {marks}"), &format!("{OWN}, {ADMIN}, syncPolicy: {{{policy}}}"));
        let child = under("p", app(&format!("name: c, {finalizer}"), "bad: 1"));
        assert_eq!(run(&[parent, child]).documents[1].keep_when_removed, is_kept, "{marks} {policy}");
    }
}

#[test]
fn an_application_under_the_kind_of_a_project_is_not_removed() {
    let found = run(&[top("AppProject", "name: a", &format!("spec: {{{OWN}, {HOME}}}")), team("")]).unrecognised;
    assert!(found.contains(&DocumentId::new(DocumentKind::Application, Some("argocd"), "a")));
    assert!(found.iter().all(|id| id.name == "a"));
}

#[test]
fn a_set_that_never_deletes_keeps_a_row_that_goes_in_the_same_commit() {
    let rest = "generators: [{list: {elements: [{row: a}]}}], template: {metadata: {name: a}, spec: {project: p}}";
    for (policy, prune) in [("create-update", json!("never")), ("sync", Value::Null)] {
        let given = format!("spec: {{syncPolicy: {{applicationsSync: {policy}}}, {rest}}}");
        assert_eq!(spec(&[top("ApplicationSet", "name: s", &given)])["prune"], prune);
    }
}

#[test]
fn what_a_parent_would_not_apply_does_nothing() {
    let skip = "annotations: {argocd.argoproj.io/hook: Skip}";
    let found = run(&[
        app(&format!("name: p, {skip}"), &format!("{OWN}, {ADMIN}")),
        under("p", app(&format!("name: c, {skip}"), &format!("{OWN}, {HOME}"))),
        under("p", top("AppProject", &format!("name: default, {skip}"), "spec: {}")),
    ]);
    let paused = Vec::from_iter(found.documents.iter().map(|it| it.spec.as_ref().unwrap()["paused"] == true));
    assert_eq!(paused, [false, true]);
}

#[test]
fn sources_get_their_refs_and_logins() {
    let secret = |name: &str, kind: &str, keys: &str| {
        let metadata = format!("name: {name}, labels: {{argocd.argoproj.io/secret-type: {kind}}}");
        top("Secret", &metadata, &format!("stringData: {{password: hunter2, {keys}}}"))
    };
    let sources = "sources: [{repoURL: 'git@h:a/b.git', targetRevision: '1.*', ref: v}, \
        {repoURL: ghcr.io/o, chart: c, targetRevision: 1.2.3}, {repoURL: 'oci://r.io/a', targetRevision: v1, path: .}]";
    let spec = spec(&[
        app("name: a", &format!("{sources}, destination: {{server: 'https://edge/'}}")),
        secret("all", "repo-creds", "url: 'ssh://git@h/a'"),
        secret("theirs", "repository", "url: 'git@h:a/b', project: other"),
        secret("chart", "repository", "url: ghcr.io/o"),
    ]);
    let expected = "url: 'git@h:a/b.git?semver=1.*', secretRef: {name: all, namespace: argocd}";
    assert_eq!(spec["sources"][0]["sourceRepo"], parsed(expected));
    let expected = "repo: 'oci://ghcr.io/o', name: c, version: 1.2.3, secretRef: {name: chart, namespace: argocd}";
    assert_eq!(spec["sources"][1]["chart"], parsed(expected));
    assert_eq!(spec["sources"][2]["sourceRepo"], parsed("url: 'oci://r.io/a:v1'"));
    assert!(spec["clusters"].is_object() && !spec.to_string().contains("hunter2"));
}

#[test]
fn a_login_for_all_repositories_of_a_host_goes_to_no_other_host() {
    for (prefix, url, has_login) in [
        ("https://h.com/", "https://h.com/a/b", true),
        ("https://h.com", "https://h.com:8443/a/b", true),
        ("https://h.com/team-", "https://h.com/team-a/b", true),
        ("git@h.com", "git@h.com:a/b", true),
        ("https://h.com/", "https://h.com.example/a/b", false),
        ("git@h.com", "ssh://git@h.com@example/a/b", false),
    ] {
        let metadata = "name: all, labels: {argocd.argoproj.io/secret-type: repo-creds}";
        let spec = spec(&[
            app("name: a", &format!("source: {{repoURL: '{url}', path: a}}, {HOME}")),
            top("Secret", metadata, &format!("stringData: {{password: hunter2, url: '{prefix}'}}")),
        ]);
        assert_eq!(spec["sources"][0]["sourceRepo"]["secretRef"].is_object(), has_login, "{prefix} {url}");
    }
}

#[test]
fn what_is_not_obeyed_is_refused_by_name() {
    for (given, expected) in [
        (format!("{OWN}, {HOME}, syncPolicy: {{automatd: {{}}}}"), "did you mean `automated`"),
        (format!("{OWN}, {HOME}, syncPolicy: {{syncOptions: [Prune=confirm]}}"), "Prune=confirm"),
        (format!("{OWN}, {HOME}, sourceHydrator: {{}}"), "spec.sourceHydrator"),
        (format!("{OWN}, {HOME}, ignoreDifferences: [{{kind: A, jqPathExpressions: ['.a | keys']}}]"), "`keys`"),
        (format!("{OWN}, destination: {{name: moon}}"), "no cluster moon"),
        (format!("{HOME}, source: {{repoURL: 'https://h/own', path: a, plugin: {{name: x}}}}"), "kustomizePlugins"),
        (format!("{HOME}, source: {{repoURL: 'https://u:hunter2@h/a', path: a}}"), "no credentials"),
        (format!("{OWN}, {HOME}, project: gone"), "AppProject gone"),
    ] {
        let document = run(&[app("name: a", &given)]).documents.remove(0);
        let error = error(&document);
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        assert_eq!(document.lacks_source, given.contains("gone"));
    }
}

fn team(more: &str) -> Yielded {
    let spec = "sourceRepos: ['https://h/*', '!https://h/bad'], \
        destinations: [{server: '*', namespace: 'w*'}, {server: '!https://edge', namespace: web}]";
    top("AppProject", "name: team", &format!("spec: {{{spec}, {more}}}"))
}

#[test]
fn a_project_limits_sources_destinations_and_objects() {
    for (metadata, given, expected) in [
        ("", format!("{HOME}, source: {{repoURL: 'https://h/bad.git', path: a}}"), "sourceRepos"),
        ("", format!("{OWN}, {ADMIN}"), "the namespace argocd"),
        ("", format!("{OWN}, destination: {{name: edge, namespace: web}}"), "of the cluster edge"),
        ("namespace: web", format!("{OWN}, {HOME}"), "sourceNamespaces"),
    ] {
        let translation = run(&[app(&format!("name: a, {metadata}"), &format!("project: team, {given}")), team("")]);
        assert!(error(&translation.documents[0]).contains(expected), "{given}");
    }
    let tenant =
        app("name: a", &format!("project: team, {OWN}, {HOME}, syncPolicy: {{syncOptions: [CreateNamespace=true]}}"));
    assert!(error(&run(&[tenant.clone(), team("syncWindows: [{}]")]).documents[0]).contains("syncWindows"));
    let document = read(&run(&[tenant, team("namespaceResourceBlacklist: [{kind: Secret}]")]).documents[0]);
    assert!(!document.policy().creates_namespace);
    for (kind, metadata, is_allowed) in
        [("ConfigMap", "", true), ("ConfigMap", "namespace: x", false), ("Secret", "", false), ("Namespace", "", false)]
    {
        let checked = document.check_allowed([object(kind, &format!("name: o, {metadata}"), "")].iter());
        assert_eq!(checked.is_ok(), is_allowed, "{kind} {metadata}");
        assert!(checked.err().is_none_or(|found| summarise(&found).contains("/o: the project team")));
    }
}

#[test]
fn a_tenant_cannot_widen_its_rights() {
    let wide = "spec: {sourceRepos: ['*'], destinations: [{server: '*', namespace: '*'}]}";
    let translation = run(&[
        app("name: tenant", &format!("project: team, {OWN}, {HOME}")),
        app("name: admin", &format!("{OWN}, {ADMIN}")),
        under("tenant", top("AppProject", "name: team, namespace: argocd", wide)),
        under("tenant", top("ConfigMap", "name: argocd-cm, namespace: argocd", "data: {installationID: x}")),
        under("tenant", app("name: free, namespace: argocd", &format!("{OWN}, {ADMIN}"))),
        under("admin", team("")),
    ]);
    let tenant = &translation.documents[0];
    assert_eq!(tenant.spec.as_ref().unwrap()["allow"]["namespaces"], json!(["w*", "web"]));
    assert!(tenant.may_be_tenant && tenant.definers == [translation.documents[1].id.clone()]);
    assert!(error(&translation.documents[2]).contains("the project team does not allow the namespace argocd"));
    assert_eq!((translation.errors.len(), translation.confining.len()), (2, 0));
}

#[test]
fn argocd_cm_reaches_every_application() {
    let data = json!({
        "kustomize.buildOptions": "--enable-helm",
        "resource.exclusions": "[{kinds: [A]}, {kinds: [B], clusters: ['https://edge']}]",
        "resource.customizations.ignoreDifferences.all": "managedFieldsManagers: [m]",
        "resource.customizations.ignoreDifferences._Service": "jqPathExpressions: ['.spec.ports[].port']",
        "resource.customizations.health.lua.io_Thing": "return {}",
        "resource.customizations.health.cel.io_Thing": "return {}",
        "resource.customizations.health.argoproj.io_Application": "hs.status = obj.status.health.status",
    });
    let in_wave = |name: &str, wave: i32| {
        app(
            &format!("name: {name}, annotations: {{argocd.argoproj.io/sync-wave: '{wave}'}}"),
            &format!("{OWN}, {HOME}"),
        )
    };
    let translation = run(&[in_wave("c", 5), in_wave("a", -1), in_wave("b", 0), config_map(data)]);
    let last = &translation.documents[0];
    assert!(last.awaits_children && last.depends_on == [translation.documents[2].id.clone()]);
    assert!(matches!(&translation.errors[..], [error] if error.message.contains("health.lua.io_Thing")));
    assert_eq!(translation.confining, [root_id()]);
    let spec = last.spec.as_ref().unwrap();
    assert_eq!(spec["application"]["exclusions"], json!([{"apiGroups": [], "kinds": ["A"]}]));
    let objects = read(last).with_rules([object("Service", "name: s", ""), object("Pod", "name: p", "")].into());
    assert_eq!(objects.iter().map(|it| it.rules.ignored_fields.len()).collect::<Vec<_>>(), [2, 1]);
    assert!(objects[0].rules.ignored_fields[0].is_only_drift);
}

#[test]
fn an_application_may_render_itself_and_the_settings_that_are_refused() {
    let own = app("name: root", &format!("{OWN}, {ADMIN}"));
    let settings = under("root", config_map(json!({"resource.inclusions": "- kinds: [A]"})));
    let translation =
        run(&[own.clone(), under("root", own), settings, under("root", app("name: a", &format!("{OWN}, {HOME}")))]);
    assert!(translation.documents[0].spec.is_ok() && translation.warnings.is_empty());
    assert!(error(&translation.documents[1]).contains("resource.inclusions"));
}

#[test]
fn only_argo_cd_itself_is_left_out() {
    let part = "labels: {app.kubernetes.io/part-of: argocd}";
    for (kind, metadata, role) in [
        ("Service", format!("name: argocd-server, {part}"), Role::Installation),
        ("Service", format!("name: mine, {part}"), Role::Ordinary),
        ("Job", "name: init, labels: {helm.sh/chart: argo-cd-9.0.0}".into(), Role::Installation),
        ("Service", "name: r, labels: {helm.sh/chart: argo-rollouts-2.0.0}".into(), Role::Ordinary),
        ("Secret", format!("name: argocd-redis, {part}"), Role::Ordinary),
        ("ConfigMap", format!("name: argocd-cm, {part}"), Role::Setting),
        ("AppProject", "name: p".into(), Role::Translated),
    ] {
        assert_eq!(roles(&[object(kind, &metadata, "")]), [role], "{metadata}");
    }
}

#[test]
fn a_sync_window_is_for_the_applications_that_its_globs_match() {
    let windows = |fields: &str| {
        let project = team(&format!("syncWindows: [{{kind: deny, schedule: '0 22 * * *', duration: 1h, {fields}}}]"));
        run(&[app("name: shop", &format!("project: team, {OWN}, {HOME}")), project]).documents.remove(0)
    };
    for (fields, is_matched) in [
        ("description: none", false),
        ("applications: ['s*'], namespaces: [other]", true),
        ("applications: ['s*'], namespaces: [other], andOperator: true", false),
        ("applications: [other], namespaces: ['w*']", true),
        ("clusters: [in-cluster], namespaces: [web], andOperator: true", true),
        ("clusters: ['https://kubernetes.*']", false),
        ("clusters: [edge]", false),
    ] {
        assert_eq!(read(&windows(fields)).windows.len(), usize::from(is_matched), "{fields}");
    }
    assert!(read(&windows("applications: ['*']")).windows[0].strict);
    let window = read(&windows("applications: ['*'], manualSync: true, timeZone: Asia/Tokyo")).windows[0].clone();
    assert_eq!((window.strict, &*window.to_string()), (false, "\"0 22 * * *\" for 1h in Asia/Tokyo"));
    assert!(error(&windows("timeZone: Rome")).contains("AppProject/argocd/team: spec.syncWindows[0].timeZone: "));
}

#[test]
fn rolling_sync_puts_an_application_in_its_first_step_and_leaves_the_others_to_a_person() {
    let steps = "[{matchExpressions: [{key: env, operator: In, values: [dev]}]}, \
        {matchExpressions: [{key: env, operator: In, values: [qa]}], maxUpdate: 0}, \
        {matchExpressions: [{key: env, operator: In, values: [typo]}]}, \
        {matchExpressions: [{key: env, operator: NotIn, values: [lab]}], maxUpdate: 10%}]";
    let spec = format!(
        "spec: {{generators: [{{clusters: {{}}}}], template: {{}}, \
         strategy: {{type: RollingSync, rollingSync: {{steps: {steps}}}}}}}"
    );
    let mut yielded = vec![top("ApplicationSet", "name: all", &spec)];
    for env in ["dev", "qa", "prod", "lab"] {
        let made = app(&format!("name: {env}, labels: {{env: {env}}}"), &format!("{OWN}, {HOME}"));
        yielded.push(Yielded { parent: DocumentId::new(DocumentKind::ApplicationSet, Some("argocd"), "all"), ..made });
    }
    let translation = run(&yielded);
    let placed = |it: &Translated| (read(it).step().map(|step| step.number), read(it).manifest_sync().unwrap().manual);
    let placed = Vec::from_iter(translation.documents[1..].iter().map(placed));
    assert_eq!(placed, [(Some(1), false), (Some(2), true), (Some(4), false), (None, true)]);
    assert!(summarise(&translation.warnings).contains("steps[2] selects no Application"));
}
