//! Decrypting SOPS files, through the real program's stdin and stdout.

mod file;
mod keys;
mod metadata;

use std::io::ErrorKind;

use super::{Output, Purpose, RenderContext, cluster_data::ClusterData, limits::check_yaml};
use crate::{
    document::ManifestSync,
    model::{Diagnostic, Kind, ObjectId},
    sys::tool::{self, Run, Scratch},
};
use file::{File, Format};
use keys::Keys;

const NO_KEY_FOR_HYDRATION: &str = "hydration never decrypts, so it can only pass on whole manifests whose kind and \
    name are plain; commit the object itself, encrypted with `--encrypted-regex '^(data|stringData)$'`";

/// For a file that is not a resource. `open` has left it encrypted only if the output is committed.
pub(crate) fn refuse_encrypted(context: &RenderContext, path: &str, bytes: &[u8]) -> Result<(), Vec<Diagnostic>> {
    match context.output == Output::Committed && File::detect(path, bytes).is_some() {
        true => Err(vec![Diagnostic::in_file(path, format!("it is encrypted with SOPS, and {NO_KEY_FOR_HYDRATION}"))]),
        false => Ok(()),
    }
}

/// A SOPS file's plain text, and any other file as it is. Call it within `RenderContext::part`, which marks the
/// objects that hold a decrypted value.
pub(crate) fn open(context: &RenderContext, path: &str, bytes: Vec<u8>) -> Result<Vec<u8>, Vec<Diagnostic>> {
    // This comes first, since a SOPS file that is over a limit cannot be recognised as one.
    if file::text_with_ciphertext(&bytes).is_some() {
        check_yaml(path, &bytes).map_err(|diagnostic| vec![diagnostic])?;
    }
    let Some(file) = File::detect(path, &bytes) else { return Ok(bytes) };
    let diagnostic = |why: String| vec![Diagnostic::in_file(path, format!("it is encrypted with SOPS, and {why}"))];
    if context.output == Output::Committed {
        return if file.holds_named_objects() { Ok(bytes) } else { Err(diagnostic(NO_KEY_FOR_HYDRATION.into())) };
    }
    let is_flux = context.document.has_flux_layout();
    // Argo CD decrypts nothing, and an operator in the cluster may.
    let stays = |spec: &ManifestSync| (is_flux || spec.application.is_some()) && spec.decryption.is_none();
    if context.document.manifest_sync().is_some_and(stays) {
        return Ok(bytes);
    }
    let own_keys = keys_in_cluster(context).map_err(|why| {
        let field = ["spec".into(), "decryption".into(), "secretRef".into()];
        vec![context.document.item.diagnostic(&field, format!("spec.decryption.secretRef: {why}"))]
    })?;
    let keys =
        Some(own_keys.map_or_else(|| context.sops_keys(), Ok)).filter(|it| !it.as_ref().is_ok_and(Keys::is_empty));
    let keys = match (keys, context.env.purpose) {
        (None, Purpose::Inspect) if is_flux && file.format == Format::Dotenv => return Ok(bytes),
        (None, Purpose::Inspect) => return Ok(sealed(path, &file)),
        (Some(Err(error)), Purpose::Inspect) if error.kind() == ErrorKind::NotFound => return Ok(sealed(path, &file)),
        (None, _) => return Err(diagnostic("there is no key; set sopsAgeKeyFile or `sops` in the RepoConfig".into())),
        (Some(keys), _) => keys.map_err(|error| diagnostic(format!("the RepoConfig's {error}")))?,
    };
    context.require_complete().map_err(|error| diagnostic(error.into()))?;
    let opened = |file: &File| {
        let plain = decrypt(file, &keys, !is_flux).map_err(diagnostic)?;
        context.secrets.borrow_mut().extend(&file.secrets(&plain));
        Ok(plain)
    };
    if !is_flux || file.format != Format::Yaml {
        return opened(&file);
    }
    // Flux decrypts each object alone, so a file may join plain ones and those of several encrypted files.
    let mut plain = Vec::new();
    for (separator, body) in split_at_separators(&file.text) {
        plain.extend(separator.as_bytes());
        match File::detect(path, body.as_bytes()) {
            Some(file) => plain.extend(opened(&file)?),
            None => plain.extend(body.as_bytes()),
        }
    }
    Ok(plain)
}

/// Each YAML document's line of `---`, which the first may lack, and the rest of that document.
fn split_at_separators(text: &str) -> Vec<(&str, &str)> {
    let mut documents = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let (document, after) = rest.split_at(crate::yaml::document_length(rest));
        let first_line = document.split_inclusive('\n').next().unwrap_or_default();
        let separator = if first_line.starts_with("---") { first_line } else { "" };
        documents.push((separator, &document[separator.len()..]));
        rest = after;
    }
    documents
}

/// The keys in the Secret that `decryption` names. `None` if there is no such field, or no cluster.
fn keys_in_cluster(context: &RenderContext) -> Result<Option<Keys>, String> {
    let decryption = context.document.manifest_sync().and_then(|spec| spec.decryption.as_ref());
    let Some(secret) = decryption.and_then(|decryption| decryption.secret_ref.as_ref()) else { return Ok(None) };
    let namespace = secret.namespace.as_deref().unwrap_or(context.document.default_namespace());
    let id = ObjectId::new(Kind::SECRET.into(), namespace, &secret.name);
    match context.cluster_data(&id)? {
        ClusterData::NoCluster => Ok(None),
        ClusterData::Missing => Err(format!("there is no {id}; create it, with an age key in `NAME.agekey`")),
        ClusterData::Found(data) => {
            let keys = Keys::of_secret(data);
            let config = &context.env.config.spec;
            if keys.is_empty() && config.sops_age_key_file.is_none() && config.sops.is_none() {
                return Err(format!(
                    "{id} has no key named `*.agekey`, `*.asc`, `sops.vault-token` or for a KMS; add one"
                ));
            }
            Ok((!keys.is_empty()).then_some(keys))
        }
    }
}

fn sealed(path: &str, file: &File) -> Vec<u8> {
    let (bytes, is_partial) = file.sealed();
    if is_partial {
        tracing::warn!("{path}: an object whose kind or name is encrypted is left out, since there is no SOPS key");
    }
    bytes
}

/// Flux checks no MAC, so its users edit the plain fields of an encrypted file. Each value is authenticated even so.
fn decrypt(file: &File, keys: &Keys, checks_mac: bool) -> Result<Vec<u8>, String> {
    let format = match file.format {
        Format::Yaml => "yaml",
        Format::Json => "json",
        Format::Binary => "binary",
        Format::Dotenv => "dotenv",
        Format::Ini => "ini",
    };
    let input = file.for_sops(keys).ok_or("its `sops` section is damaged; encrypt it again")?;
    let scratch = Scratch::new().map_err(|error| format!("there is no scratch folder: {error}"))?;
    let mut args = vec!["decrypt", "--input-type", format, "--output-type", format];
    if !checks_mac {
        args.push("--ignore-mac");
    }
    let run = keys.give_to(Run::new("sops", &scratch).map_err(|error| error.to_string())?, &scratch)?;
    run.args(args).input(input.into()).output().map(|output| file.plain(output)).map_err(|error| match error {
        tool::Error::Failed(_, complaint) => cause(&complaint, keys).into(),
        other => other.to_string(),
    })
}

/// The program's own words may quote a value, the key, or the MAC, which is a hash of the values.
fn cause(complaint: &str, keys: &Keys) -> &'static str {
    let says = |words: &[&str]| words.iter().any(|words| complaint.contains(words));
    if says(&["MAC mismatch", "Could not decrypt value", "Error decrypting tree", "decrypt MAC", "original mac"]) {
        "it was changed without sops; restore it, and edit it with `sops edit`"
    } else if !says(&["data key", "No keys found", "no keys found"]) {
        "sops cannot read it; `sops decrypt` on the file says why"
    } else if keys.are_only_age() {
        "no age key in sopsAgeKeyFile opens it, nor any that `decryption` names; add the key's recipient with \
         `sops updatekeys`, or set `sops` in the RepoConfig for other kinds of key"
    } else if says(&["403", "permission denied", "AccessDenied", "PermissionDenied", "Forbidden"]) {
        "the service that has its key refused; check that the credentials are current, and may decrypt with that key"
    } else if says(&["dial tcp", "deadline exceeded", "x509", "sealed"]) {
        "the service that has its key cannot be reached; check its address and certificate, and that it is running"
    } else {
        "none of the keys opens it; add one of them with `sops updatekeys`, and give an OpenPGP key no passphrase"
    }
}
