//! A marker in Secrets and SOPS files, every way to fail, and a search for it in all that towline leaves behind.

use std::{fs, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::{
    harness::*,
    sops::{DATA_ONLY, Key, secret, towline},
};

const MARKER: &str = "Zq7xMarker9Kw3vLeak";

/// Its start too, since parsers clip what they quote, and in base64 at each alignment.
#[track_caller]
fn assert_clean(place: &str, text: &str) {
    let encoded = (0..3).map(|skip| STANDARD.encode(&MARKER[skip..skip + 12]));
    for form in encoded.chain([MARKER[..6].into(), MARKER[6..].into()]) {
        let lines: Vec<_> = text.lines().filter(|line| line.contains(&form)).collect();
        assert!(lines.is_empty(), "{place} shows the marker:\n{}", lines.join("\n"));
    }
}

fn assert_no_file_has_it(path: &Path) {
    match fs::read_dir(path) {
        Ok(entries) => {
            for entry in entries {
                assert_no_file_has_it(&entry.unwrap().path());
            }
        }
        Err(_) => assert_clean(&path.display().to_string(), &String::from_utf8_lossy(&fs::read(path).unwrap())),
    }
}

#[track_caller]
fn run(w: &World, args: &[&str]) -> Run {
    let run = Run::of(towline(w, args).env("RUST_LOG", "trace"));
    assert_clean(&args.join(" "), &run.text());
    run
}

fn assert_nothing_is_left(w: &World, documents: &[&str]) {
    assert_clean("status", &w.towline(&["status", "-o", "json"]).ok().text());
    for name in documents.iter().map(|name| format!("manifestsync.{name}")).chain(["repoconfig".into()]) {
        let record = format!("{}.{name}", w.name);
        assert_clean(&name, &format!("{} {:?}", w.record(&name), w.events(&record)));
    }
    assert_no_file_has_it(&w.file(""));
    // Other tests' renders come and go there, so this waits for a moment when none has the marker.
    wait_for("scratch folders with the marker to go", || {
        let folders = [Path::new("/dev/shm"), &std::env::temp_dir()].map(|place| place.join("towline-render-*"));
        let script = format!("grep -rls {MARKER} {} {}", folders[0].display(), folders[1].display());
        Run::of(command("sh").args(["-c", &script])).stdout.is_empty()
    });
}

/// Folders that cannot be rendered or applied, each for a reason that has to do with the marker.
fn broken(key: &Key) -> Vec<(&'static str, Vec<(&'static str, String)>)> {
    let good = secret("a", MARKER);
    let sealed = |plain: &str| key.encrypt("a.yaml", plain, &[]);
    let with = |value: &str| good.replace(&format!("{MARKER:?}"), &value.replace('%', MARKER));
    let alone = |text: String| vec![("a.yaml", text)];
    let built = |text: String, more: &str| {
        vec![("a.yaml", text), ("kustomization.yaml", format!("resources: [a.yaml]\n{more}"))]
    };
    let generated = |text: String| {
        vec![("a.env", text), ("kustomization.yaml", "secretGenerator: [{name: a, envs: [a.env]}]".into())]
    };
    let chart = |template: &str| {
        let chart = "apiVersion: v2\nname: web\nversion: 1.0.0\n".into();
        vec![
            ("Chart.yaml", chart),
            ("templates/a.yaml", template.into()),
            ("prod.yaml", sealed(&format!("pass: {MARKER}\n"))),
        ]
    };
    vec![
        ("syntax", alone(with("\"%"))),
        ("alias", alone(with("*%"))),
        ("tag", alone(with("!!int %"))),
        ("shape", alone(with("[%]"))),
        ("base64", alone(good.replace("stringData", "data"))),
        ("variable", alone(with("\"${towline.%}\""))),
        ("field", alone(format!("{good}immutable: {MARKER}\n"))),
        ("wrong-key", alone(Key::new().encrypt("a.yaml", &good, DATA_ONLY))),
        (
            "edited",
            alone(
                key.encrypt("a.yaml", &secret("a", "x"), DATA_ONLY)
                    .replace("stringData:\n", &format!("stringData:\n    b: {MARKER}\n")),
            ),
        ),
        (
            "wave",
            alone(sealed(
                &config_map("a", "1")
                    .replace("name: a", &format!("name: a\n  annotations: {{towline.dev/wave: {MARKER}}}")),
            )),
        ),
        (
            "invalid",
            alone(sealed(&config_map("b", "1").replace("name: b", &format!("name: b\n  labels: {{a: '{MARKER} !'}}")))),
        ),
        ("k-syntax", built(with("*%"), "")),
        ("k-nameless", built(good.replace("name: a", "labels: {}"), "")),
        ("k-sealed", built(sealed(&good.replace("name: a", "labels: {}")), "")),
        ("k-type", built(sealed(&format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {MARKER}\n")), "")),
        ("k-twice", generated(format!("A={MARKER}\nA={MARKER}\n"))),
        ("k-env", generated(key.encrypt("a.env", &format!("A={MARKER}\nA={MARKER}\n"), &[]))),
        ("h-fail", chart("{{ fail .Values.pass }}")),
        ("h-output", chart("{{ .Values.pass }}")),
        ("h-encoded", chart("{{ printf \"u:%s\" .Values.pass | b64enc | fail }}")),
        ("h-plain", chart(&with("*%"))),
    ]
}

#[test]
fn no_failure_to_render_or_apply_shows_a_secret_value() {
    let w = World::new();
    let cases = broken(&Key::of(&w));
    for (name, files) in &cases {
        let helm = if name.starts_with("h-") {
            format!("  helm: {{valuesFiles: [{name}/prod.yaml]}}\n")
        } else {
            String::new()
        };
        w.repo.write(&format!("{name}.yaml"), manifest_sync(name, name) + &helm);
        for (path, text) in files.iter() {
            w.repo.write(&format!("{name}/{path}"), text);
        }
    }
    w.repo.commit();
    for (command, code) in [("validate", 1), ("render", 1), ("diff", 2), ("sync", 1)] {
        run(&w, &[command]).exits(code);
    }
    let names: Vec<_> = cases.iter().map(|(name, _)| *name).collect();
    for name in &names {
        let record = w.record(&format!("manifestsync.{name}"));
        assert_contains(condition(&record, "Ready")["message"].as_str().unwrap(), &[&format!("{name}/")]);
    }
    assert_nothing_is_left(&w, &names);
}

#[test]
fn a_value_in_a_renderers_error_is_masked_whole_when_a_word_of_it_is_another_secret() {
    let w = World::new();
    let key = Key::of(&w);
    let url = format!("db://shop:{MARKER}@db");
    let helm = "  helm: {valuesFiles: [prod.yaml], values: {secretName: shop}}\n";
    w.repo.write("chart.yaml", manifest_sync("chart", "chart") + helm);
    w.repo.write("prod.yaml", key.encrypt("prod.yaml", &format!("url: {url}\n"), &[]));
    w.repo.write("chart/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n");
    w.repo.write("chart/templates/a.yaml", "{{ fail .Values.url }}");
    let source = json!({"kind": "ConfigMap", "fieldPath": "data.value", "options": {"delimiter": ";", "index": 1}});
    let kustomization = json!({
        "resources": ["a.yaml"], "secretGenerator": [{"name": "b", "literals": ["user=shop"]}],
        "replacements": [{"source": source, "targets": [{"select": {"kind": "Secret"}}]}],
    });
    w.repo.write("built.yaml", manifest_sync("built", "built"));
    w.repo.write("built/kustomization.yaml", kustomization.to_string());
    w.repo.write("built/a.yaml", key.encrypt("a.yaml", &config_map("a", &url), DATA_ONLY)).commit();
    run(&w, &["validate"]).exits(1).says(&["a.yaml:1:3): ***", "out of bounds for value ***"]);
}

/// Makes the server refuse to change or delete the namespace's Secrets and ConfigMaps, quoting their values.
fn forbid_changes(w: &World) {
    let api = "admissionregistration.k8s.io/v1";
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE", "DELETE"], "resources": ["secrets", "configmaps"]});
    let only_ours = json!({"matchLabels": {"kubernetes.io/metadata.name": w.name}});
    let quote =
        "'frozen at ' + string(oldObject.data.value) + (object == null ? '' : ', not ' + string(object.data.value))";
    let spec = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": only_ours},
        "validations": [{"expression": "false", "messageExpression": quote}],
    });
    w.cluster.apply(
        json!({"apiVersion": api, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": w.name}, "spec": spec}),
    );
    let spec = json!({"policyName": w.name, "validationActions": ["Deny"]});
    w.cluster.apply(json!({"apiVersion": api, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": w.name}, "spec": spec}));
    wait_for("the policy", || {
        w.cluster.kubectl(&["delete", "secret", "a", "-n", &w.name, "--dry-run=server"]).text().contains("frozen at")
    });
}

#[test]
fn no_preview_drift_or_admission_policy_shows_a_secret_value_old_or_new() {
    let w = World::new();
    let key = Key::of(&w);
    let commit = |a: &str, b: &str| {
        w.repo
            .write("app/a.yaml", secret("a", a))
            .write("app/b.yaml", key.encrypt("b.yaml", &config_map("b", b), DATA_ONLY))
            .commit()
    };
    w.repo.write("sync.yaml", manifest_sync("web", "app")).write("gone.yaml", manifest_sync("gone", "gone"));
    w.repo
        .write("gone/c.yaml", secret("c", MARKER))
        .write("gone/d.yaml", key.encrypt("d.yaml", &config_map("d", MARKER), DATA_ONLY));
    let first = commit(MARKER, MARKER);
    run(&w, &["render"]).ok().says(&["***"]);
    Run::of(&mut towline(&w, &["render", "--show-secrets"])).ok().says(&[MARKER]);
    run(&w, &["diff"]).exits(1);

    let daemon = Daemon::start(towline(&w, &["run", "--interval", "1h"]).env("RUST_LOG", "trace"));
    w.wait_ready(&first);
    w.patch("ConfigMap/b", json!({"data": {"value": "edited"}}));
    w.wait("ConfigMap/b", |object| object["data"]["value"] == MARKER);
    w.patch("Secret/a", json!({"data": {"value": ""}}));
    w.wait("Secret/a", |object| object["data"]["value"] == STANDARD.encode(MARKER));
    assert_clean("the daemon", &daemon.term().ok().text());

    // Now only the cluster has the marker.
    w.repo.remove("gone/c.yaml").write("gone/d.yaml", config_map("d", "public"));
    commit("newer", "newer");
    for format in ["text", "markdown", "json"] {
        run(&w, &["diff", "-o", format]).exits(1).never_says("newer");
    }
    forbid_changes(&w);
    run(&w, &["diff"]).says(&["frozen at ***"]);
    run(&w, &["sync"]).exits(1).says(&["frozen at ***"]).never_says("newer");
    w.repo.remove("gone.yaml").commit();
    run(&w, &["sync"]).exits(1);
    assert_nothing_is_left(&w, &["web", "gone"]);
}

#[test]
fn a_job_leaves_no_decrypted_value_and_no_hash_of_one_in_its_record() {
    let w = World::new();
    let key = Key::of(&w);
    let sync = |value: &str| {
        let container = json!({"name": "a", "image": "a", "args": [value]});
        let spec = json!({"ttlSecondsAfterFinished": 60, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}});
        let metadata = json!({"name": "a", "annotations": {"towline.dev/apply": "recreate"}});
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec});
        w.repo.write("app/a.json", key.encrypt("a.json", &job.to_string(), &["--encrypted-regex", "^args$"])).commit();
        run(&w, &["sync"]).ok();
        assert_eq!(w.field("Job/a", "/spec/template/spec/containers/0/args/0"), value);
        let record = w.record("manifestsync.web").to_string();
        record.split_once("\"manifest\":").unwrap().1.split(',').next().unwrap().to_owned()
    };
    w.repo.write("sync.yaml", manifest_sync("web", "app"));
    assert_eq!(sync("other"), sync(MARKER));
    let conditions = ["FailureTarget", "Failed"].map(
        |kind| json!({"type": kind, "status": "True", "reason": "Failed", "message": format!("bad argument {MARKER}")}),
    );
    w.set_status("Job/a", json!({"startTime": "2024-01-01T00:00:00Z", "conditions": conditions}));
    run(&w, &["sync", "--wait"]).exits(1).says(&["bad argument ***"]);
    assert_nothing_is_left(&w, &["web"]);
}
