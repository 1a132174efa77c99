//! Rendering one revision of a release, with the generated values of the one before.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use super::{
    crds,
    dry_run::{DryRun, DryRunOutput, View, secrets_in},
    generated::{
        Earlier, Fields, FindOptions, Generators, Kept, Mode, RandomNames, at_later_time, keep, recipes, with_stand_ins,
    },
    manifests::{self, Manifest},
    package::{CRD_MARKER, Package, is_template},
    post_render::as_compared,
    program::Installation,
    values::Values,
};
use crate::{
    document::Generated,
    model::{
        Capabilities, Diagnostic, Digest, Hook, Kind, Phase, Secrets, decode_base64,
        json::text,
        release_secret::{ReleaseNotes, StoredRelease, secret_name},
    },
    render::lookups::{LookupError, Reading},
};

type Drafted<T> = Result<T, Vec<Diagnostic>>;

/// A revision as Helm rendered it.
pub(super) struct Draft<'a> {
    chart: &'a Installation<'a>,
    view: View,
    /// With the chart's own CRDs.
    pub capabilities: Capabilities,
    package: Package,
    pub release: StoredRelease,
    pub manifests: Vec<Manifest>,
    crd_charts: BTreeSet<usize>,
    found: Vec<Arc<Value>>,
    /// The manifests with stand-ins, which are the same at each render.
    steady: Option<Vec<Manifest>>,
    fields: Option<Fields>,
    kept: Kept,
}

impl<'a> Draft<'a> {
    pub fn render(chart: &'a Installation<'a>, cluster: &Capabilities, view: View) -> Drafted<Self> {
        let package = chart.package.with_crd_markers();
        let mut capabilities = crds::with_kinds_of(cluster, &crds::read(chart, &BTreeSet::new())?);
        let run = |capabilities: &Capabilities| {
            DryRun { chart, view, capabilities, package: &package, values: &chart.values, number: 0 }.run()
        };
        let mut output = run(&capabilities)?;
        let crd_charts = crds::enabled_charts(&output.release.manifests());
        if !crd_charts.is_empty() {
            let with_subcharts = crds::with_kinds_of(cluster, &crds::read(chart, &crd_charts)?);
            if with_subcharts != capabilities && chart.mentions("APIVersions") {
                output = run(&with_subcharts)?;
            }
            capabilities = with_subcharts;
        }
        let DryRunOutput { release, found } = output;
        let manifests = manifests::parse(&release.manifests(), chart.path)?;
        let kept = Kept::default();
        Ok(Self {
            chart,
            view,
            capabilities,
            package,
            release,
            manifests,
            crd_charts,
            found,
            steady: None,
            fields: None,
            kept,
        })
    }

    fn probe(&self, package: &Package, values: &Values, number: u8) -> Drafted<Vec<Manifest>> {
        let Self { chart, view, capabilities, .. } = self;
        let output = DryRun { chart, view: *view, capabilities, package, values, number }.run()?;
        manifests::parse(&output.release.manifests(), chart.path)
    }

    /// A chart that calls no generator is rendered only once.
    fn find_generated(&mut self, is_migration: bool) -> Drafted<()> {
        let chart = self.chart;
        let (with_stand_ins, in_templates) = with_stand_ins(&self.package);
        let other_files = self.package.texts().filter(|(path, _)| !is_template(path)).map(|(_, text)| text);
        // `tpl` may run them, and they cannot be replaced there: such text may as well be printed as it is.
        let elsewhere: Vec<_> =
            other_files.chain(chart.values.texts()).map(Generators::in_text).filter(|it| it.any).collect();
        if !in_templates.any && elsewhere.is_empty() {
            return Ok(());
        }
        let mut options = FindOptions {
            second_probe: None,
            later_probe: None,
            calls_now: in_templates.time || elsewhere.iter().any(|called| called.time),
            random_names: match chart.spec.generated {
                _ if is_migration => RandomNames::Stripped,
                Generated::Keep => RandomNames::OnlyJobs,
                Generated::Renew => RandomNames::Any,
            },
            revision: format!("{}/{} {}", chart.namespace(), chart.release_name, self.view.revision),
        };
        if let Ok(mut probe) = self.probe(&with_stand_ins, &chart.values, 1) {
            let differs = !probe.iter().map(Manifest::value).eq(self.manifests.iter().map(Manifest::value));
            let mut second = None;
            let mut later = None;
            if differs && !elsewhere.is_empty() {
                second = Some(self.probe(&with_stand_ins, &chart.values, 2)?);
            }
            if differs && in_templates.time {
                later = Some(self.probe(&at_later_time(&with_stand_ins), &chart.values, 1)?);
            }
            let options = FindOptions {
                second_probe: second.as_deref(),
                later_probe: later.as_deref(),
                calls_now: elsewhere.iter().any(|called| called.time),
                revision: options.revision.clone(),
                ..options
            };
            self.fields = Fields::find(&mut self.manifests, &mut probe, &options).map_err(|error| vec![error])?;
            if self.fields.is_some() {
                self.steady = Some(probe);
                return Ok(());
            }
        }
        // The chart does not work with stand-ins. A second real render still shows what differs, if not why.
        let mut again = self.probe(&self.package, &chart.values, 1)?;
        let first = self.manifests.clone();
        options.second_probe = Some(&first);
        self.fields = Fields::find(&mut self.manifests, &mut again, &options).map_err(|error| vec![error])?;
        if self.fields.is_none() && chart.spec.generated == Generated::Keep {
            return Err(
                chart.error("it yields other objects at each render; make that steady, or set helm.generated: renew")
            );
        }
        Ok(())
    }

    /// The object as the cluster has it. One that the account may not read is one that it cannot apply either.
    pub fn live(&self, manifest: &Manifest) -> Drafted<Option<Arc<Value>>> {
        let namespace = manifest.namespace(self.chart.namespace());
        let path = self.capabilities.path(&manifest.kind(), namespace, manifest.name());
        let Some(path) = path.filter(|path| !path.ends_with('/')) else { return Ok(None) };
        match self.chart.context.given.lookups.object(&path) {
            Ok(Reading::Found(object)) => Ok(Some(object)),
            Ok(Reading::Failed(why)) => {
                Err(self.chart.error(format!("cannot read {}: {why}", manifest.key(namespace))))
            }
            Err(LookupError::Failed(why)) => Err(self.chart.error(why)),
            // The caller asks for all that it needs, and then finds the render void.
            Ok(Reading::Missing | Reading::Forbidden(_)) | Err(LookupError::Missing) => Ok(None),
        }
    }

    /// The objects with generated fields as `before` had them, or else as the cluster has them.
    fn earlier(&self, fields: &Fields, before: Option<&StoredRelease>) -> Drafted<Earlier> {
        let namespace = self.chart.namespace();
        let old = before.map(|before| old_manifests(self.chart, before)).transpose()?.unwrap_or_default();
        let stored: BTreeMap<_, _> = old.iter().map(|manifest| (manifest.key(namespace), manifest.value())).collect();
        let notes = before.and_then(|before| before.notes.as_ref());
        let mut earlier =
            Earlier { known: notes.map(|notes| notes.generated.clone()).unwrap_or_default(), ..Earlier::default() };
        for index in fields.manifests() {
            let manifest = &self.manifests[index];
            let stored = stored.get(&manifest.key(namespace)).map(|value| (*value).clone());
            // towline has kept the cluster to its own revision. Another tool's may be long out of date.
            let object = match stored {
                Some(stored) if notes.is_some() => Some(stored),
                stored => self.live(manifest)?.map(Arc::unwrap_or_clone).or(stored),
            };
            earlier.objects.extend(object.map(|object| (index, object)));
        }
        Ok(earlier)
    }

    /// Puts in the values that `revisions` had, or else that the cluster has. They are as in `History::revisions`.
    pub fn keep_generated(&mut self, revisions: &[&StoredRelease], mode: Mode, is_migration: bool) -> Drafted<()> {
        self.find_generated(is_migration)?;
        self.keep_found(revisions, mode)
    }

    /// The same, but if one value cannot be kept, all are new. A failure of the program is still an error.
    pub fn keep_or_renew_generated(&mut self, revisions: &[&StoredRelease]) -> Drafted<()> {
        self.find_generated(false)?;
        self.keep_found(revisions, Mode::Upgrade).or_else(|_| self.keep_found(revisions, Mode::Renew))
    }

    fn keep_found(&mut self, revisions: &[&StoredRelease], mode: Mode) -> Drafted<()> {
        let Some(fields) = &self.fields else { return Ok(()) };
        let chart = self.chart;
        let before = revisions.first().copied();
        let mut earlier = self.earlier(fields, before)?;
        if let Some(deployed) = revisions.get(1).copied() {
            earlier.deployed = Some(Box::new(self.earlier(fields, Some(deployed))?));
        }
        chart.context.require_complete().map_err(|error| chart.error(error))?;
        if let Some(before) = before.filter(|before| before.helm["config"] != self.release.helm["config"])
            && before.notes.is_none()
            && mode == Mode::Upgrade
            && fields.need_recipes()
        {
            // The old values may not suit the new chart. Nothing is then known of its certificates, and they stay.
            let probe = self.probe(&with_stand_ins(&self.package).0, &Values::of_release(&before.helm["config"]), 1);
            let old = old_manifests(chart, before)?;
            earlier.recipes = probe.map(|probe| recipes(&old, &probe, chart.namespace())).unwrap_or_default();
            chart.context.require_complete().map_err(|error| chart.error(error))?;
        }
        self.kept = keep(fields, &mut self.manifests, &earlier, mode).map_err(|error| vec![error])?;
        Ok(())
    }

    /// Whether it applies and runs the same as `other`, tests aside.
    pub fn is_same_as(&self, other: &StoredRelease) -> Drafted<bool> {
        let is_compared = |manifest: &&Manifest| {
            let is_random = |fields: &Fields| fields.randomly_named_hooks.contains(&*manifest.item.path);
            let is_test = |hook: Hook| hook.phases().all(|(phase, _)| phase == Phase::Test);
            manifest.hook().is_none_or(|hook| !is_test(hook) && !self.fields.as_ref().is_some_and(is_random))
        };
        let text_of = |manifest: &Manifest| match other.notes {
            Some(_) => manifest.value().to_string(),
            None => as_compared(self.chart, manifest.value().clone(), manifest.hook().is_some()).to_string(),
        };
        let sorted = |manifests: &[Manifest]| {
            let mut texts: Vec<_> = manifests.iter().filter(is_compared).map(text_of).collect();
            texts.sort();
            texts
        };
        let is_in_place = other.helm["namespace"].as_str().is_none_or(|namespace| namespace == self.chart.namespace());
        Ok(is_in_place && sorted(&self.manifests) == sorted(&old_manifests(self.chart, other)?))
    }

    /// As `ReleaseMark::digest`.
    pub fn digest(&self) -> String {
        let secrets = self.chart.context.secrets.borrow();
        let masked = self.steady.as_ref().unwrap_or(&self.manifests).iter().map(|manifest| {
            let mut value = manifest.value().clone();
            secrets.mask_for_digest(&mut value);
            value.to_string()
        });
        Digest::of(masked).to_string()
    }

    /// Whether the chart found this Secret by `lookup`, and took a value from it that git does not give. Such a chart
    /// generated that value at its install.
    fn has_own_value(&self, manifest: &Manifest) -> bool {
        let is_it = |found: &&Arc<Value>| found["kind"] == Kind::SECRET && found["metadata"]["name"] == manifest.name();
        if manifest.kind().as_str() != Kind::SECRET {
            return false;
        }
        let Some(found) = self.found.iter().find(is_it) else { return false };
        found["data"].as_object().into_iter().flatten().any(|(key, encoded)| {
            let plain = String::from_utf8_lossy(&decode_base64(text(encoded)).unwrap_or_default()).into_owned();
            let is_taken = manifest.value()["data"][key] == *encoded || manifest.value()["stringData"][key] == plain;
            is_taken && !self.chart.values.texts().any(|values| values.contains(&plain))
        })
    }

    /// The release to store. `notes` has all but what the render knows, and `generated_objects` as they were.
    pub fn finish(mut self, mut notes: ReleaseNotes) -> (StoredRelease, Vec<Manifest>) {
        let mut generated_objects = BTreeSet::new();
        for (index, manifest) in self.manifests.iter().enumerate() {
            let key = manifest.key(self.chart.namespace());
            if self.kept.manifests.contains(&index)
                || notes.generated_objects.contains(&key)
                || self.has_own_value(manifest)
            {
                generated_objects.insert(key);
            }
        }
        let mut found = Secrets::default();
        for object in &self.found {
            found.extend(&secrets_in(object));
        }
        if !found.is_empty() {
            notes.looked_up = self.manifests.iter().flat_map(|it| found.held_by(it.value()).forms()).collect();
        }
        notes.digest = self.digest();
        notes.generated_objects = generated_objects;
        notes.generated = self.kept.values;
        notes.kept_fields = self.kept.fields;
        notes.crd_charts = self.crd_charts;
        manifests::write_back(&mut self.release, &self.manifests, |source| source.ends_with(CRD_MARKER));
        self.release.notes = Some(notes);
        (self.release, self.manifests)
    }
}

pub(super) fn old_manifests(chart: &Installation, release: &StoredRelease) -> Drafted<Vec<Manifest>> {
    manifests::parse(&release.manifests(), chart.path).map_err(|_| {
        let name = secret_name(chart.release_name, release.revision());
        chart.error(format!(
            "the manifest of the stored release is corrupt; to go on without it, run: kubectl delete secret -n {} {name}",
            chart.storage_namespace()
        ))
    })
}
