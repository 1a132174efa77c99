//! Pointing a config at the Secret that will hold its credential files. The files are never read.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    document::Item,
    model::{
        Diagnostic,
        json::{items, text},
    },
    yaml::Step,
};

/// Where `config/deployment.yaml` mounts the Secret.
pub(crate) const MOUNT: &str = "/etc/towline/secrets";
/// With those of each receiver, every field of a RepoConfig or a Cluster that names a file.
const FIELDS: [&str; 15] = [
    "/spec/auth/knownHostsFile",
    "/spec/auth/passwordFile",
    "/spec/auth/sshKeyFile",
    "/spec/gitHubAppConfig/privateKey",
    "/spec/kubeconfig",
    "/spec/registryConfigFile",
    "/spec/sops/aws/credentialsFile",
    "/spec/sops/azure/credentialsFile",
    "/spec/sops/gcp/credentialsFile",
    "/spec/sops/gpgKeysFile",
    "/spec/sops/vault/tokenFile",
    "/spec/sopsAgeKeyFile",
    "/spec/verify/allowedSignersFile",
    "/spec/verify/gpgKeysFile",
    "/spec/webhookSecretFile",
];

/// Where a key of the Secret gets its value.
#[derive(Debug, PartialEq)]
pub(crate) enum Origin {
    File(PathBuf),
    /// The config named the mounted file already.
    Unknown,
}

/// A config as the pod reads it.
#[derive(Debug, Default)]
pub(crate) struct Packed {
    pub documents: Vec<Value>,
    pub secret: BTreeMap<String, Origin>,
}

fn fields(document: &Value) -> Vec<String> {
    let mut fields = FIELDS.map(String::from).to_vec();
    for index in 0..items(&document["spec"]["notify"]).len() {
        fields.extend(["urlFile", "secretFile"].map(|name| format!("/spec/notify/{index}/{name}")));
    }
    fields
}

fn steps(pointer: &str) -> Vec<Step> {
    pointer.split('/').skip(1).map(|step| step.parse::<usize>().map_or_else(|_| step.into(), Step::from)).collect()
}

impl Packed {
    /// `items` must have passed the config's own checks.
    pub fn of(items: &[Item], exists: impl Fn(&Path) -> bool) -> Result<Self, Vec<Diagnostic>> {
        let mut packed = Self::default();
        let mut diagnostics = Vec::new();
        for item in items {
            let mut document = item.value.clone();
            for field in &fields(&item.value) {
                let Some(path) = document.pointer_mut(field).filter(|path| path.is_string()) else { continue };
                match entry(item, field, Path::new(text(path)), &exists).and_then(|entry| packed.add(entry)) {
                    Ok(key) => *path = format!("{MOUNT}/{key}").into(),
                    Err(message) => {
                        diagnostics.push(item.diagnostic(&steps(field), message));
                    }
                }
            }
            packed.documents.push(document);
        }
        if diagnostics.is_empty() { Ok(packed) } else { Err(diagnostics) }
    }

    fn add(&mut self, (key, origin): (String, Origin)) -> Result<String, String> {
        if self.secret.get(&key).is_some_and(|other| *other != origin) {
            return Err(format!("another credential has the key {key} in the Secret; rename the one under {MOUNT}"));
        }
        self.secret.insert(key.clone(), origin);
        Ok(key)
    }

    /// Makes the Secret, or replaces what it holds. Applied client-side, its values would be copied to an annotation.
    pub fn secret_command(&self, namespace: &str) -> String {
        let source = |(key, origin): (&String, &Origin)| match origin {
            Origin::File(path) => format!("  --from-file={key}={} \\\n", quoted(&path.to_string_lossy())),
            Origin::Unknown => format!("  --from-file={key}=PATH/TO/{key} \\\n"),
        };
        let sources: String = self.secret.iter().map(source).collect();
        format!(
            "kubectl create secret generic towline --namespace {namespace} \\\n{sources}  \
             --dry-run=client --output yaml | kubectl apply --server-side --filename -\n"
        )
    }
}

/// A key is named for its owner and its field, not for its file. The ConfigMap and the Secret change at different
/// times, and a key that passed from one RepoConfig to another would send a token to the wrong host meanwhile.
fn entry(item: &Item, field: &str, path: &Path, exists: impl Fn(&Path) -> bool) -> Result<(String, Origin), String> {
    // Within these maps, a field's own name is not unique.
    let is_nested = ["/spec/notify/", "/spec/sops/", "/spec/verify/"].iter().any(|start| field.starts_with(start));
    let nested = field.trim_start_matches("/spec/").replace('/', ".");
    let field = if is_nested { &nested } else { field.rsplit('/').next().unwrap_or(field) };
    if let Ok(key) = path.strip_prefix(MOUNT).map(Path::to_string_lossy) {
        let is_key = key.len() <= 253 && !key.is_empty() && !key.starts_with("..") && key.chars().all(is_plain);
        let advice =
            || format!("{field}: a file under {MOUNT} is a Secret's key; name it with letters, digits and . _ -");
        return if is_key { Ok((key.into(), Origin::Unknown)) } else { Err(advice()) };
    }
    let file = Path::new(&*item.path).with_file_name("").join(path);
    if !exists(&file) {
        // It is not quoted, since it may be the credential itself, pasted in by mistake.
        return Err(format!("{field}: there is no such file; correct the path, or write {MOUNT}/KEY and fill in KEY"));
    }
    Ok((format!("{}.{field}", text(&item.value["metadata"]["name"])), Origin::File(file)))
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

fn quoted(word: &str) -> String {
    if word.chars().all(|c| is_plain(c) || c == '/') {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::{ClusterSpec, RepoConfigSpec},
        document::items,
    };

    fn pack(specs: &[(&str, &str)]) -> Result<Packed, String> {
        let text: String =
            specs.iter().map(|(name, spec)| format!("---\nmetadata: {{name: {name}}}\nspec: {spec}\n")).collect();
        let items: Vec<_> = items("etc/c.yaml", text.as_bytes()).into_iter().map(Result::unwrap).collect();
        Packed::of(&items, |path| !path.ends_with("hunter2")).map_err(|diagnostics| diagnostics[0].to_string())
    }

    #[test]
    fn every_field_that_names_a_file_is_known() {
        let schemas = [schemars::schema_for!(RepoConfigSpec), schemars::schema_for!(ClusterSpec)];
        let types = schemas.iter().flat_map(|schema| {
            let nested = schema.get("$defs").and_then(Value::as_object).into_iter().flat_map(|types| types.values());
            nested.chain([schema.as_value()])
        });
        let mut named: Vec<_> = types.filter_map(|it| it["properties"].as_object()).flat_map(|it| it.keys()).collect();
        named.retain(|name| name.ends_with("File") || name.ends_with("Key") || *name == "kubeconfig");
        assert!(named.len() >= 7, "{named:?}");
        let known = fields(&serde_json::json!({"spec": {"notify": [{}]}}));
        named.retain(|name| !known.iter().any(|field| field.ends_with(&format!("/{name}"))));
        assert!(named.is_empty(), "{named:?}");
    }

    #[test]
    fn files_of_one_name_get_keys_of_their_own() {
        let specs =
            [("a", "{auth: {username: token, passwordFile: token}}"), ("b", r#"{auth: {passwordFile: "/b's/token"}}"#)];
        let packed = pack(&specs).unwrap();
        let auth = serde_json::json!({"username": "token", "passwordFile": "/etc/towline/secrets/a.passwordFile"});
        assert_eq!(packed.documents[0]["spec"]["auth"], auth);
        let command = packed.secret_command("ops");
        assert!(command.contains("--from-file=a.passwordFile=etc/token "), "{command}");
        assert!(command.contains(r"--from-file=b.passwordFile='/b'\''s/token' "), "{command}");
    }

    #[test]
    fn a_path_that_is_in_the_secret_already_stays() {
        let spec = "{kubeconfig: /etc/towline/secrets/edge}";
        let packed = pack(&[("a", spec), ("b", spec)]).unwrap();
        assert_eq!(packed.documents[1]["spec"]["kubeconfig"], "/etc/towline/secrets/edge");
        assert_eq!(packed.secret, BTreeMap::from([("edge".into(), Origin::Unknown)]));
    }

    #[test]
    fn a_path_that_cannot_be_mounted_is_refused_and_not_quoted() {
        for (path, why) in [
            ("hunter2", "no such file"),
            ("/etc/towline/secrets/a/hunter2", "a Secret's key"),
            ("/etc/towline/secrets", "a Secret's key"),
            ("/etc/towline/secrets/a.kubeconfig", "another credential"),
        ] {
            let diagnostic = pack(&[("a", "{kubeconfig: k}"), ("b", &format!("{{kubeconfig: {path}}}"))]).unwrap_err();
            assert!(
                diagnostic.starts_with("etc/c.yaml:6:20")
                    && diagnostic.contains(why)
                    && !diagnostic.contains("hunter2"),
                "{diagnostic}"
            );
        }
    }
}
