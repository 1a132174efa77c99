//! Passwords, keys and certificates that a chart makes up: they stay, while all that git gives takes effect.

use crate::{
    chart_steps::*,
    harness::*,
    helm::world,
    objects::*,
    pruning::{WEB, add_document},
};

const EVERYWHERE: &str = r#"
{{- $password := randAlphaNum 20 }}
{{- $ca := genCA "ca" 365 }}
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData:
  password: {{ $password | quote }}
  conf: host={{ .Values.value }} cookie={{ randAlphaNum 16 }}
data:
  ca.crt: {{ $ca.Cert | b64enc }}
  ca.key: {{ $ca.Key | b64enc }}
{{- if .Values.more }}
---
apiVersion: v1
kind: Secret
metadata: {name: client}
stringData:
  url: db://me:{{ $password }}@{{ .Values.value }}
data:
  password: {{ $password | b64enc | quote }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: trust}
data:
  plain: {{ $ca.Cert | quote }}
  encoded: {{ $ca.Cert | b64enc }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: server}
spec:
  selector: {matchLabels: {app: server}}
  template:
    metadata: {labels: {app: server}}
    spec:
      containers:
      - name: main
        image: one
        args:
        {{- if .Values.more }}
        - --verbose
        {{- end }}
        - --token={{ randAlphaNum 16 }}
        - --port=80
"#;

const CERTIFICATES: &str = r#"
{{- $ca := genCA "ca" 365 }}
{{- $server := genSignedCert "server" nil (list (.Values.host | default "a.example")) 365 $ca }}
apiVersion: v1
kind: Secret
metadata: {name: tls}
data:
  ca.crt: {{ $ca.Cert | b64enc }}
  tls.crt: {{ $server.Cert | b64enc }}
  tls.key: {{ $server.Key | b64enc }}
{{- if .Values.client }}
{{- $client := genSignedCert "client" nil nil 365 $ca }}
  client.crt: {{ $client.Cert | b64enc }}
  client.key: {{ $client.Key | b64enc }}
{{- end }}
"#;

const LOOKS_UP_ITS_PASSWORD: &str = r#"
{{- $old := lookup "v1" "Secret" .Release.Namespace "reused" }}
apiVersion: v1
kind: Secret
metadata: {name: reused}
data:
  password: {{ if $old }}{{ $old.data.password | quote }}{{ else }}{{ randAlphaNum 20 | b64enc | quote }}{{ end }}
"#;

const OPTIONAL_PASSWORD: &str = r#"
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData:
  user: me
  {{- if .Values.auth }}
  password: {{ randAlphaNum 20 | quote }}
  {{- end }}
"#;

#[track_caller]
fn upgrade(w: &World, values: Value) {
    commit_values(w, values);
    w.sync().ok();
}

fn with_pod_annotation(name: &str, key: &str, value: &str) -> Value {
    let mut deployment = workload(name);
    deployment["spec"]["template"]["metadata"]["annotations"] = json!({key: value});
    deployment
}

fn pod(w: &World, deployment: &str) -> Value {
    w.field(&format!("Deployment/{deployment}"), "/spec/template")
}

#[test]
fn a_generated_value_stays_at_its_old_places_and_reaches_its_new_ones() {
    let w = world();
    template(&w, "all", EVERYWHERE);
    upgrade(&w, json!({"value": "db.old"}));
    let read = || ["password", "ca.crt", "ca.key", "conf"].map(|key| secret_value(&w, "db", key));
    let args = || pod(&w, "server")["spec"]["containers"][0]["args"].clone();
    let ([password, ca, key, conf], token) = (read(), args()[0].clone());
    for host in ["db.new", "db.newer"] {
        upgrade(&w, json!({"value": host, "more": true}));
        assert_eq!(read(), [&*password, &ca, &key, &conf.replace("db.old", host)]);
        assert_eq!(args(), json!(["--verbose", token, "--port=80"]));
        assert_eq!(secret_value(&w, "client", "password"), password);
        assert_eq!(secret_value(&w, "client", "url"), format!("db://me:{password}@{host}"));
        let encoded = &w.object("Secret/db")["data"]["ca.crt"];
        assert_eq!(w.field("ConfigMap/trust", "/data"), json!({"plain": ca, "encoded": encoded}));
    }
}

#[test]
fn a_hash_changes_only_with_what_git_gives_it_and_a_stamp_at_each_upgrade() {
    let w = world();
    template(&w, "login", secret("login", json!({"htpasswd": "{{ htpasswd `me` .Values.password }}"})));
    template(&w, "conf", secret("conf", json!({"host": "{{ .Values.host }}", "cookie": "{{ randAlphaNum 16 }}"})));
    let checksum = "{{ include (print $.Template.BasePath `/conf.yaml`) . | sha256sum }}";
    let deployments = [
        with_pod_annotation("summed", "checksum/conf", checksum),
        with_pod_annotation("random", "roll", "{{ randAlphaNum 8 }}"),
        with_pod_annotation("timed", "deployed-at", "{{ (now).UnixNano }}"),
    ];
    template(&w, "deployments", file(&deployments));
    let mut values = json!({"value": "one", "password": "first-password", "host": "a.example"});
    upgrade(&w, values.clone());
    let read = || {
        let [htpasswd, cookie] =
            [("login", "htpasswd"), ("conf", "cookie")].map(|(name, key)| secret_value(&w, name, key));
        json!({"htpasswd": htpasswd, "cookie": cookie,
            "summed": pod(&w, "summed"), "random": pod(&w, "random"), "timed": pod(&w, "timed")})
    };
    let mut before = read();
    Run::of(&mut restart(&w)).ok();
    assert_eq!(read(), before);

    for (key, value, follows) in
        [("value", "two", ""), ("password", "second-password", "htpasswd"), ("host", "b.example", "summed")]
    {
        values[key] = value.into();
        upgrade(&w, values.clone());
        let after = read();
        for part in ["htpasswd", "cookie", "summed", "random", "timed"] {
            let should_change = ["random", "timed", follows].contains(&part);
            assert_eq!(after[part] != before[part], should_change, "whether {part} changes with {key}");
        }
        before = after;
    }
}

#[test]
fn a_certificate_that_cannot_be_kept_stops_the_upgrade_until_it_may_be_renewed() {
    let w = world();
    template(&w, "tls", CERTIFICATES);
    upgrade(&w, json!({}));
    let before = w.object("Secret/tls");
    for (values, field) in [
        (json!({"value": "two", "host": "b.example"}), "tls.crt"),
        (json!({"value": "two", "client": true}), "client.crt"),
    ] {
        commit_values(&w, values);
        w.sync().exits(1).says(&[field, "generated: renew"]);
        assert_eq!((&w.object("Secret/tls"), shown(&w)), (&before, json!("default")));
        assert_eq!(revisions(&w), ["1 deployed"]);
    }
    commit_helm(&w, json!({"generated": "renew", "values": {"value": "two", "client": true}}));
    w.sync().ok();
    let renewed = w.field("Secret/tls", "/data");
    assert!(renewed["client.crt"].is_string() && renewed["ca.crt"] != before["data"]["ca.crt"]);
    assert_eq!(shown(&w), "two");
    Run::of(&mut restart(&w)).ok();
    assert_eq!(w.field("Secret/tls", "/data"), renewed);
}

#[test]
fn a_password_is_listed_as_kept_and_outlasts_its_secret_and_the_removal_of_its_document() {
    let w = world();
    add_document(&w, "other", "");
    template(&w, "db", secret("db", json!({"admin-password": "{{ randAlphaNum 20 }}"})));
    template(&w, "reused", LOOKS_UP_ITS_PASSWORD);
    upgrade(&w, json!({}));
    let read = || [secret_value(&w, "db", "admin-password"), secret_value(&w, "reused", "password")];
    let passwords = read();

    commit_values(&w, json!({"value": "two"}));
    diff(&w).exits(1).says(&["admin-password"]).never_says(&passwords[0]);
    w.sync().ok();
    on_record(&w, "status", WEB, &[]).says(&["admin-password"]).never_says(&passwords[0]);
    assert_contains(&w.record(WEB)["status"]["releases"][0]["kept"].to_string(), &["admin-password"]);

    w.delete("Secret/db");
    w.sync().ok();
    assert_eq!(read(), passwords);

    w.repo.remove("sync.yaml").commit();
    w.sync().exits(1).says(&["towline approve", "/db", "/reused"]);
    assert_eq!(read(), passwords);
    upgrade(&w, json!({"value": "two"}));
    assert_eq!((read(), shown(&w)), (passwords, json!("two")));
}

#[test]
fn objects_that_were_applied_with_no_release_keep_their_values_and_run_no_hook() {
    let w = world();
    let objects = |password: &str, token: &str| {
        let mut server = workload("server");
        server["spec"]["template"]["spec"]["containers"][0]["args"] = json!([format!("--token={token}")]);
        file(&[secret("db", json!({"password": password})), server])
    };
    w.repo.write("plain/all.yaml", objects("Zk3vQ8mW1xTb7RnY5cLd", "p4Hs9JqA2eVu6GfN"));
    w.repo.write("plain/show.yaml", config_map("web-web", "default") + "  version: 1.0.0\n");
    w.repo.write("sync.yaml", manifest_sync("web", "plain")).commit();
    w.sync().ok();
    let read = || ["Secret/db", "Deployment/server", "ConfigMap/web-web"].map(|id| w.object(id));
    let before = read();

    template(&w, "all", objects("{{ randAlphaNum 20 }}", "{{ randAlphaNum 16 }}"));
    add_hook(&w, "init", "pre-install");
    add_hook(&w, "migrate", "pre-upgrade");
    commit_values(&w, json!({}));
    sync_without_hooks(&w);
    assert_eq!(read(), before);

    commit_values(&w, json!({"value": "two"}));
    assert_eq!(hooks_of_sync(&w), ["migrate"]);
    let [secret, server, _] = read();
    assert_eq!((&secret["data"], &server["spec"], shown(&w)), (&before[0]["data"], &before[1]["spec"], json!("two")));
}

#[test]
fn a_number_stays_beside_a_time_and_a_diff_shows_no_copy_of_a_password() {
    let w = world();
    let data = json!({"pin": "{{ randInt 100000 999999 }}", "short": "{{ randAlpha 9 | sha256sum | trunc 7 }}", "password": "{{ $p }}"});
    let objects = [
        secret("db", data),
        settings("time", "{{ (now).UnixNano }}"),
        settings("copy", "{{ .Values.value }} {{ $p }}"),
    ];
    template(&w, "all", format!("{{{{ $p := randAlphaNum 20 }}}}\n{}", file(&objects)));
    upgrade(&w, json!({}));
    let (data, time) = (w.field("Secret/db", "/data"), w.field("ConfigMap/time", "/data"));
    commit_values(&w, json!({"value": "two"}));
    diff(&w).exits(1).says(&["two ***"]).never_says(&secret_value(&w, "db", "password"));
    w.sync().ok();
    assert_eq!(w.field("Secret/db", "/data"), data);
    assert_ne!(w.field("ConfigMap/time", "/data"), time);
}

#[test]
fn a_password_outlasts_a_revision_that_dropped_it_and_was_never_applied() {
    let w = world();
    template(&w, "db", OPTIONAL_PASSWORD);
    upgrade(&w, json!({"auth": true}));
    let password = secret_value(&w, "db", "password");
    template(&w, "bad", with_annotation(refused("bad"), "helm.sh/hook", "pre-upgrade"));
    commit_values(&w, json!({}));
    w.sync().exits(1);
    w.repo.remove("chart/templates/bad.yaml");
    upgrade(&w, json!({"auth": true, "value": "two"}));
    assert_eq!((secret_value(&w, "db", "password"), shown(&w)), (password, json!("two")));
}

#[test]
fn a_password_outlasts_the_secret_of_the_revision_that_made_it() {
    let w = world();
    template(&w, "db", OPTIONAL_PASSWORD);
    upgrade(&w, json!({}));
    upgrade(&w, json!({"auth": true}));
    let password = secret_value(&w, "db", "password");
    w.delete("Secret/sh.helm.release.v1.web.v2");
    w.sync().ok();
    assert_eq!(secret_value(&w, "db", "password"), password);
}

#[test]
fn going_back_to_a_commit_that_renewed_the_password_keeps_it() {
    let w = world();
    template(&w, "db", OPTIONAL_PASSWORD);
    commit_helm(&w, json!({"generated": "renew", "values": {"auth": true}}));
    w.sync().ok();
    let password = secret_value(&w, "db", "password");
    upgrade(&w, json!({"auth": true, "value": "two"}));
    on_record(&w, "rollback", WEB, &[]).ok();
    w.sync().exits(1).says(&["RolledBack"]);
    assert_eq!((secret_value(&w, "db", "password"), shown(&w)), (password, json!("default")));
}
