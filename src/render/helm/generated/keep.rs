//! Deciding which generated values stay, and putting them into a render.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::Value;

use super::{
    capture::{Captured, Known, SHORTEST, capture},
    fields::{Class, Field, Fields, at, recipe},
    segments::{Hole, Segment, canonical, fill, holes},
};
use crate::{
    model::{Diagnostic, Kind, scalar},
    render::helm::manifests::Manifest,
    yaml::Step,
};

/// A shorter random text may start or end another by chance.
const SHORTEST_CUT: usize = 2;
/// Each new value is compared with each kept one, and each item of a list with each earlier item.
const MOST_VALUES: usize = 2_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::render::helm) enum Mode {
    /// An earlier revision is rendered again, so each place keeps whatever it has.
    Repeat,
    Upgrade,
    /// As Helm does it.
    Renew,
}

#[derive(Default)]
pub(in crate::render::helm) struct Earlier {
    /// By the place of the new manifest.
    pub objects: BTreeMap<usize, Value>,
    pub known: Known,
    /// Recipes of values that are not in `known`.
    pub recipes: Known,
    /// The last deployed revision, if this one is not. The cluster may still have what this one dropped.
    pub deployed: Option<Box<Earlier>>,
}

#[derive(Default)]
pub(in crate::render::helm) struct Kept {
    /// The `known` of the next revision.
    pub values: Known,
    /// The names of the fields that have passwords, keys or certificates.
    pub fields: Vec<String>,
    /// The places of the manifests that have any generated value.
    pub manifests: BTreeSet<usize>,
}

/// One hole of one field.
struct Place<'a> {
    field: &'a Field,
    hole: &'a Hole,
    class: Class,
    fresh: String,
    old: Option<String>,
    is_doubtful: bool,
    is_in_secret: bool,
}

/// Why a place can have neither its earlier value nor a new one.
type Conflict = &'static str;

/// Nothing is changed if it fails.
pub(in crate::render::helm) fn keep(
    fields: &Fields,
    manifests: &mut [Manifest],
    earlier: &Earlier,
    mode: Mode,
) -> Result<Kept, Diagnostic> {
    // A repeat that fails is followed by an upgrade, which under `renew` would replace every value.
    if mode == Mode::Upgrade {
        check_count(fields, manifests)?;
    }
    let places = places(fields, manifests, earlier, mode);
    let decider = Decider::new(&places, earlier, mode);
    let mut kept = Kept::default();
    let mut values = Vec::new();
    for place in &places {
        let value = match fields.in_names.get(&place.fresh) {
            Some(value) => value.clone(),
            None => decider.value(place).map_err(|why| conflict(place.field, manifests, why))?,
        };
        if place.class != Class::Time {
            kept.values.insert(value.clone(), recipe(place.hole));
        }
        if !decider.is_stamp(place) && place.class != Class::Checksum && !fields.in_names.contains_key(&place.fresh) {
            kept.fields.push(place.field.name.clone());
        }
        kept.manifests.insert(place.field.manifest);
        values.push(value);
    }
    kept.fields.dedup();
    let mut values = values.iter();
    for field in &fields.all {
        let manifest = &mut manifests[field.manifest];
        let mut text = fill(&field.segments, &mut values);
        if mode == Mode::Repeat
            && let Some(old) = earlier_time(field, manifest.value(), earlier)
        {
            text = old;
        }
        set(manifest, &field.path, text);
    }
    Ok(kept)
}

fn check_count(fields: &Fields, manifests: &[Manifest]) -> Result<(), Diagnostic> {
    let mut count = 0;
    for field in &fields.all {
        // A time or a checksum on each object is common, and is compared with others only as an item of a list.
        let is_item = matches!(field.path.last(), Some(Step::Index(_)));
        count +=
            field.classes.iter().filter(|class| is_item || !matches!(class, Class::Time | Class::Checksum)).count();
        if count > MOST_VALUES {
            return Err(conflict(field, manifests, "is over the limit of 2,000 generated values a chart"));
        }
    }
    Ok(())
}

fn conflict(field: &Field, manifests: &[Manifest], why: Conflict) -> Diagnostic {
    let message = format!(
        "{} {why}, so nothing is changed. Give that value in git, or set helm.generated: renew, which makes all of \
         the chart's generated values anew, as Helm does",
        field.name
    );
    Diagnostic::in_file(&*manifests[field.manifest].item.path, message)
}

fn places<'a>(fields: &'a Fields, manifests: &[Manifest], earlier: &Earlier, mode: Mode) -> Vec<Place<'a>> {
    let mut places: Vec<Place> = Vec::new();
    for field in &fields.all {
        let manifest = &manifests[field.manifest];
        let mut captured = Captured::default();
        let mut of_deployed = Vec::new();
        if mode != Mode::Renew {
            captured = capture_field(field, manifest, earlier, &places);
            if let Some(deployed) = &earlier.deployed {
                of_deployed = capture_field(field, manifest, deployed, &places).values;
            }
        }
        for (index, (hole, class)) in holes(&field.segments).into_iter().zip(&field.classes).enumerate() {
            let dropped = of_deployed.get(index).filter(|value| !captured.values.contains(value)).cloned().flatten();
            places.push(Place {
                field,
                hole,
                class: *class,
                fresh: canonical(&hole.fresh),
                old: captured.values.get(index).cloned().flatten().or(dropped),
                is_doubtful: captured.is_doubtful,
                is_in_secret: manifest.kind().as_str() == Kind::SECRET,
            });
        }
    }
    places
}

/// What `earlier` had in the field's holes. `places` are those of the fields before it.
fn capture_field(field: &Field, manifest: &Manifest, earlier: &Earlier, places: &[Place]) -> Captured {
    let mut captured = Captured::default();
    let Some(old) = earlier.objects.get(&field.manifest) else { return captured };
    let (texts, is_alone) = field.earlier_texts(manifest.value(), old);
    let mut taken = HashSet::new();
    if !is_alone {
        taken.extend(places.iter().filter(|place| is_sibling(place.field, field)).flat_map(|place| &place.old));
    }
    for text in texts.iter().filter(|text| is_alone || starts_alike(&field.segments, text)) {
        if taken.contains(text) {
            continue;
        }
        captured = capture(&field.segments, text, &earlier.known, is_alone);
        if captured.values.iter().flatten().any(|value| taken.contains(value)) {
            captured = Captured::default();
        } else if captured.values.iter().any(Option::is_some) {
            break;
        }
        captured.is_doubtful &= is_alone;
    }
    captured
}

/// Whether both are items of one list.
fn is_sibling(a: &Field, b: &Field) -> bool {
    a.manifest == b.manifest && a.path[..a.path.len() - 1] == b.path[..b.path.len() - 1]
}

/// Keeps `--new=` from taking the value of `--old=`.
fn starts_alike(segments: &[Segment], text: &str) -> bool {
    let Some(Segment::Literal(start)) = segments.first() else { return true };
    text.starts_with(start.split(['=', ' ', ':']).next().unwrap_or(start))
}

/// A time has no fixed holes, since parts of it may equal the probe's. So such a field is taken whole.
fn earlier_time(field: &Field, fresh: &Value, earlier: &Earlier) -> Option<String> {
    if field.classes.iter().any(|class| *class != Class::Time) {
        return None;
    }
    let shape = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
    let fresh_shape = shape(&scalar(at(fresh, &field.path))?);
    let (texts, _) = field.earlier_texts(fresh, earlier.objects.get(&field.manifest)?);
    texts.into_iter().find(|text| shape(text) == fresh_shape)
}

fn set(manifest: &mut Manifest, path: &[Step], text: String) {
    let mut field = &mut manifest.item.value;
    for step in path {
        field = match step {
            Step::Key(key) => &mut field[key],
            Step::Index(index) => &mut field[index],
        };
    }
    let value = match text.parse::<serde_json::Number>() {
        Ok(number) if field.is_number() => Value::Number(number),
        _ => Value::String(text),
    };
    manifest.is_edited |= *field != value;
    *field = value;
}

struct Decider<'a> {
    earlier: &'a Earlier,
    mode: Mode,
    /// For each new value, the places that have it.
    places: BTreeMap<&'a str, Vec<&'a Place<'a>>>,
}

impl<'a> Decider<'a> {
    fn new(all: &'a [Place<'a>], earlier: &'a Earlier, mode: Mode) -> Self {
        let mut places: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for place in all {
            places.entry(place.fresh.as_str()).or_default().push(place);
        }
        Self { earlier, mode, places }
    }

    /// A time, or a random text that is only there to restart pods at each upgrade.
    fn is_stamp(&self, place: &Place) -> bool {
        let is_only_on_pods = || self.places[place.fresh.as_str()].iter().all(|place| place.field.is_pod_annotation);
        place.class == Class::Time || (place.class == Class::Random && is_only_on_pods())
    }

    /// The one earlier value of all the places that share this one's new value.
    fn old(&self, place: &'a Place) -> Result<Option<&'a String>, Conflict> {
        if place.fresh.len() < SHORTEST || (self.mode == Mode::Repeat && place.old.is_some()) {
            return Ok(place.old.as_ref());
        }
        let sharing = &self.places[place.fresh.as_str()];
        let mut olds: BTreeSet<_> = sharing.iter().filter_map(|place| place.old.as_ref()).collect();
        if olds.len() > 1 {
            // The copies have come apart. The Secret is what a server has been using.
            olds = sharing.iter().filter(|place| place.is_in_secret).filter_map(|place| place.old.as_ref()).collect();
            if olds.len() != 1 {
                return Err("shares its generated value with other fields, which have different ones now");
            }
        }
        Ok(olds.first().copied())
    }

    fn value(&self, place: &'a Place) -> Result<String, Conflict> {
        let fresh = place.fresh.clone();
        if self.mode == Mode::Renew || (self.mode == Mode::Upgrade && self.is_stamp(place)) {
            return Ok(fresh);
        }
        let is_replaceable = matches!(place.class, Class::Salted | Class::Checksum | Class::Time);
        let old = if is_replaceable { self.old(place).unwrap_or(None) } else { self.old(place)? };
        let Some(old) = old else {
            return if is_replaceable { Ok(fresh) } else { self.new_value(place) };
        };
        let of_deployed = self.earlier.deployed.as_ref().and_then(|deployed| deployed.known.get(old));
        let old_recipe = self.earlier.known.get(old).or(self.earlier.recipes.get(old)).or(of_deployed);
        let is_same_recipe = old_recipe.map(|old| *old == recipe(place.hole));
        match (place.class, is_same_recipe) {
            _ if self.mode == Mode::Repeat => Ok(old.clone()),
            (Class::Random, _) | (_, Some(true)) | (Class::Pki | Class::Derived, None) => Ok(old.clone()),
            (Class::Salted | Class::Checksum | Class::Time, _) => Ok(fresh),
            (Class::Pki | Class::Derived, Some(false)) => {
                Err("is generated from what git has changed, and cannot both keep its value and follow git")
            }
        }
    }

    /// For a place that had no value. It must fit those that are kept.
    fn new_value(&self, place: &Place) -> Result<String, Conflict> {
        const UNREPEATABLE: Conflict = "is new, and is made from a generated value that is kept";
        if place.is_doubtful {
            return Err("has changed so much that its generated value cannot be found in it");
        }
        let mut value = place.fresh.clone();
        for other in self.places.values().flatten().filter(|other| !self.is_stamp(other)) {
            let Some(old) = &other.old else { continue };
            match (place.class, other.class) {
                (Class::Derived, Class::Random | Class::Pki) => return Err(UNREPEATABLE),
                (Class::Pki, Class::Pki) if hashes(place.hole).any(|hash| other.hole.stand_in.contains(hash)) => {
                    return Err(UNREPEATABLE);
                }
                (Class::Random, Class::Random) if (SHORTEST_CUT..SHORTEST).contains(&place.fresh.len()) => {
                    let start = match other.fresh.strip_suffix(&place.fresh) {
                        _ if other.fresh.starts_with(&place.fresh) => 0,
                        Some(before) => before.len(),
                        None => continue,
                    };
                    return old.get(start..start + place.fresh.len()).map(String::from).ok_or(UNREPEATABLE);
                }
                (Class::Random, Class::Random) if place.fresh.len().min(other.fresh.len()) >= SHORTEST => {
                    let [new, kept] = [&place.fresh, &other.fresh].map(|text| text.to_lowercase());
                    if place.fresh.contains(&other.fresh) {
                        value = value.replace(&other.fresh, old);
                    } else if let Some(start) = other.fresh.find(&place.fresh) {
                        return old.get(start..start + place.fresh.len()).map(String::from).ok_or(UNREPEATABLE);
                    } else if new.contains(&kept) || kept.contains(&new) {
                        return Err(UNREPEATABLE);
                    }
                }
                _ => {}
            }
        }
        Ok(value)
    }
}

/// A certificate's stand-in has the hash that its key's has too, and its issuer's.
fn hashes(hole: &Hole) -> impl Iterator<Item = &str> {
    hole.stand_in.split('_').filter(|word| word.len() == 16)
}
