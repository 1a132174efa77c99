//! Helm's and Argo CD's hook annotations.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    annotation::{BadAnnotation, bad, list},
    names::suggest,
};

pub(super) const HELM: &str = "helm.sh/hook";
const ARGO: &str = "argocd.argoproj.io/hook";
const HELM_POLICY: &str = "helm.sh/hook-delete-policy";
const ARGO_POLICY: &str = "argocd.argoproj.io/hook-delete-policy";

/// Each word, and when such a hook runs, if ever.
type Words = [(&'static str, Option<(Phase, Occasion)>)];

const HELM_WORDS: &Words = &[
    ("pre-install", Some((Phase::Pre, Occasion::Install))),
    ("post-install", Some((Phase::Post, Occasion::Install))),
    ("pre-upgrade", Some((Phase::Pre, Occasion::Upgrade))),
    ("post-upgrade", Some((Phase::Post, Occasion::Upgrade))),
    ("pre-delete", Some((Phase::PreDelete, Occasion::Always))),
    ("post-delete", Some((Phase::PostDelete, Occasion::Always))),
    ("pre-rollback", None),
    ("post-rollback", None),
    ("test", Some((Phase::Test, Occasion::Always))),
    ("test-success", Some((Phase::Test, Occasion::Always))),
    ("test-failure", None),
];
const ARGO_WORDS: &Words = &[
    ("PreSync", Some((Phase::Pre, Occasion::Always))),
    ("Sync", Some((Phase::Main, Occasion::Always))),
    ("PostSync", Some((Phase::Post, Occasion::Always))),
    ("Skip", None),
    ("SyncFail", None),
    ("PreDelete", None),
    ("PostDelete", None),
];

/// When a hook runs. Records store the variants' names, so they must not change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Phase {
    Pre,
    #[default]
    Main,
    Post,
    Test,
    PreDelete,
    PostDelete,
}

/// Records store the variants' names too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Occasion {
    /// Both of the others.
    Always,
    Install,
    Upgrade,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Hook {
    /// By `Phase`.
    occasions: [Option<Occasion>; Phase::ALL.len()],
    pub is_argo: bool,
    pub goes_on_success: bool,
    pub goes_on_failure: bool,
}

impl Phase {
    const ALL: [Self; 6] = [Self::Pre, Self::Main, Self::Post, Self::Test, Self::PreDelete, Self::PostDelete];
}

impl Hook {
    /// Argo CD's annotation outranks Helm's, as it does in Argo CD.
    pub fn read(metadata: &Value) -> Result<Option<Self>, BadAnnotation> {
        let annotations = &metadata["annotations"];
        let is_argo = list(annotations, ARGO).next().is_some();
        let (key, known) = if is_argo { (ARGO, ARGO_WORDS) } else { (HELM, HELM_WORDS) };
        let mut hook = None;
        // `crd-install` is Helm 2's word for a CRD, which goes first anyway.
        for word in list(annotations, key).filter(|word| *word != "crd-install") {
            let Some((_, meaning)) = known.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)) else {
                let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
                return Err(bad(key, format!("unknown hook `{word}`; {}", suggest(word, &names))));
            };
            let hook = hook.get_or_insert(Self { is_argo, ..Self::default() });
            if let Some((phase, occasion)) = *meaning {
                let known = &mut hook.occasions[phase as usize];
                *known = Some(if known.is_none_or(|known| known == occasion) { occasion } else { Occasion::Always });
            }
        }
        if let Some(hook) = &mut hook {
            for policy in list(annotations, HELM_POLICY).chain(list(annotations, ARGO_POLICY)) {
                let policy = policy.replace('-', "").to_ascii_lowercase();
                hook.goes_on_success |= policy == "hooksucceeded";
                hook.goes_on_failure |= policy == "hookfailed";
            }
        }
        Ok(hook)
    }

    /// Argo CD runs Helm's install and upgrade hooks alike at each sync, and none of its tests.
    pub fn under_argocd(mut self) -> Self {
        for (phase, occasion) in Phase::ALL.into_iter().zip(&mut self.occasions) {
            *occasion = if occasion.is_some() && phase <= Phase::Post { Some(Occasion::Always) } else { None };
        }
        Self { is_argo: true, ..self }
    }

    /// In their order.
    pub fn phases(&self) -> impl Iterator<Item = (Phase, Occasion)> {
        Phase::ALL.into_iter().zip(self.occasions).filter_map(|(phase, occasion)| Some((phase, occasion?)))
    }

    pub fn runs_in(&self, phase: Phase) -> bool {
        self.occasions[phase as usize].is_some()
    }

    pub fn runs_at_uninstall(&self) -> bool {
        self.runs_in(Phase::PreDelete) || self.runs_in(Phase::PostDelete)
    }

    /// Whether the object is a hook that no install, upgrade or sync runs.
    pub fn is_dropped(metadata: &Value) -> bool {
        matches!(Self::read(metadata), Ok(Some(hook)) if hook.phases().all(|(phase, _)| phase > Phase::Post))
    }

    /// Helm takes a weight that is no number as 0, and published charts count on that.
    pub(super) fn weight(metadata: &Value) -> i32 {
        let weight = metadata["annotations"]["helm.sh/hook-weight"].as_str().and_then(|text| text.parse::<i64>().ok());
        weight.unwrap_or(0).clamp(i32::MIN.into(), i32::MAX.into()) as i32
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_phases_keep_the_names_that_records_store() {
        assert_eq!(json!([Phase::Pre, Phase::Main, Phase::Post, Phase::Test]), json!(["Pre", "Main", "Post", "Test"]));
    }

    #[test]
    fn a_hook_runs_in_each_of_its_phases_and_two_occasions_make_always() {
        use Occasion::{Always, Install, Upgrade};
        for (words, expected) in [
            ("post-install, pre-upgrade", [(Phase::Pre, Upgrade), (Phase::Post, Install)]),
            ("pre-install,pre-delete,pre-upgrade", [(Phase::Pre, Always), (Phase::PreDelete, Always)]),
        ] {
            let hook = Hook::read(&json!({"annotations": {HELM: words}})).unwrap().unwrap();
            assert_eq!(hook.phases().collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn argo_outranks_helm_and_a_misspelt_hook_is_an_error() {
        assert!(Hook::is_dropped(&json!({"annotations": {HELM: "pre-install", ARGO: "Skip"}})));
        assert!(!Hook::is_dropped(&json!({"annotations": {HELM: "crd-install"}})));
        assert!(Hook::read(&json!({"annotations": {ARGO: "PreSnc"}})).unwrap_err().message.contains("`PreSync`"));
    }
}
