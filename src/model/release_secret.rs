//! The Secret that holds one revision of a release: Helm's own format, and a key of towline's beside it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    io::{Read, Write},
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Digest, Occasion, decode_base64, encode_base64,
    json::{self, items, text},
};

const HELM_KEY: &str = "release";
const OWN_KEY: &str = "towline";
pub(crate) const HEADING: &str = "---\n# Source: ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReleaseStatus {
    Pending,
    Failed,
    Deployed,
}

/// The namespace and the name in a `Release::id`.
pub(crate) fn split_release_id(id: &str) -> (&str, &str) {
    id.split_once('/').unwrap_or(("", id))
}
const MOST_UNPACKED: u64 = 128 << 20;

/// What towline keeps beside Helm's release, so that a restart need not render it. This is a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ReleaseNotes {
    pub record: String,
    /// Random, so that the seal tells nothing of the secret values that it covers.
    pub salt: String,
    /// A digest of the chart and its values.
    pub inputs: String,
    /// A digest of as much of the cluster's version and APIs as the chart may ask for.
    pub apis: String,
    pub run: String,
    pub digest: String,
    pub occasion: Option<Occasion>,
    pub is_migrated: bool,
    /// It returns to an earlier version. Where it is false it is left out, so that older seals still hold.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_rollback: bool,
    /// The subcharts that are enabled and have `crds/`, by their number in the chart.
    pub crd_charts: BTreeSet<usize>,
    /// Each generated value that is kept, with a digest of what git gave to make it.
    pub generated: BTreeMap<String, String>,
    pub kept_fields: Vec<String>,
    /// The objects that hold generated values, or once did.
    pub generated_objects: BTreeSet<String>,
    /// What `lookup` found, as far as the manifests hold it.
    pub looked_up: BTreeSet<String>,
    /// The secret values in its delete hooks, which run when there is no render left to tell them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub in_delete_hooks: BTreeSet<String>,
}

/// One revision, decoded.
#[derive(Clone)]
pub(crate) struct StoredRelease {
    /// As `helm status -o json` prints it, with the chart.
    pub helm: Value,
    /// `None` if another tool wrote the revision.
    pub notes: Option<ReleaseNotes>,
}

/// The revisions of a release that the next one depends on.
#[derive(Default)]
pub(crate) struct History {
    /// With the resourceVersion of its Secret.
    pub latest: Option<(StoredRelease, String)>,
    /// The last one that was deployed, if that is not `latest`.
    pub deployed: Option<StoredRelease>,
    /// Why the Secrets may not be read.
    pub refusal: Option<String>,
}

/// One revision, packed until it is stored.
#[derive(Clone)]
pub(crate) struct ReleaseContent(Value);

impl fmt::Debug for ReleaseContent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ReleaseContent")
    }
}

pub(crate) fn secret_name(release: &str, revision: u32) -> String {
    format!("sh.helm.release.v1.{release}.v{revision}")
}

/// Cuts what Helm rendered at its headings. Each piece comes with the path of its template.
pub(crate) fn split_manifest(manifest: &str) -> Vec<(&str, String)> {
    let is_heading = |at: &usize| *at == 0 || manifest[..*at].ends_with('\n');
    let mut starts: Vec<_> = manifest.match_indices(HEADING).map(|(at, _)| at).filter(is_heading).collect();
    let mut pieces = Vec::new();
    // A release whose manifest went through a post-renderer may have no headings.
    let first = starts.first().copied().unwrap_or(manifest.len());
    if !manifest[..first].trim().is_empty() {
        pieces.push(("", manifest[..first].to_owned()));
    }
    starts.push(manifest.len());
    for range in starts.windows(2) {
        let piece = &manifest[range[0] + HEADING.len()..range[1]];
        let (source, body) = piece.split_once('\n').unwrap_or((piece, ""));
        pieces.push((source, body.to_owned()));
    }
    pieces
}

fn gzip(value: &impl Serialize) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    let json = serde_json::to_vec(value).expect("its maps have string keys");
    encoder.write_all(&json).and_then(|()| encoder.finish()).expect("writing to memory does not fail")
}

fn gunzip<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let mut json = Vec::new();
    flate2::read::GzDecoder::new(bytes).take(MOST_UNPACKED).read_to_end(&mut json).ok()?;
    json::parse(&json).ok()
}

impl History {
    /// Newest first.
    pub fn revisions(&self) -> impl Iterator<Item = &StoredRelease> {
        self.latest.iter().map(|(latest, _)| latest).chain(&self.deployed)
    }
}

impl ReleaseContent {
    pub fn unpack(&self) -> Option<StoredRelease> {
        StoredRelease::from_data(&self.0)
    }
}

impl StoredRelease {
    /// `None` if it is damaged.
    pub fn from_data(data: &Value) -> Option<Self> {
        let packed = String::from_utf8(decode_base64(text(&data[HELM_KEY]))?).ok()?;
        let helm: Value = gunzip(&decode_base64(&packed)?)?;
        let notes = match data[OWN_KEY].as_str() {
            Some(notes) => Some(gunzip(&decode_base64(notes)?)?),
            None => None,
        };
        let release = Self { helm, notes };
        (release.helm["info"].is_object() && release.revision() > 0).then_some(release)
    }

    pub fn pack(&self) -> ReleaseContent {
        let mut data = json!({HELM_KEY: encode_base64(encode_base64(gzip(&self.helm)))});
        if let Some(notes) = &self.notes {
            data[OWN_KEY] = encode_base64(gzip(notes)).into();
        }
        ReleaseContent(data)
    }

    pub fn to_secret(&self, id: &str) -> Value {
        let (namespace, name) = split_release_id(id);
        let labels = json!({
            "owner": "helm", "name": name, "version": self.revision().to_string(), "status": self.status_word(),
        });
        json!({
            "apiVersion": "v1", "kind": "Secret", "type": "helm.sh/release.v1",
            "metadata": {"name": secret_name(name, self.revision()), "namespace": namespace, "labels": labels},
            "data": self.pack().0,
        })
    }

    pub fn revision(&self) -> u32 {
        // The revision after it must have a number too.
        self.helm["version"].as_u64().and_then(|number| i32::try_from(number).ok()).map_or(0, i32::unsigned_abs)
    }

    pub fn status_word(&self) -> &str {
        text(&self.helm["info"]["status"])
    }

    pub fn status(&self) -> ReleaseStatus {
        match self.status_word() {
            "deployed" | "superseded" => ReleaseStatus::Deployed,
            "failed" => ReleaseStatus::Failed,
            _ => ReleaseStatus::Pending,
        }
    }

    pub fn set_status(&mut self, status: ReleaseStatus) {
        let is_upgrade = self.revision() > 1;
        let is_rollback = self.notes.as_ref().is_some_and(|notes| notes.is_rollback);
        let (word, description) = match (status, is_upgrade) {
            (ReleaseStatus::Deployed, _) if is_rollback => ("deployed", "Rollback complete"),
            (ReleaseStatus::Pending, false) => ("pending-install", "Initial install underway"),
            (ReleaseStatus::Pending, true) => ("pending-upgrade", "Preparing upgrade"),
            (ReleaseStatus::Failed, _) => ("failed", "Failed; `towline status` says why"),
            (ReleaseStatus::Deployed, false) => ("deployed", "Install complete"),
            (ReleaseStatus::Deployed, true) => ("deployed", "Upgrade complete"),
        };
        self.helm["info"]["status"] = word.into();
        self.helm["info"]["description"] = description.into();
    }

    /// The text of each manifest and hook, with the path of its template.
    pub fn manifests(&self) -> Vec<(&str, String)> {
        let mut manifests = split_manifest(text(&self.helm["manifest"]));
        for hook in items(&self.helm["hooks"]) {
            // Helm 3 drops the last line break, which may be the end of a block scalar.
            let manifest = text(&hook["manifest"]);
            manifests.push((text(&hook["path"]), format!("{}\n", manifest.strip_suffix('\n').unwrap_or(manifest))));
        }
        manifests
    }

    /// Covers all that towline would apply from this revision. Empty for another tool's.
    pub fn seal(&self) -> String {
        let Some(notes) = &self.notes else { return String::new() };
        let notes = serde_json::to_string(notes).expect("its maps have string keys");
        let hooks = items(&self.helm["hooks"]).iter().map(|hook| text(&hook["manifest"]));
        let release = [&notes, text(&self.helm["namespace"]), text(&self.helm["manifest"])];
        Digest::of(release.into_iter().chain(hooks)).to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, mutated_yaml, seeded};

    #[test]
    fn a_seal_outlasts_storing_and_a_new_status_but_not_an_edit() {
        let helm = json!({"version": 2, "info": {}, "manifest": "a", "hooks": [{"manifest": "b"}]});
        let release = StoredRelease { helm, notes: Some(ReleaseNotes::default()) };
        let mut read = StoredRelease::from_data(&release.to_secret("shop/web")["data"]).unwrap();
        read.set_status(ReleaseStatus::Deployed);
        assert_eq!(read.seal(), release.seal());
        read.helm["hooks"][0]["manifest"] = "c".into();
        assert_ne!(read.seal(), release.seal());
        assert!(StoredRelease::from_data(&json!({"release": "AAAA"})).is_none());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_any_release_is_refused_or_keeps_its_seal(
            helm in mutated_yaml(&["version: 2\ninfo: {status: failed}\nmanifest: a\nhooks: [{manifest: b}]"]),
        ) {
            let release = StoredRelease { helm, notes: Some(ReleaseNotes::default()) };
            let Some(mut read) = release.pack().unpack() else { return Ok(()) };
            read.set_status(ReleaseStatus::Deployed);
            prop_assert_eq!((read.seal(), read.manifests()), (release.seal(), release.manifests()));
        }

        #[test]
        fn fuzz_a_damaged_release_is_never_read_as_another(at in any::<prop::sample::Index>(), byte in any::<u8>()) {
            let helm = json!({"version": 2, "info": {"status": "deployed"}, "manifest": "a"});
            let mut packed = gzip(&helm);
            let at = at.index(packed.len());
            packed[at] = byte;
            let read = StoredRelease::from_data(&json!({HELM_KEY: encode_base64(encode_base64(packed))}));
            prop_assert!(read.is_none_or(|read| read.helm == helm));
        }

        #[test]
        fn fuzz_a_manifest_is_cut_at_every_heading(
            manifest in mutated(&["---\n# Source: c/a\na: 1\n---\n# Source: c/b\n---\n# Source: c/c\nb: é\n"]),
        ) {
            let pieces = split_manifest(&manifest);
            let is_before_first =
                !manifest.starts_with(HEADING) && pieces.first().is_some_and(|(source, _)| source.is_empty());
            let headings = format!("\n{manifest}").matches(&format!("\n{HEADING}")).count();
            prop_assert!(pieces.len() == headings || (is_before_first && pieces.len() == headings + 1));
            prop_assert!(pieces.iter().all(|(_, body)| manifest.contains(body.as_str())));
        }
    }
}
