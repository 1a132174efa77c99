//! The real `helm` as the oracle: it takes one chart through its life in one namespace, and towline in another.

use std::collections::BTreeMap;

use crate::{chart_steps::*, harness::*, helm::world, objects::*, pruning::add_document};

const OBJECTS: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata:
  name: release
  labels: {value: {{ .Values.value | quote }}}
data:
  release: {{ .Release.Name }} {{ .Release.Namespace }} {{ .Release.Service }} {{ .Release.Revision }}
  kind: {{ .Release.IsInstall }} {{ .Release.IsUpgrade }}
  cluster: {{ .Capabilities.KubeVersion.Version }} {{ .Capabilities.APIVersions.Has "batch/v1beta1" }}
  previous: {{ lookup "v1" "ConfigMap" .Release.Namespace "web-web" | dig "data" "value" "none" | quote }}
  {{- if .Values.extra }}
  extra: here
  {{- end }}
{{- if .Values.extra }}
---
apiVersion: v1
kind: Secret
metadata: {name: extra}
stringData: {value: {{ .Values.value | quote }}}
{{- end }}
"#;

fn with_chart() -> World {
    let w = world();
    let mut server = workload("server");
    server["spec"]["template"]["spec"]["containers"][0]["image"] = "{{ .Values.value }}".into();
    let kept = with_annotation(settings("kept", "{{ .Values.value }}"), "helm.sh/resource-policy", "keep");
    template(&w, "objects", OBJECTS.to_owned() + &file(&[server, kept]));
    let weighted = |name, events, weight| with_annotation(hook(name, events), "helm.sh/hook-weight", weight);
    let hooks = [
        weighted("a-heavy", "pre-install,pre-upgrade", "10"),
        weighted("z-light", "pre-install,pre-delete", "-3"),
        weighted("migrate-{{ .Release.Revision }}", "pre-upgrade", "9"),
        hook("both", "pre-upgrade,post-upgrade,pre-delete"),
        with_annotation(hook("after", "post-install,post-upgrade"), "helm.sh/hook-delete-policy", "hook-succeeded"),
        hook("sweep", "post-delete"),
        hook("never", "test,pre-rollback"),
    ];
    template(&w, "hooks", file(&hooks));
    w
}

/// The chart's objects apart from its hooks, without towline's marks and the name of the namespace.
fn objects(w: &World) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for kind in ["ConfigMap", "Secret", "Deployment"] {
        for object in w.list(kind) {
            let name = object["metadata"]["name"].as_str().unwrap();
            if name == "other" || object["type"] == "helm.sh/release.v1" {
                continue;
            }
            let marks = ["labels", "annotations"].map(|field| {
                let mut marks = object["metadata"][field].as_object().cloned().unwrap_or_default();
                marks.retain(|key, _| !key.contains("towline.dev/"));
                marks
            });
            let content = json!([marks, object["data"], object["spec"]]);
            found.insert(format!("{kind}/{name}"), content.to_string().replace(&w.name, "NAMESPACE"));
        }
    }
    found
}

#[test]
fn an_install_two_upgrades_a_restart_and_a_removal_give_helms_objects_and_hooks() {
    let (theirs, ours) = (with_chart(), with_chart());
    // With no document left, the removal would be held.
    add_document(&ours, "other", "");
    let assert_alike = |step: &str| {
        assert_eq!(objects(&ours), objects(&theirs), "objects after {step}");
        assert_eq!(revisions(&ours), revisions(&theirs), "revisions after {step}");
    };
    let compare = |step: &str, args: &[&str]| {
        let expected = hooks_run_by(&theirs, helm_command(&theirs, args));
        assert!(!expected.is_empty());
        assert_eq!(hooks_of_sync(&ours), expected, "hooks of {step}");
        assert_alike(step);
    };
    for (value, extra) in [("one", false), ("two", true), ("three", false)] {
        let values = json!({"value": value, "extra": extra});
        // Unless told to, Helm does not wait for health either.
        commit_helm(&ours, json!({"wait": false, "values": values}));
        let path = theirs.write("values.json", &values.to_string());
        compare(value, &["upgrade", "--install", "web", "chart", "--values", path.to_str().unwrap()]);
    }

    assert_eq!(hooks_run_by(&ours, restart(&ours)), [""; 0]);
    assert_alike("a restart");

    ours.repo.remove("sync.yaml").commit();
    compare("the removal", &["uninstall", "web"]);
    assert_eq!(ours.config_maps(), ["kept", "other"]);
}
