//! The fields of a render that hold generated values.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::Value;

use super::{
    capture::Known,
    segments::{Hole, RANDOM, Segment, canonical, fill, holes, split, tokens},
};
use crate::{
    model::{
        Diagnostic, Digest, Kind, decode_base64, encode_base64,
        json::{items, text},
        scalar,
    },
    render::helm::manifests::Manifest,
    yaml::Step,
};

/// The keys that say whose a list's entry is.
const USER_KEYS: [&str; 3] = ["username", "user", "login"];

/// What a hole's value is, as far as its stand-in tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Random,
    /// A certificate or a key.
    Pki,
    /// A salted hash of what git gives, so a new one is as good as the old.
    Salted,
    /// Made from other generated values in a way that cannot be repeated with the kept ones.
    Derived,
    /// A hash that is there to restart pods.
    Checksum,
    Time,
}

pub(super) struct Field {
    /// Its place among the manifests.
    pub manifest: usize,
    pub path: Vec<Step>,
    /// Such as `Secret/db data.password`.
    pub name: String,
    pub segments: Vec<Segment>,
    /// One for each hole.
    pub classes: Vec<Class>,
    pub is_pod_annotation: bool,
}

pub(in crate::render::helm) struct Fields {
    pub(super) all: Vec<Field>,
    /// What takes the place of each random part of a name.
    pub(super) in_names: BTreeMap<String, String>,
    /// The templates of the hooks that have random names.
    pub randomly_named_hooks: BTreeSet<String>,
}

pub(in crate::render::helm) struct FindOptions<'a> {
    /// A second probe, if the first may not have replaced every generator.
    pub second_probe: Option<&'a [Manifest]>,
    /// A probe with another time, which tells what is a time.
    pub later_probe: Option<&'a [Manifest]>,
    /// Whether `now` is called where `later_probe` does not show it.
    pub calls_now: bool,
    pub random_names: RandomNames,
    /// Stands for the release and its revision.
    pub revision: String,
}

/// What becomes of a random name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::render::helm) enum RandomNames {
    /// A Job or a hook gets a name of its own at each revision, and any other is an error.
    OnlyJobs,
    Any,
    /// A Job loses its random ending, as it did before towline made releases.
    Stripped,
}

pub(super) fn recipe(hole: &Hole) -> String {
    Digest::of([&hole.stand_in]).to_string()
}

fn classify(hole: &Hole, field: &str, is_reliable: bool, may_be_time: bool) -> Class {
    let stand_in = &hole.stand_in;
    let is_number = |text: &str| text.chars().all(|c| c.is_ascii_digit() || "TZ+/".contains(c));
    let field = field.to_lowercase();
    if !is_reliable {
        if is_number(&hole.fresh) && may_be_time { Class::Time } else { Class::Random }
    } else if stand_in.contains("_cert_") || stand_in.contains("_key_") {
        Class::Pki
    } else if stand_in.contains("_derived_") {
        Class::Derived
    } else if stand_in.contains("_salted_") {
        Class::Salted
    } else if stand_in.chars().all(|letter| letter == RANDOM) {
        Class::Random
    } else if stand_in.contains(RANDOM) {
        // What git gives may be in it, and only its recipe shows a change of that.
        Class::Derived
    } else if may_be_time
        && (is_number(&hole.fresh) || hole.fresh.len() < 8 || stand_in.contains("2001"))
        && hole.fresh.len() < 40
    {
        Class::Time
    } else if ["annotations.", "labels.", "checksum"].iter().any(|word| field.contains(word)) {
        Class::Checksum
    } else {
        Class::Derived
    }
}

/// The paths of the scalars that differ. A map or a list whose shape differs cannot be matched, and is passed over.
fn differences(fresh: &Value, probe: &Value, path: &mut Vec<Step>, found: &mut Vec<(Vec<Step>, Vec<Segment>)>) {
    match (fresh, probe) {
        _ if fresh == probe => {}
        (Value::Object(map), Value::Object(_)) => {
            for (key, item) in map {
                path.push(key.as_str().into());
                differences(item, &probe[key], path, found);
                path.pop();
            }
        }
        (Value::Array(list), Value::Array(others)) if list.len() == others.len() && !is_reordered(list, others) => {
            for (index, (item, other)) in list.iter().zip(others).enumerate() {
                path.push(index.into());
                differences(item, other, path, found);
                path.pop();
            }
        }
        _ => {
            // `keys` gives another order at each call, and generates nothing.
            if let (Some(fresh), Some(probe)) = (scalar(fresh), scalar(probe))
                && !is_reordered(&tokens(&fresh), &tokens(&probe))
            {
                found.push((path.clone(), split(&fresh, &probe)));
            }
        }
    }
}

fn is_reordered<T: ToString>(left: &[T], right: &[T]) -> bool {
    let sorted = |items: &[T]| {
        let mut texts: Vec<_> = items.iter().map(T::to_string).collect();
        texts.sort();
        texts
    };
    left.len() == right.len() && sorted(left) == sorted(right)
}

pub(super) fn at<'a>(value: &'a Value, path: &[Step]) -> &'a Value {
    path.iter().fold(value, |value, step| match step {
        Step::Key(key) => &value[key],
        Step::Index(index) => &value[index],
    })
}

fn describe(manifest: &Manifest, path: &[Step]) -> String {
    let mut name = format!("{}/{} ", manifest.kind().name(), manifest.name());
    for (depth, step) in path.iter().enumerate() {
        match step {
            Step::Key(key) if depth == 0 => name += key,
            Step::Key(key) => name += &format!(".{key}"),
            Step::Index(index) => name += &format!("[{index}]"),
        }
    }
    name
}

impl Fields {
    /// `None` if the two renders do not have the same objects. Random names are replaced in both.
    pub fn find(
        fresh: &mut [Manifest],
        probe: &mut [Manifest],
        options: &FindOptions,
    ) -> Result<Option<Self>, Diagnostic> {
        let is_alike = |others: &[Manifest]| others.iter().map(Manifest::kind).eq(fresh.iter().map(Manifest::kind));
        if !is_alike(probe) || !options.second_probe.is_none_or(is_alike) || !options.later_probe.is_none_or(is_alike) {
            return Ok(None);
        }
        let mut fields = Self { all: Vec::new(), in_names: BTreeMap::new(), randomly_named_hooks: BTreeSet::new() };
        for (index, (manifest, probe)) in fresh.iter_mut().zip(probe).enumerate() {
            if manifest.name() != probe.name() {
                let name = Value::from(fields.steady_name(manifest, probe.name(), options)?);
                probe.item.value["metadata"]["name"] = name.clone();
                manifest.item.value["metadata"]["name"] = name;
                manifest.is_edited = true;
            }
            let mut found = Vec::new();
            differences(manifest.value(), probe.value(), &mut Vec::new(), &mut found);
            for (path, segments) in found {
                let name = describe(manifest, &path);
                let second = options.second_probe.map(|second| at(second[index].value(), &path));
                let is_reliable = second.is_none_or(|second| second == at(probe.value(), &path));
                let label = format!("{name} {}", text(&at(manifest.value(), &path[..path.len() - 1])["name"]));
                let later_probe = if is_reliable { options.later_probe } else { None };
                let later = later_probe.map(|later| {
                    let [fresh, later] = [&*manifest, &later[index]].map(|it| scalar(at(it.value(), &path)));
                    split(&fresh.unwrap_or_default(), &later.unwrap_or_default())
                });
                let may_be_time =
                    |hole: &Hole| later.as_ref().map_or(options.calls_now, |later| !holes(later).contains(&hole));
                let classify = |hole: &Hole| classify(hole, &label, is_reliable, may_be_time(hole));
                let classes = holes(&segments).into_iter().map(classify).collect();
                let is_pod_annotation = name.contains(".template.metadata.annotations.");
                fields.all.push(Field { manifest: index, path, name, segments, classes, is_pod_annotation });
            }
        }
        Ok(Some(fields))
    }

    /// Charts end a Job's name with something random, so that each upgrade runs it. Here that follows from the
    /// revision, so that rendering one revision again gives the same name.
    fn steady_name(&mut self, manifest: &Manifest, probe: &str, options: &FindOptions) -> Result<String, Diagnostic> {
        if manifest.hook().is_some() {
            self.randomly_named_hooks.insert(manifest.item.path.to_string());
        } else if !manifest.kind().runs_once() && options.random_names != RandomNames::Any {
            let message = format!(
                "the {} has a random name, and would be replaced at each upgrade; give it a fixed name, or set \
                 helm.generated: renew",
                manifest.kind().name()
            );
            return Err(Diagnostic::in_file(&*manifest.item.path, message));
        }
        let words = manifest.name().split('-').zip(probe.split('-'));
        let stem: Vec<_> = words.take_while(|(a, b)| a == b).map(|(word, _)| word).collect();
        if options.random_names == RandomNames::Stripped && !stem.is_empty() {
            return Ok(stem.join("-"));
        }
        let segments = split(manifest.name(), probe);
        let mut values = Vec::new();
        for hole in holes(&segments) {
            let digest = Digest::of([&options.revision, &self.in_names.len().to_string()]).to_string();
            let steady = || digest.chars().cycle().take(hole.fresh.len()).collect();
            values.push(self.in_names.entry(hole.fresh.clone()).or_insert_with(steady).clone());
        }
        Ok(fill(&segments, &mut values.iter()))
    }

    /// The places of the manifests that have any.
    pub fn manifests(&self) -> BTreeSet<usize> {
        self.all.iter().map(|field| field.manifest).collect()
    }

    /// Whether only a recipe can tell if git now asks for another value.
    pub fn need_recipes(&self) -> bool {
        self.all.iter().flat_map(|field| &field.classes).any(|class| matches!(class, Class::Pki | Class::Derived))
    }
}

/// The recipes of another tool's values, from a probe with the values that its release was given.
pub(in crate::render::helm) fn recipes(old: &[Manifest], probe: &[Manifest], namespace: &str) -> Known {
    let probes: BTreeMap<_, _> = probe.iter().map(|manifest| (manifest.key(namespace), manifest)).collect();
    let mut found = Vec::new();
    for manifest in old {
        if let Some(probe) = probes.get(&manifest.key(namespace)) {
            differences(manifest.value(), probe.value(), &mut Vec::new(), &mut found);
        }
    }
    found.iter().flat_map(|(_, segments)| holes(segments)).map(|hole| (canonical(&hole.fresh), recipe(hole))).collect()
}

impl Field {
    /// What the earlier object may have had in this field's place, the likeliest first, and whether that is sure.
    pub fn earlier_texts(&self, fresh: &Value, old: &Value) -> (Vec<String>, bool) {
        if let [Step::Key(map), Step::Key(key)] = &self.path[..]
            && fresh["kind"] == Kind::SECRET
        {
            let encoded =
                old["data"][key].as_str().map(String::from).or(old["stringData"][key].as_str().map(encode_base64));
            let text = match map.as_str() {
                "stringData" => encoded.and_then(|encoded| String::from_utf8(decode_base64(&encoded)?).ok()),
                _ => encoded,
            };
            return (Vec::from_iter(text), true);
        }
        let mut fresh = fresh;
        let mut old = old;
        for step in &self.path {
            match step {
                Step::Key(key) => old = &old[key],
                Step::Index(index) if scalar(&fresh[index]).is_some() => {
                    return (earlier_items(items(fresh), *index, items(old)), false);
                }
                Step::Index(index) if fresh[index]["name"].is_string() => {
                    old = items(old).iter().find(|item| item["name"] == fresh[index]["name"]).unwrap_or(&Value::Null);
                }
                Step::Index(index) => old = earlier_entry(items(fresh), *index, items(old)).unwrap_or(&Value::Null),
            }
            fresh = at(fresh, std::slice::from_ref(step));
        }
        (Vec::from_iter(scalar(old)), true)
    }
}

/// In a list such as `args`, any item that the new list lacks. One that follows the same item comes first.
fn earlier_items(fresh: &[Value], index: usize, old: &[Value]) -> Vec<String> {
    let kept: HashSet<&Value> = fresh.iter().collect();
    let mut places: Vec<_> = (0..old.len()).filter(|place| !kept.contains(&old[*place])).collect();
    places.sort_by_key(|place| old[..*place].last() != fresh[..index].last());
    places.into_iter().filter_map(|place| scalar(&old[place])).collect()
}

/// In a list of maps with no `name`, the entry of the same user. Otherwise the one in its place, unless that is of a
/// user who has moved.
fn earlier_entry<'a>(fresh: &[Value], index: usize, old: &'a [Value]) -> Option<&'a Value> {
    let entry = fresh.get(index)?;
    let in_place = old.get(index);
    let Some(key) = USER_KEYS.into_iter().find(|key| !entry[*key].is_null()) else { return in_place };
    let fresh_users: HashSet<&Value> = fresh.iter().map(|it| &it[key]).collect();
    let old_users: HashSet<&Value> = old.iter().map(|it| &it[key]).collect();
    // A key that repeats tells no entry from another.
    if fresh_users.len() < fresh.len() || old_users.len() < old.len() {
        return in_place;
    }
    old.iter().find(|other| other[key] == entry[key]).or(in_place.filter(|other| !fresh_users.contains(&other[key])))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_entry_of_a_long_list_is_found_after_a_move() {
        let users = |first: usize| Vec::from_iter((first..30_000).map(|number| json!({"user": number})));
        assert_eq!(earlier_entry(&users(1), 0, &users(0)), Some(&json!({"user": 1})));
        let items = |first: usize| Vec::from_iter((first..30_000).map(|number| json!(format!("a{number}"))));
        assert_eq!(earlier_items(&items(1), 0, &items(0)), ["a0"]);
    }
}
