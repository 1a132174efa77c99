//! Helm's and Argo CD's hook annotations.

use serde_json::Value;

use super::{
    annotation::{BadAnnotation, bad, list},
    names::suggest,
};

const HELM: &str = "helm.sh/hook";
const ARGO: &str = "argocd.argoproj.io/hook";

/// Each word, and when towline runs such a hook, if ever.
type Words = [(&'static str, Option<Hook>)];

const HELM_WORDS: &Words = &[
    ("pre-install", Some(Hook { phase: Phase::Pre, occasion: Occasion::Install })),
    ("post-install", Some(Hook { phase: Phase::Post, occasion: Occasion::Install })),
    ("pre-upgrade", Some(Hook { phase: Phase::Pre, occasion: Occasion::Upgrade })),
    ("post-upgrade", Some(Hook { phase: Phase::Post, occasion: Occasion::Upgrade })),
    ("pre-delete", None),
    ("post-delete", None),
    ("pre-rollback", None),
    ("post-rollback", None),
    ("test", None),
    ("test-success", None),
    ("test-failure", None),
];
const ARGO_WORDS: &Words = &[
    ("PreSync", Some(Hook { phase: Phase::Pre, occasion: Occasion::Always })),
    ("Sync", Some(Hook { phase: Phase::Main, occasion: Occasion::Always })),
    ("PostSync", Some(Hook { phase: Phase::Post, occasion: Occasion::Always })),
    ("Skip", None),
    ("SyncFail", None),
    ("PreDelete", None),
    ("PostDelete", None),
];

/// When a hook runs. Records store the variants' names, so they must not change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) enum Phase {
    Pre,
    #[default]
    Main,
    Post,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occasion {
    Always,
    Install,
    Upgrade,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hook {
    pub phase: Phase,
    pub occasion: Occasion,
}

/// One item for each word. Argo CD's annotation outranks Helm's, as it does in Argo CD.
fn words(annotations: &Value) -> Result<Vec<Option<Hook>>, BadAnnotation> {
    let (key, known) = if list(annotations, ARGO).next().is_some() { (ARGO, ARGO_WORDS) } else { (HELM, HELM_WORDS) };
    let meaning = |word: &str| {
        let found = known.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, hook)| *hook);
        let names = || known.iter().map(|(name, _)| *name).collect::<Vec<_>>();
        found.ok_or_else(|| bad(key, format!("unknown hook `{word}`; {}", suggest(word, &names()))))
    };
    // Helm 2's word for a CRD, which goes first anyway.
    list(annotations, key).filter(|word| *word != "crd-install").map(meaning).collect()
}

impl Hook {
    pub fn read(metadata: &Value) -> Result<Option<Self>, BadAnnotation> {
        Ok(words(&metadata["annotations"])?.into_iter().flatten().reduce(|a, b| Self {
            phase: a.phase.min(b.phase),
            occasion: if a.occasion == b.occasion { a.occasion } else { Occasion::Always },
        }))
    }

    /// Whether the object is a hook only for tests, deletes, rollbacks or failures.
    pub fn is_dropped(metadata: &Value) -> bool {
        words(&metadata["annotations"]).is_ok_and(|words| !words.is_empty() && words.iter().all(Option::is_none))
    }

    /// Helm takes a weight that is no number as 0, and published charts count on that.
    pub(super) fn weight(metadata: &Value) -> i32 {
        let weight = metadata["annotations"]["helm.sh/hook-weight"].as_str().and_then(|text| text.parse::<i64>().ok());
        weight.unwrap_or(0).clamp(i32::MIN.into(), i32::MAX.into()) as i32
    }
}

#[cfg(test)]
mod stored_format {
    use super::Phase;

    #[test]
    fn the_phases_keep_the_names_that_records_store() {
        assert_eq!(
            serde_json::json!([Phase::Pre, Phase::Main, Phase::Post]),
            serde_json::json!(["Pre", "Main", "Post"])
        );
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_earliest_phase_wins_and_two_occasions_make_always() {
        for (words, phase, occasion) in [
            ("post-install, pre-upgrade", Phase::Pre, Occasion::Always),
            ("post-install,pre-delete", Phase::Post, Occasion::Install),
            ("post-upgrade,pre-upgrade", Phase::Pre, Occasion::Upgrade),
        ] {
            assert_eq!(Hook::read(&json!({"annotations": {HELM: words}})), Ok(Some(Hook { phase, occasion })));
        }
    }

    #[test]
    fn argo_outranks_helm_and_a_misspelt_hook_is_an_error() {
        assert!(Hook::is_dropped(&json!({"annotations": {HELM: "pre-install", ARGO: "Skip"}})));
        assert!(!Hook::is_dropped(&json!({"annotations": {HELM: "crd-install"}})));
        assert!(Hook::read(&json!({"annotations": {ARGO: "PreSnc"}})).unwrap_err().message.contains("`PreSync`"));
    }
}
