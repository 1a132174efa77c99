//! The marks that towline leaves on objects, and the annotations that say how to apply them.

use std::sync::Arc;

use serde_json::Value;

pub(crate) use super::annotation::{ApplyRule, BadAnnotation, PruneRule};
use super::{
    Hook, IgnoredFields, Kind, Phase,
    annotation::{bad, list},
    foreign_marks::{self, PruneScope},
    names::suggest,
};

pub(crate) const MANAGER: &str = "towline";
/// Makes the edits that an apply cannot. Its entries are dropped at once, so that it never blocks a removal.
pub(crate) const REPAIR_MANAGER: &str = "towline-repair";
pub(crate) const OWNER_LABEL: &str = "towline.dev/owner";
pub(crate) const RECORD_ANNOTATION: &str = "towline.dev/record";
/// The `namespace/name` that the marks were written for. On a copy of the object it names the original.
pub(crate) const OBJECT_ANNOTATION: &str = "towline.dev/object";
pub(crate) const PRUNE_ANNOTATION: &str = "towline.dev/prune";
/// Which version of a hook this object is.
pub(crate) const HOOK_ANNOTATION: &str = "towline.dev/hook-digest";
/// Which run of a hook created this object.
pub(crate) const HOOK_RUN_ANNOTATION: &str = "towline.dev/hook-run";
/// On an object that a release had when towline took it over, and that git does not have. Its deletion is held.
pub(crate) const LEFT_BY_ANNOTATION: &str = "towline.dev/left-by";
pub(crate) const HELM_MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub(crate) const HELM_RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub(crate) const HELM_RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
/// On an object that holds a decrypted value, which stays secret after it has left git.
pub(crate) const DECRYPTED_ANNOTATION: &str = "towline.dev/decrypted";
pub(crate) const DECRYPTED_VALUE: &str = "true";
/// kubectl keeps a copy of the whole object there.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
pub(crate) const LAST_APPLIED_POINTER: &str = "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration";
const WAVE: &str = "towline.dev/wave";
const ARGO_WAVE: &str = "argocd.argoproj.io/sync-wave";
const IGNORE: &str = "towline.dev/ignore";
const APPLY: &str = "towline.dev/apply";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) struct Wave {
    pub phase: Phase,
    pub number: i32,
}

impl std::fmt::Display for Wave {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.phase {
            Phase::Pre => write!(f, "pre-hook wave {}", self.number),
            Phase::Main => write!(f, "wave {}", self.number),
            Phase::Post => write!(f, "post-hook wave {}", self.number),
            Phase::Test => write!(f, "test wave {}", self.number),
            Phase::PreDelete => write!(f, "pre-delete wave {}", self.number),
            Phase::PostDelete => write!(f, "post-delete wave {}", self.number),
        }
    }
}

/// The place of a kind within a wave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    Foundation,
    Ordinary,
    /// A webhook that came before its server would refuse the very objects that run that server.
    Admission,
}

/// Applies go up through the stages, and deletes come down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stage {
    pub wave: Wave,
    pub tier: Tier,
}

impl Stage {
    pub fn of(kind: &Kind, wave: Wave) -> Self {
        let tier = match kind {
            _ if kind.contains_objects() => Tier::Foundation,
            _ if kind.group() == "admissionregistration.k8s.io" => Tier::Admission,
            _ => Tier::Ordinary,
        };
        Self { wave, tier }
    }
}

/// How a RepoConfig treats objects that leave git.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum PruneMode {
    /// Delete them, but hold deletions that look like accidents.
    #[default]
    Guarded,
    /// Hold only what holds data, and while a document cannot be read.
    Unguarded,
    /// Leave them running.
    Never,
}

fn choice<T: Copy>(annotations: &Value, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, BadAnnotation> {
    let Some(word) = annotations[key].as_str() else { return Ok(None) };
    let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
    let found = choices.iter().find(|(name, _)| *name == word).map(|(_, value)| Some(*value));
    found.ok_or_else(|| bad(key, format!("unknown value `{word}`; {}", suggest(word, &names))))
}

impl PruneRule {
    /// For an object that leaves git while its document stays.
    pub fn read(metadata: &Value) -> Result<Self, BadAnnotation> {
        Self::read_for(metadata, PruneScope::Alone)
    }

    /// For an object whose document is removed.
    pub fn read_with_document(metadata: &Value) -> Result<Self, BadAnnotation> {
        Self::read_for(metadata, PruneScope::WithDocument)
    }

    fn read_for(metadata: &Value, scope: PruneScope) -> Result<Self, BadAnnotation> {
        let choices = [("never", Self::Never), ("allow", Self::Allow)];
        let ours = choice(&metadata["annotations"], PRUNE_ANNOTATION, &choices)?.unwrap_or_default();
        Ok(ours.max(foreign_marks::prune_rule(metadata, scope)))
    }
}

impl Wave {
    pub fn read(metadata: &Value) -> Result<Self, BadAnnotation> {
        let annotations = &metadata["annotations"];
        let hook = Hook::read(metadata)?;
        let phase = hook.and_then(|hook| hook.phases().next()).map(|(phase, _)| phase).unwrap_or_default();
        let Some((key, text)) = [WAVE, ARGO_WAVE].iter().find_map(|key| Some((key, annotations[key].as_str()?))) else {
            return Ok(Self { phase, number: hook.map_or(0, |_| Hook::weight(metadata)) });
        };
        let number = text.trim().parse().map_err(|_| bad(key, format!("`{text}` is not a whole number")))?;
        Ok(Self { phase, number })
    }
}

/// How one manifest asks to be applied.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rules {
    pub wave: Wave,
    pub apply: ApplyRule,
    pub prune: PruneRule,
    pub prune_with_document: PruneRule,
    /// JSON pointers that are set at creation and then left alone.
    pub ignore: Vec<String>,
    pub ignored_fields: Vec<Arc<IgnoredFields>>,
    /// Those of `ignore` that differ at each render. They are in no digest, and are filled in where they are missing.
    pub generated: Vec<String>,
    /// The object belongs to a release, and holds a generated value.
    pub holds_generated: bool,
    /// With `ApplyRule::Skip`: it is created if it is missing, and gets no marks.
    pub is_prerequisite: bool,
    pub hook: Option<Hook>,
    /// The object is a hook with `generateName`, and its name is only that prefix.
    pub generates_name: bool,
    /// `namespace/name` of the Helm release. Whatever else a document has counts as one release with no name.
    pub release: Arc<str>,
}

impl Rules {
    /// Whether the object may be written even with `ApplyRule::Skip`.
    pub fn is_written_if_skipped(&self) -> bool {
        self.is_prerequisite || self.hook.is_some_and(|hook| hook.runs_at_uninstall())
    }

    pub fn read(metadata: &Value) -> Result<Self, BadAnnotation> {
        let annotations = &metadata["annotations"];
        refuse_unknown(
            annotations,
            &[
                WAVE,
                IGNORE,
                APPLY,
                PRUNE_ANNOTATION,
                RECORD_ANNOTATION,
                OBJECT_ANNOTATION,
                HOOK_ANNOTATION,
                HOOK_RUN_ANNOTATION,
                LEFT_BY_ANNOTATION,
                DECRYPTED_ANNOTATION,
            ],
        )?;
        let apply = choice(annotations, APPLY, &[("once", ApplyRule::Once), ("recreate", ApplyRule::Recreate)])?;
        let ignore: Vec<String> = list(annotations, IGNORE).map(String::from).collect();
        for pointer in &ignore {
            check_pointer(pointer).map_err(|message| bad(IGNORE, message))?;
        }
        let wave = Wave::read(metadata)?;
        let prune = PruneRule::read(metadata)?;
        Ok(Self {
            wave,
            apply: foreign_marks::apply_rule(metadata, apply.unwrap_or_default()),
            prune,
            prune_with_document: PruneRule::read_with_document(metadata)?,
            ignore,
            hook: Hook::read(metadata)?,
            ..Self::default()
        })
    }
}

pub(crate) fn refuse_unknown(annotations: &Value, known: &[&str]) -> Result<(), BadAnnotation> {
    let mut keys = annotations.as_object().into_iter().flat_map(|map| map.keys());
    match keys.find(|key| key.starts_with("towline.dev/") && !known.contains(&key.as_str())) {
        Some(key) => Err(bad(key, format!("towline has no such annotation here; {}", suggest(key, known)))),
        None => Ok(()),
    }
}

pub(crate) fn check_pointer(pointer: &str) -> Result<(), String> {
    if !pointer.starts_with('/') || pointer.split('~').skip(1).any(|rest| !rest.starts_with(['0', '1'])) {
        return Err(format!("`{pointer}` is not a JSON pointer such as /spec/replicas (write / in a key as ~1)"));
    }
    if ["/apiVersion", "/kind", "/metadata", "/metadata/name", "/metadata/namespace"].contains(&pointer) {
        return Err(format!("`{pointer}` identifies the object and cannot be ignored"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn other_tools_words_for_keep_mean_never_and_outrank_allow() {
        for (key, value) in [
            ("helm.sh/resource-policy", "keep"),
            ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
            ("argocd.argoproj.io/sync-options", "Validate=false, Prune=false"),
        ] {
            let metadata = json!({"annotations": {key: value, PRUNE_ANNOTATION: "allow"}});
            assert_eq!(PruneRule::read(&metadata), Ok(PruneRule::Never), "{key}");
        }
    }

    #[test]
    fn a_misspelt_protection_is_an_error() {
        for (key, value, hint) in [(PRUNE_ANNOTATION, "nevr", "`never`"), ("towline.dev/prun", "never", "dev/prune`")] {
            let error = Rules::read(&json!({"annotations": {key: value}})).unwrap_err();
            assert!(error.message.contains(hint), "{}", error.message);
        }
    }
}
