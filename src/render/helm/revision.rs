//! Choosing the revision that a chart's inputs stand for: one that exists, or the next.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use super::{
    draft::{Draft, old_manifests},
    dry_run::{Hidden, View},
    generated::Mode,
    manifests::{self, Manifest},
    program::Installation,
};
use crate::{
    document::Generated,
    model::{
        Capabilities, Diagnostic, Hook, InstallState, Kind, Object, Occasion, Phase, ReleaseMark, ReleaseStatus,
        marks::{HELM_RELEASE_NAME, OWNER_LABEL, PruneRule, RECORD_ANNOTATION},
        release_secret::{History, StoredRelease},
    },
};

const NAME_TAKEN: &str = "another release has that name; set spec.helm.releaseName";

type Chosen<T> = Result<T, Vec<Diagnostic>>;

pub(super) struct Revision<'a> {
    pub draft: Draft<'a>,
    pub number: u32,
    /// Which hooks it runs.
    pub occasion: Occasion,
    /// The run that it goes on with, if it is no new one.
    pub run: Option<String>,
    pub is_migrated: bool,
    /// It is deployed already, and is only stored again with towline's notes.
    pub is_deployed: bool,
    /// Why it cannot be stored.
    pub obstacle: Option<String>,
    pub leftovers: Vec<Arc<Object>>,
}

pub(super) struct Chooser<'a> {
    pub chart: &'a Installation<'a>,
    pub cluster: &'a Capabilities,
    pub id: &'a str,
    pub history: &'a History,
    pub mark: Option<&'a ReleaseMark>,
    /// As `ReleaseNotes::inputs`.
    pub inputs: &'a str,
}

/// Which objects show that a release is running. `helm uninstall` leaves hooks behind, and some data.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Signs {
    /// Neither hooks nor data.
    Sure,
    /// Data or hooks too, if the chart has nothing better.
    Best,
    /// Hooks too, and data if the chart has nothing else.
    WithHooks,
}

/// A revision looked up nothing of its own at its install, and nothing at all before towline made releases.
fn view_of(revision: u32, is_install: bool, is_migrated: bool) -> View {
    match (is_migrated, is_install) {
        (true, _) => View { revision: 1, hidden: Hidden::Everything },
        (false, true) => View { revision: 1, hidden: Hidden::OwnObjects },
        (false, false) => View { revision, hidden: Hidden::Nothing },
    }
}

/// Such an object may well outlast its release.
fn may_outlast(manifest: &Manifest) -> bool {
    let kind = manifest.kind();
    let is_kept = PruneRule::read_with_document(&manifest.value()["metadata"]) == Ok(PruneRule::Never);
    kind.is_protected() || kind.as_str() == Kind::SECRET || is_kept
}

impl<'a> Revision<'a> {
    fn new(draft: Draft<'a>, number: u32, occasion: Occasion) -> Self {
        Self {
            draft,
            number,
            occasion,
            run: None,
            is_migrated: false,
            is_deployed: false,
            obstacle: None,
            leftovers: Vec::new(),
        }
    }
}

impl<'a> Chooser<'a> {
    pub fn choose(&self) -> Chosen<Revision<'a>> {
        let latest = self.history.latest.as_ref().map(|(latest, _)| latest);
        if self.mark.is_none()
            && latest.is_none_or(|latest| latest.notes.is_none())
            && let Some(migration) = self.migration(latest)?
        {
            return Ok(migration);
        }
        let is_outrun =
            |latest: &StoredRelease| self.mark.is_some_and(|mark| mark.is_refused && mark.revision > latest.revision());
        let Some(latest) = latest.filter(|latest| !is_outrun(latest)) else {
            return Ok(Revision { obstacle: self.history.refusal.clone(), ..self.without_history()? });
        };
        if latest.status_word().starts_with("uninstall") {
            return self.first(latest.revision() + 1);
        }
        if self.is_uninstalling() {
            return self.install_again(latest, latest.revision() + 1);
        }
        match self.after(latest)? {
            Some(revision) => Ok(revision),
            None => Ok(Revision { obstacle: Some(NAME_TAKEN.into()), ..self.without_history()? }),
        }
    }

    /// Its delete hooks may have run, so the stored revision no longer says what the cluster has.
    pub fn is_uninstalling(&self) -> bool {
        self.mark.is_some_and(|mark| mark.is_uninstalling)
    }

    fn draft(&self, view: View) -> Chosen<Draft<'a>> {
        Draft::render(self.chart, self.cluster, view)
    }

    fn upgrade_mode(&self) -> Mode {
        if self.chart.spec.generated == Generated::Renew { Mode::Renew } else { Mode::Upgrade }
    }

    fn require_complete(&self) -> Chosen<()> {
        self.chart.context.require_complete().map_err(|error| self.chart.error(error))
    }

    /// The objects of the draft that the cluster has, and that would not be there without a running release.
    fn running(&self, draft: &Draft, signs: Signs) -> Chosen<Vec<Arc<Value>>> {
        let with_hooks = match signs {
            Signs::Sure => false,
            Signs::Best => draft.manifests.iter().all(|manifest| manifest.hook().is_some()),
            Signs::WithHooks => true,
        };
        let members = || draft.manifests.iter().filter(|manifest| with_hooks || manifest.hook().is_none());
        let has_only_data = signs != Signs::Sure && members().all(may_outlast);
        let mut running = Vec::new();
        for manifest in members().filter(|manifest| has_only_data || !may_outlast(manifest)) {
            running.extend(draft.live(manifest)?);
        }
        self.require_complete()?;
        Ok(running)
    }

    /// What this record applied before towline made releases becomes a revision as it is: no object changes, and only a
    /// hook that would have run anyway does.
    fn migration(&self, latest: Option<&StoredRelease>) -> Chosen<Option<Revision<'a>>> {
        let context = self.chart.context;
        let Some(inventory) = context.given.inventory.filter(|inventory| !inventory.kinds.is_empty()) else {
            return Ok(None);
        };
        let Ok(mut draft) = self.draft(view_of(1, true, true)) else {
            return self.require_complete().map(|()| None);
        };
        let is_ours =
            |live: &Arc<Value>| live["metadata"]["annotations"][RECORD_ANNOTATION] == context.record().as_str();
        if !self.running(&draft, Signs::WithHooks)?.iter().any(is_ours) {
            return Ok(None);
        }
        draft.keep_generated(&[], Mode::Repeat, true)?;
        let occasion = match inventory.releases.get(self.id) {
            Some(InstallState::Installing) => Occasion::Install,
            Some(InstallState::Upgraded) => Occasion::Upgrade,
            Some(InstallState::Installed(_)) | None => Occasion::Always,
        };
        let mut obstacle = self.history.refusal.clone();
        let mut leftovers = Vec::new();
        match latest {
            Some(latest) if !self.overlaps(&draft, latest)? => obstacle = Some(NAME_TAKEN.into()),
            _ => leftovers = self.leftovers(&draft)?,
        }
        let number = if obstacle.is_some() { 1 } else { latest.map_or(1, |latest| latest.revision() + 1) };
        Ok(Some(Revision { is_migrated: true, obstacle, leftovers, ..Revision::new(draft, number, occasion) }))
    }

    /// An install. If objects of the chart are running all the same, whoever made them, its upgrade hooks run.
    fn first(&self, number: u32) -> Chosen<Revision<'a>> {
        let mut draft = self.draft(View { revision: 1, hidden: Hidden::Nothing })?;
        let has_hooks = draft.manifests.iter().any(|manifest| manifest.hook().is_some());
        let is_running = has_hooks && self.mark.is_none() && !self.running(&draft, Signs::Sure)?.is_empty();
        draft.keep_generated(&[], self.upgrade_mode(), false)?;
        Ok(Revision::new(draft, number, if is_running { Occasion::Upgrade } else { Occasion::Install }))
    }

    /// An install with the generated values of `before`.
    fn install_again(&self, before: &StoredRelease, number: u32) -> Chosen<Revision<'a>> {
        let mut draft = self.draft(View { revision: 1, hidden: Hidden::Nothing })?;
        draft.keep_generated(&[before], self.upgrade_mode(), false)?;
        Ok(Revision::new(draft, number, Occasion::Install))
    }

    /// Where no Secret says how the release stands, the record does.
    fn without_history(&self) -> Chosen<Revision<'a>> {
        let Some(mark) = self.mark.filter(|mark| !mark.is_uninstalling) else { return self.first(1) };
        let is_install = mark.revision == 1 && !mark.is_migrated;
        if let Ok(mut draft) = self.draft(view_of(mark.revision, is_install, mark.is_migrated)) {
            if mark.is_deployed && !mark.is_refused && self.running(&draft, Signs::Best)?.is_empty() {
                return self.first(1);
            }
            if draft.keep_generated(&[], Mode::Repeat, mark.is_migrated).is_ok() && draft.digest() == mark.digest {
                let occasion = if is_install { Occasion::Install } else { Occasion::Upgrade };
                return Ok(Revision {
                    run: Some(mark.run.clone()),
                    is_migrated: mark.is_migrated,
                    is_deployed: mark.is_deployed,
                    ..Revision::new(draft, mark.revision, occasion)
                });
            }
        }
        if is_install && !mark.is_deployed {
            return self.first(1);
        }
        self.upgrade(&[], mark.revision.saturating_add(1))
    }

    fn upgrade(&self, before: &[&StoredRelease], number: u32) -> Chosen<Revision<'a>> {
        let mode = self.upgrade_mode();
        let mut draft = self.draft(View { revision: number, hidden: Hidden::Nothing })?;
        // The `renew` of an earlier version was for the upgrade to it. A rollback renews only if it must.
        if mode == Mode::Renew && self.chart.context.is_rollback() {
            draft.keep_or_renew_generated(before)?;
        } else {
            draft.keep_generated(before, mode, false)?;
        }
        Ok(Revision::new(draft, number, Occasion::Upgrade))
    }

    /// `None` if `latest` is another's, and only has the same name.
    fn after(&self, latest: &StoredRelease) -> Chosen<Option<Revision<'a>>> {
        if let Some(same) = self.repeat(latest)? {
            return Ok(Some(same));
        }
        // Helm would upgrade, and so never run the install hooks that a first try did not get through.
        let is_unfinished_install = latest.status() != ReleaseStatus::Deployed
            && latest.notes.as_ref().is_some_and(|notes| notes.occasion == Some(Occasion::Install));
        let mut revision = if is_unfinished_install {
            self.install_again(latest, latest.revision())?
        } else if self.mark.is_some_and(|mark| mark.revision > latest.revision()) {
            // A later revision's Secret is lost. Without its notes, `latest` counts for less than what the cluster has.
            let outdated = StoredRelease { helm: latest.helm.clone(), notes: None };
            self.upgrade(&[&outdated], latest.revision() + 1)?
        } else {
            self.upgrade(&Vec::from_iter(self.history.revisions()), latest.revision() + 1)?
        };
        let is_related = match &latest.notes {
            Some(notes) => notes.record == self.chart.context.record().as_str(),
            None => latest.helm["chart"]["metadata"]["name"] == self.chart.chart_name,
        };
        if !is_related && !self.overlaps(&revision.draft, latest)? {
            return Ok(None);
        }
        revision.leftovers = self.leftovers(&revision.draft)?;
        Ok(Some(revision))
    }

    /// `latest` itself, if it is what the chart gives: after a move from Helm, a rename, or a change of the cluster's
    /// APIs that makes no difference.
    fn repeat(&self, latest: &StoredRelease) -> Chosen<Option<Revision<'a>>> {
        let is_deployed = latest.status() == ReleaseStatus::Deployed;
        let notes = latest.notes.as_ref();
        if !notes.map_or(is_deployed, |notes| notes.inputs == self.inputs) {
            return Ok(None);
        }
        let is_migrated = notes.is_some_and(|notes| notes.is_migrated);
        let occasion = notes.and_then(|notes| notes.occasion).unwrap_or(Occasion::Upgrade);
        let is_install = latest.revision() == 1 || occasion == Occasion::Install;
        let drafted = self.draft(view_of(latest.revision(), is_install, is_migrated)).and_then(|mut draft| {
            draft.keep_generated(&[latest], Mode::Repeat, is_migrated)?;
            Ok(draft)
        });
        self.require_complete()?;
        // An upgrade may work where this did not, and otherwise fails in the same way.
        let Ok(draft) = drafted else { return Ok(None) };
        if !draft.is_same_as(latest)? {
            return Ok(None);
        }
        let run = notes.map(|notes| notes.run.clone());
        Ok(Some(Revision { run, is_migrated, is_deployed, ..Revision::new(draft, latest.revision(), occasion) }))
    }

    fn keys(&self, manifests: &[Manifest]) -> BTreeSet<String> {
        manifests.iter().map(|manifest| manifest.key(self.chart.namespace())).collect()
    }

    fn overlaps(&self, draft: &Draft, other: &StoredRelease) -> Chosen<bool> {
        let mut theirs = old_manifests(self.chart, other)?;
        // Two documents can have one test or delete hook without a conflict.
        let is_applied = |hook: Hook| hook.phases().any(|(phase, _)| phase <= Phase::Post);
        theirs.retain(|manifest| !manifest.kind().contains_objects() && manifest.hook().is_none_or(is_applied));
        Ok(!self.keys(&draft.manifests).is_disjoint(&self.keys(&theirs)))
    }

    /// What another tool's revisions have and the draft lacks, as far as the cluster says that it is that release's.
    fn leftovers(&self, draft: &Draft) -> Chosen<Vec<Arc<Object>>> {
        let mut seen = self.keys(&draft.manifests);
        let mut left = Vec::new();
        for release in self.history.revisions().filter(|release| release.notes.is_none()) {
            for manifest in old_manifests(self.chart, release)? {
                if manifest.hook().is_none()
                    && seen.insert(manifest.key(self.chart.namespace()))
                    && let Some(live) = draft.live(&manifest)?
                    && live["metadata"]["annotations"][HELM_RELEASE_NAME] == self.chart.release_name
                    && live["metadata"]["labels"][OWNER_LABEL].is_null()
                {
                    left.push(manifest);
                }
            }
        }
        self.require_complete()?;
        manifests::objects(&left)
    }
}
