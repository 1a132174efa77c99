//! Turning a render into the entries that a planner works through: one for each object, and one for each step of a hook.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use crate::model::{
    ApiResources, Digest, Hook, HookMarks, JobResult, Kind, Object, ObjectId, Occasion, Phase, Removal, Tests, Wanted,
    marks::{ApplyRule, PruneRule, Stage, Tier, Wave},
};

/// Leaves room for a suffix within the 63 characters of a Job's name.
const LONGEST_PREFIX: usize = 58;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ApplyState {
    /// This version is to be applied once its turn comes.
    Due,
    /// A request is in flight, or about to be.
    Busy,
    /// The object's turn came, but it must wait for something that is under way.
    Waiting,
    /// The object's turn came, but towline will not apply it as things are.
    Refused,
    Failed,
    Unhealthy,
    Done,
}

#[derive(Debug)]
pub(super) struct WantedObject {
    pub id: ObjectId,
    /// Each step of a hook has a copy with a digest of its own.
    pub object: Arc<Object>,
    pub stage: Stage,
    /// The place within its wave. A release's hooks run one at a time, and all else has 0.
    pub turn: u32,
    pub step: Option<Box<HookStep>>,
    pub apply_state: ApplyState,
}

#[derive(Clone, Debug)]
pub(super) struct HookStep {
    pub action: HookAction,
    /// The key of its run in `Inventory::hooks`.
    pub group: Arc<str>,
    pub run: Arc<str>,
    /// Stands for the hook and the phase in a `HookRun`.
    pub key: u64,
    pub occasion: Occasion,
    pub marks: HookMarks,
    pub waits_for_health: bool,
    pub ignores_failure: bool,
    /// Of all the entries for the object, this one sees to its marks when nothing is to run.
    pub keeps_marks: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HookAction {
    Run,
    /// Once the run has had this result.
    Remove(JobResult, Removal),
}

/// The delete hooks of a release that is being uninstalled, for one phase.
#[derive(Clone, Debug)]
pub(super) struct Teardown {
    pub group: Arc<str>,
    pub run: Arc<str>,
    pub phase: Phase,
    pub namespace: Arc<str>,
    pub hooks: Vec<Arc<Object>>,
}

impl ApplyState {
    pub const UNAPPLIED: [Self; 5] = [Self::Due, Self::Busy, Self::Waiting, Self::Refused, Self::Failed];
}

impl WantedObject {
    pub fn needs_approval_to_recreate(&self) -> bool {
        self.object.rules.apply == ApplyRule::Recreate
            && (self.id.kind.is_protected() || self.object.is_generated_secret())
    }

    /// An entry waits for the health of those with a lower rank.
    pub fn rank(&self) -> (Wave, u32) {
        (self.stage.wave, self.turn)
    }

    /// An entry waits for those with a lower position to be tried.
    pub fn position(&self) -> (Wave, u32, Tier) {
        (self.stage.wave, self.turn, self.stage.tier)
    }

    pub fn run_step(&self) -> Option<&HookStep> {
        self.step.as_deref().filter(|step| step.action == HookAction::Run)
    }
}

/// What others refer to comes first, so that a pod rarely starts before its configuration exists.
fn kind_order(kind: &Kind) -> u8 {
    match kind.name() {
        "ResourceQuota" | "LimitRange" | "PriorityClass" | "StorageClass" | "NetworkPolicy" => 0,
        "ServiceAccount" | "Secret" | "ConfigMap" | "PersistentVolume" | "ClusterRole" | "Role" => 1,
        "PersistentVolumeClaim" | "ClusterRoleBinding" | "RoleBinding" | "Service" => 2,
        "APIService" => 4,
        _ if kind.is_placeholder() => 5,
        _ => 3,
    }
}

/// Hooks may need the Namespaces and CRDs that come with them, so those precede the first hook unless they name a wave.
fn stage(object: &Object, first: Option<Wave>) -> Stage {
    let is_needed = object.kind.contains_objects() && object.rules.wave == Wave::default();
    Stage::of(&object.kind, first.filter(|first| is_needed && first.phase == Phase::Pre).unwrap_or(object.rules.wave))
}

/// The entries of a render's ordinary objects, all due, in the order of applying.
pub(super) fn object_entries(wanted: &Wanted, api_resources: &ApiResources) -> Vec<WantedObject> {
    let first = wanted.objects.iter().map(|object| object.rules.wave).min();
    let entry = |object: &Arc<Object>| WantedObject {
        id: object.id(api_resources, &wanted.default_namespace),
        object: object.clone(),
        stage: stage(object, first),
        turn: 0,
        step: None,
        apply_state: ApplyState::Due,
    };
    let mut entries: Vec<_> = wanted.objects.iter().filter(|object| object.rules.hook.is_none()).map(entry).collect();
    sort(&mut entries);
    entries.shrink_to_fit();
    entries
}

fn sort(entries: &mut [WantedObject]) {
    entries.sort_by_cached_key(|entry| (entry.position(), kind_order(&entry.id.kind)));
}

/// All entries of a document. `run` names the run of the hooks that belong to no release.
pub(super) fn all_entries(
    wanted: Option<&Wanted>,
    run: &Arc<str>,
    teardowns: &[&Teardown],
    api_resources: &ApiResources,
) -> Vec<WantedObject> {
    let mut entries = wanted.map(|wanted| object_entries(wanted, api_resources)).unwrap_or_default();
    let mut steps = Steps { api_resources, entries: Vec::new(), generated_names: HashMap::new() };
    if let Some(wanted) = wanted {
        steps.add_wanted(wanted, run);
    }
    for Teardown { group, run, phase, namespace, hooks } in teardowns {
        let options = Options {
            group,
            run,
            namespace,
            is_of_release: true,
            waits: false,
            tests: Tests::Skipped,
            only: Some(*phase),
        };
        for (turn, hook) in in_helms_order(hooks.iter()) {
            steps.add(hook, turn, &options);
        }
    }
    if steps.entries.is_empty() {
        return entries;
    }
    let mut marked: HashSet<_> = entries.iter().map(|entry| entry.id.clone()).collect();
    for entry in &mut steps.entries {
        if let Some(step) = &mut entry.step {
            step.keeps_marks = marked.insert(entry.id.clone());
        }
    }
    entries.append(&mut steps.entries);
    sort(&mut entries);
    entries
}

/// By name, and then as Helm listed them. The weight is in the wave. Turns start at 1.
fn in_helms_order<'a>(hooks: impl Iterator<Item = &'a Arc<Object>>) -> impl Iterator<Item = (u32, &'a Arc<Object>)> {
    let mut hooks: Vec<_> = hooks.collect();
    hooks.sort_by_key(|hook| if hook.rules.generates_name { Arc::default() } else { hook.name.clone() });
    (1..).zip(hooks)
}

struct Options<'a> {
    group: &'a Arc<str>,
    run: &'a Arc<str>,
    namespace: &'a Arc<str>,
    is_of_release: bool,
    waits: bool,
    tests: Tests,
    /// For a delete phase.
    only: Option<Phase>,
}

struct Steps<'a> {
    api_resources: &'a ApiResources,
    entries: Vec<WantedObject>,
    /// How many hooks have had each `generateName`.
    generated_names: HashMap<ObjectId, usize>,
}

impl Steps<'_> {
    fn add_wanted(&mut self, wanted: &Wanted, run: &Arc<str>) {
        let namespace = &wanted.default_namespace;
        let group = &Arc::default();
        let loose =
            Options { group, run, namespace, is_of_release: false, waits: true, tests: Tests::Skipped, only: None };
        for (turn, object) in in_helms_order(wanted.objects.iter().filter(|object| object.rules.hook.is_some())) {
            let is_argo = object.rules.hook.is_some_and(|hook| hook.is_argo);
            match wanted.releases.iter().find(|release| release.id == object.rules.release && !is_argo) {
                Some(release) => {
                    let options = Options {
                        group: &release.id,
                        run: &release.mark.run.as_str().into(),
                        is_of_release: true,
                        waits: release.waits,
                        tests: release.tests,
                        ..loose
                    };
                    self.add(object, turn, &options);
                }
                None => self.add(object, 0, &loose),
            }
        }
    }

    /// A generated name follows from the run, so that a restart finds the object again.
    fn id(&mut self, object: &Object, options: &Options) -> ObjectId {
        let mut id = object.id(self.api_resources, options.namespace);
        if object.rules.generates_name {
            let count = self.generated_names.entry(id.clone()).or_default();
            *count += 1;
            let suffix = Digest::of([options.run, &*count.to_string()]).to_string();
            id.name = format!("{}{}", &id.name[..id.name.floor_char_boundary(LONGEST_PREFIX)], &suffix[..5]).into();
        }
        id
    }

    fn add(&mut self, object: &Arc<Object>, turn: u32, options: &Options) {
        let Some(hook) = object.rules.hook else { return };
        let id = self.id(object, options);
        let manifest = object.public_digest().to_string();
        for (phase, occasion) in hook.phases() {
            let is_run = match options.only {
                Some(only) => phase == only,
                None => phase <= Phase::Post || (phase == Phase::Test && options.tests != Tests::Skipped),
            };
            if !is_run {
                continue;
            }
            // A chart may have two hooks of one name, for the install and for upgrades.
            let key = Digest::of([format!("{} {phase:?} {occasion:?}", id.key())]).short();
            let step = HookStep {
                action: HookAction::Run,
                group: options.group.clone(),
                run: options.run.clone(),
                key,
                occasion,
                marks: HookMarks { manifest: manifest.clone(), run: format!("{}/{phase:?}", options.run) },
                waits_for_health: options.waits || phase == Phase::Test,
                ignores_failure: phase == Phase::Test && options.tests == Tests::RunIgnoringFailures,
                keeps_marks: false,
            };
            let wave = Wave { phase, number: object.rules.wave.number };
            self.push(&id, object, (wave, turn), step.clone());
            for (action, rank) in removals(&hook, object, (wave, turn), options) {
                self.push(&id, object, rank, HookStep { action, waits_for_health: false, ..step.clone() });
            }
        }
    }

    fn push(&mut self, id: &ObjectId, object: &Object, (wave, turn): (Wave, u32), step: HookStep) {
        let mut object = object.clone();
        object.digest = Digest::of([format!("{} {} {} {:?}", object.digest, step.marks.run, step.key, step.action)]);
        self.entries.push(WantedObject {
            id: id.clone(),
            stage: Stage::of(&object.kind, wave),
            object: object.into(),
            turn,
            step: Some(step.into()),
            apply_state: ApplyState::Due,
        });
    }
}

/// What follows a hook that ran at `rank`, each with its own rank. A later hook may need this one, as a Job needs its
/// ServiceAccount, so one that has succeeded stays until its phase is over, or under Argo CD the whole sync.
fn removals(hook: &Hook, object: &Object, rank: (Wave, u32), options: &Options) -> Vec<(HookAction, (Wave, u32))> {
    let phase = if options.is_of_release || !hook.is_argo { rank.0.phase } else { Phase::Post };
    let end = (Wave { phase, number: i32::MAX }, u32::MAX);
    let may_delete = !object.kind.is_protected() && object.rules.prune <= PruneRule::Allow;
    let mut removals = Vec::new();
    if hook.goes_on_failure && may_delete {
        removals.push((HookAction::Remove(JobResult::Failed, Removal::Delete), rank));
    }
    if hook.goes_on_success && may_delete {
        removals.push((HookAction::Remove(JobResult::Complete, Removal::Delete), end));
    } else if options.only.is_some() {
        // No record will be left to keep it.
        removals.push((HookAction::Remove(JobResult::Complete, Removal::Orphan), end));
    }
    removals
}
