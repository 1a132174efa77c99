//! A chart as a real release on a cluster. Helm runs only if no stored revision was made from the same inputs.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::json;

use super::{
    crds,
    draft::old_manifests,
    manifests::{self, Manifest},
    program::Installation,
    revision::{Chooser, Revision},
};
use crate::{
    document::Generated,
    model::{
        Capabilities, Diagnostic, Digest, Kind, Object, Occasion, Phase, Release, ReleaseMark, ReleaseStatus,
        ReleaseSummary, Secrets, Storage, Tests,
        json::{as_map, map_at, text},
        marks::{ApplyRule, HELM_MANAGED_BY, HELM_RELEASE_NAME, HELM_RELEASE_NAMESPACE},
        release_secret::{History, ReleaseNotes, StoredRelease},
    },
    render::Rendered,
    sys::random,
};

/// A record's size must not grow with a chart's.
const MOST_KEPT_SHOWN: usize = 30;

/// A revision, and how it stands in the cluster.
struct Outcome {
    release: StoredRelease,
    manifests: Vec<Manifest>,
    storage: Storage,
    is_deployed: bool,
    leftovers: Vec<Arc<Object>>,
}

pub(super) fn render(chart: &Installation) -> Rendered {
    let context = chart.context;
    let id = format!("{}/{}", chart.storage_namespace(), chart.release_name);
    // Both are asked for before either is needed, so that one round of lookups finds them.
    let history = context.history(&id);
    let cluster = context.cluster_capabilities(ApiQuestions::of(chart).any());
    let history = history.map_err(|why| chart.error(format!("the release {id} cannot be read: {why}")))?;
    let cluster = cluster.map_err(|why| chart.error(why))?;
    context.require_complete().map_err(|error| chart.error(error))?;

    let mut inputs = vec![chart.package.digest(), chart.values.digest(), Digest::of([&id])];
    inputs.extend(chart.post_render.as_ref().map(|post_render| post_render.digest()));
    if chart.namespace() != chart.storage_namespace() {
        inputs.push(Digest::of([chart.namespace()]));
    }
    let inputs = Digest::of(inputs);
    // Which objects it yields may differ by revision, so its words tell whether a value may be a Secret's.
    context.note_chart(&id, inputs, chart.mentions("Secret"));
    let inputs = inputs.to_string();
    let mark =
        context.given.inventory.and_then(|inventory| inventory.helm.get(id.as_str())).filter(|mark| !mark.is_found());
    let chooser = Chooser { chart, cluster: &cluster, id: &id, history: &history, mark, inputs: &inputs };
    let outcome = match stored_outcome(&chooser)? {
        Some(outcome) => outcome,
        None => new_outcome(&chooser, chooser.choose()?),
    };
    finish(chart, id.as_str().into(), outcome)
}

/// What a chart may ask about the cluster, by the words in it.
struct ApiQuestions {
    version: bool,
    named_apis: bool,
    all_apis: bool,
}

impl ApiQuestions {
    fn of(chart: &Installation) -> Self {
        let lists_all = |text: &str| text.matches(".APIVersions").count() > text.matches(".APIVersions.Has").count();
        Self {
            version: chart.mentions("KubeVersion"),
            named_apis: chart.mentions("APIVersions") || chart.mentions("lookup "),
            all_apis: chart.texts().any(lists_all),
        }
    }

    fn any(&self) -> bool {
        self.version || self.named_apis
    }
}

/// As `ReleaseNotes::apis`. A chart can ask only for a group whose name it has, unless it goes through them all.
fn api_digest(chart: &Installation, capabilities: &Capabilities) -> String {
    let questions = ApiQuestions::of(chart);
    let mut answers = Vec::from_iter(questions.version.then(|| capabilities.version.clone()));
    if questions.named_apis {
        for (api_version, kinds) in &capabilities.kinds {
            if questions.all_apis || chart.mentions(api_version.split('/').next().unwrap_or_default()) {
                answers.push(api_version.clone());
                answers.extend(kinds.iter().map(|served| served.kind.clone()));
            }
        }
    }
    Digest::of(answers).to_string()
}

/// The stored revision that was made from these inputs, if the record vouches for it.
fn stored_outcome(chooser: &Chooser) -> Result<Option<Outcome>, Vec<Diagnostic>> {
    let Chooser { chart, cluster, history, mark, inputs, .. } = chooser;
    let is_recall = chart.context.given.is_recall;
    if !is_recall && chooser.is_uninstalling() {
        return Ok(None);
    }
    for release in history.revisions().take(if is_recall { 2 } else { 1 }) {
        let Some(notes) = release.notes.as_ref().filter(|notes| notes.inputs == *inputs) else { continue };
        let is_sealed = mark.is_some_and(|mark| mark.has_sealed(&release.seal()));
        if !is_sealed
            || notes.record != chart.context.record().as_str()
            || release.status_word().starts_with("uninstall")
        {
            continue;
        }
        if !is_recall && ApiQuestions::of(chart).any() {
            let capabilities = crds::with_kinds_of(cluster, &crds::read(chart, &notes.crd_charts)?);
            if notes.apis != api_digest(chart, &capabilities) {
                continue;
            }
        }
        return Ok(Some(Outcome {
            manifests: old_manifests(chart, release)?,
            release: release.clone(),
            storage: Storage::Stored(release.status()),
            is_deployed: release.status() == ReleaseStatus::Deployed,
            leftovers: Vec::new(),
        }));
    }
    Ok(None)
}

fn new_outcome(chooser: &Chooser, revision: Revision) -> Outcome {
    let Revision { draft, number, occasion, run, is_migrated, is_deployed, obstacle, leftovers } = revision;
    let History { latest, .. } = chooser.history;
    let latest = if obstacle.is_none() { latest.as_ref() } else { None };
    let old_notes = latest.and_then(|(latest, _)| latest.notes.as_ref());
    let is_rollback = match latest.filter(|(latest, _)| latest.revision() == number) {
        Some(_) => old_notes.is_some_and(|notes| notes.is_rollback),
        None => occasion == Occasion::Upgrade && chooser.chart.context.is_rollback(),
    };
    let notes = ReleaseNotes {
        is_rollback,
        record: chooser.chart.context.record().to_string(),
        salt: random::token(),
        inputs: chooser.inputs.into(),
        apis: api_digest(chooser.chart, &draft.capabilities),
        run: run.unwrap_or_else(|| format!("{number}-{}", &random::token()[..8])),
        occasion: Some(occasion),
        is_migrated,
        generated_objects: old_notes.map(|notes| notes.generated_objects.clone()).unwrap_or_default(),
        ..ReleaseNotes::default()
    };
    let (mut release, manifests) = draft.finish(notes);
    if let Some(notes) = &mut release.notes {
        notes.in_delete_hooks = secrets_in_delete_hooks(chooser.chart, notes, &manifests);
    }
    release.helm["version"] = number.into();
    // With Helm's own server-side apply, a later `helm upgrade` would stop at each field that towline owns.
    release.helm["apply_method"] = "csa".into();
    let mut replaces = None;
    if let Some((latest, version)) = latest {
        let mut times = vec!["first_deployed"];
        if latest.revision() == number {
            times.push("last_deployed");
            replaces = Some(version.clone());
        }
        for time in times.into_iter().filter(|time| !text(&latest.helm["info"][time]).is_empty()) {
            release.helm["info"][time] = latest.helm["info"][time].clone();
        }
    }
    release.set_status(if is_deployed { ReleaseStatus::Deployed } else { ReleaseStatus::Pending });
    let storage = match obstacle {
        Some(why) => Storage::Impossible(why),
        None => Storage::New { content: release.pack(), replaces },
    };
    Outcome { release, manifests, storage, is_deployed, leftovers }
}

fn finish(chart: &Installation, id: Arc<str>, outcome: Outcome) -> Rendered {
    let Outcome { release, manifests, storage, is_deployed, leftovers } = outcome;
    let notes = release.notes.clone().unwrap_or_default();
    chart.context.secrets.borrow_mut().extend(&Secrets::from_forms(&notes.looked_up));
    // An object with a masked value gets an annotation, and a migration changes no object.
    if !notes.is_migrated {
        chart.context.secrets.borrow_mut().extend(&generated_secrets(&notes, &manifests));
    }
    let tests = chart.spec.tests();
    let mut objects = Vec::new();
    let mut has_hooks = false;
    for mut manifest in manifests {
        let holds_generated = notes.generated_objects.contains(&manifest.key(chart.namespace()));
        if manifest.hook().is_none() && !notes.is_migrated && manifest.value()["metadata"].is_object() {
            add_helms_marks(chart, &mut manifest);
        }
        if notes.is_rollback {
            swap_rollback_hooks(&mut manifest);
        }
        for mut object in manifests::objects(&[manifest])? {
            let rules = &mut Arc::make_mut(&mut object).rules;
            rules.holds_generated = holds_generated;
            if tests != Tests::Skipped && rules.hook.is_some_and(|hook| hook.runs_in(Phase::Test)) {
                rules.apply = ApplyRule::Always;
            }
            has_hooks |= rules.hook.is_some() && rules.apply != ApplyRule::Skip;
            objects.push(object);
        }
    }
    let mut objects = crds::join_with(crds::read(chart, &notes.crd_charts)?, objects);
    for object in &mut objects {
        Arc::make_mut(object).rules.release = id.clone();
    }
    let occasion = if is_deployed { None } else { notes.occasion };
    chart.context.note_release(Release {
        id,
        is_stored_first: has_hooks || !notes.generated.is_empty() || !leftovers.is_empty(),
        summary: summary(chart, &release, &notes),
        mark: ReleaseMark {
            revision: release.revision(),
            seal: release.seal(),
            run: notes.run,
            digest: notes.digest,
            is_migrated: notes.is_migrated,
            is_deployed,
            ..ReleaseMark::default()
        },
        occasion,
        waits: chart.spec.wait.unwrap_or(true),
        tests,
        storage,
        leftovers,
    });
    Ok(objects)
}

/// The generated values that the chart puts into a Secret, and so are secret in its other objects too.
fn generated_secrets(notes: &ReleaseNotes, manifests: &[Manifest]) -> Secrets {
    let mut generated = Secrets::default();
    for value in notes.generated.keys().filter(|value| !value.starts_with("-----BEGIN CERTIFICATE-")) {
        generated.add(value.as_bytes());
    }
    let mut secrets = Secrets::default();
    for manifest in manifests.iter().filter(|manifest| manifest.kind().as_str() == Kind::SECRET) {
        for field in ["data", "stringData"] {
            secrets.extend(&generated.held_by(&manifest.value()[field]));
        }
    }
    secrets
}

/// A hook that is a Secret is left out, since all its values are masked anyway.
fn secrets_in_delete_hooks(chart: &Installation, notes: &ReleaseNotes, manifests: &[Manifest]) -> BTreeSet<String> {
    let mut secrets = generated_secrets(notes, manifests);
    secrets.extend(&chart.context.secrets.borrow());
    let mut forms = BTreeSet::new();
    for manifest in manifests.iter().filter(|manifest| manifest.kind().as_str() != Kind::SECRET) {
        if manifest.hook().is_some_and(|hook| hook.runs_in(Phase::PreDelete) || hook.runs_in(Phase::PostDelete)) {
            forms.extend(secrets.held_by(manifest.value()).forms());
        }
    }
    forms
}

/// A rollback runs as an upgrade does, but with the chart's rollback hooks in place of its upgrade hooks.
fn swap_rollback_hooks(manifest: &mut Manifest) {
    let Some(words) = manifest.item.value.pointer_mut("/metadata/annotations/helm.sh~1hook") else { return };
    let Some(listed) = words.as_str().map(str::to_lowercase) else { return };
    let swap = |word: &str| match word.contains("upgrade") {
        true => word.replace("upgrade", "rollback"),
        false => word.replace("rollback", "upgrade"),
    };
    *words = listed.split(',').map(swap).collect::<Vec<_>>().join(",").into();
}

/// Without them, Helm would refuse to go on from this release.
fn add_helms_marks(chart: &Installation, manifest: &mut Manifest) {
    let metadata = as_map(&mut manifest.item.value["metadata"]);
    // Anything but a map is an error, which must not be covered up.
    if ["labels", "annotations"].iter().any(|key| metadata.get(*key).is_some_and(|it| !it.is_null() && !it.is_object()))
    {
        return;
    }
    map_at(metadata, "labels").insert(HELM_MANAGED_BY.into(), json!("Helm"));
    let annotations = map_at(metadata, "annotations");
    annotations.insert(HELM_RELEASE_NAME.into(), json!(chart.release_name));
    annotations.insert(HELM_RELEASE_NAMESPACE.into(), json!(chart.namespace()));
}

fn summary(chart: &Installation, release: &StoredRelease, notes: &ReleaseNotes) -> ReleaseSummary {
    let mut kept = if chart.spec.generated == Generated::Keep { notes.kept_fields.clone() } else { Vec::new() };
    if kept.len() > MOST_KEPT_SHOWN {
        let more = kept.split_off(MOST_KEPT_SHOWN).len();
        kept.push(format!("and {more} more"));
    }
    ReleaseSummary {
        name: chart.release_name.into(),
        namespace: chart.namespace().into(),
        chart: chart.chart_name.into(),
        version: text(&release.helm["chart"]["metadata"]["version"]).into(),
        revision: release.revision(),
        kept,
    }
}
