//! Rewriting `name:tag` to `name:tag@digest` in rendered objects.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;
use serde_json::Value;

use super::{Inputs, LookupError, Lookups, Purpose, RenderEnv, earlier::revision_key};
use crate::{
    document::{Dialect, Document, ImageName, PinRule, Spec, Strategy},
    model::{Diagnostic, Object, Revisions, Secrets},
};

const CONTAINERS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];

type Objects = Arc<[Arc<Object>]>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Pinned {
    /// As the manifests have it.
    pub image: String,
    pub new_image: String,
}

/// What pinning did, and what that depended on.
#[derive(Debug, Default)]
pub(crate) struct Pins {
    /// Sorted, and with decrypted values masked.
    pub pinned: Vec<Pinned>,
    /// The digest of each image that was pinned.
    pub revisions: Revisions,
    /// The digest of each reference that was looked up.
    answers: BTreeMap<String, Option<String>>,
    /// The source commit, if an image was named after it.
    commit: Option<String>,
    /// How many images were left unpinned because they are not built yet.
    unbuilt: usize,
}

pub(crate) struct Pinner<'a> {
    pub env: &'a RenderEnv,
    pub lookups: &'a Lookups,
    pub document: &'a Document,
    pub inputs: &'a Inputs,
    pub commit: &'a str,
    /// What the tags stood for, if an earlier version is rendered.
    pub earlier: Option<&'a Revisions>,
}

impl Pins {
    /// Whether the pins can change while the files do not.
    pub fn are_volatile(&self) -> bool {
        !self.answers.is_empty()
    }

    /// Whether pinning again would give the same. An image that has not been looked up makes the render void.
    pub fn hold_for(&self, pinner: &Pinner) -> bool {
        if self.commit.as_ref().is_some_and(|old| old != pinner.commit) {
            return false;
        }
        self.answers.iter().all(|(reference, old)| match pinner.lookups.image(pinner.env, reference) {
            Ok(digest) => digest == *old,
            Err(LookupError::Missing) => true,
            Err(LookupError::Failed(_)) => false,
        })
    }
}

impl Pinner<'_> {
    /// Stops at the first image that cannot be pinned. It passes over images that have not been looked up, so that one
    /// void attempt finds them all.
    pub fn pin(&self, objects: Objects) -> Result<(Objects, Pins), Diagnostic> {
        let mut pins = Pins::default();
        if !self.document.pins_images() || self.env.isolation.is_some() {
            return Ok((objects, pins));
        }
        let objects = objects.iter().map(|object| self.pin_object(object, &mut pins)).collect::<Result<_, _>>()?;
        if self.lookups.is_complete() {
            for _ in 0..pins.unbuilt {
                tracing::warn!("{}: an image is not in its registry yet, and is shown unpinned", self.document.id);
            }
        }
        pins.pinned.sort();
        pins.pinned.dedup();
        Ok((objects, pins))
    }

    fn pin_object(&self, object: &Arc<Object>, pins: &mut Pins) -> Result<Arc<Object>, Diagnostic> {
        let mut value = object.value();
        let before = pins.pinned.len();
        let scrub = |text: &str| object.secrets().scrub(text);
        for image in images(&mut value) {
            let pinned = self.resolve(image, object.secrets(), pins).map_err(|why| Diagnostic {
                path: object.origin.path.to_string(),
                position: object.origin.position,
                message: scrub(&format!("{}/{}: cannot pin {image}: {why}", object.kind.name(), object.name)),
            })?;
            let Some(new_image) = pinned else { continue };
            if scrub(image) == *image {
                pins.pinned.push(Pinned { image: image.clone(), new_image: new_image.clone() });
            } else {
                pins.pinned.push(Pinned { image: scrub(image), new_image: scrub(image) });
            }
            *image = new_image;
        }
        Ok(if pins.pinned.len() == before { object.clone() } else { Arc::new(object.with_images_of(&value)) })
    }

    /// The pinned reference, or `None` if the image stays as it is.
    fn resolve(&self, image: &str, secrets: &Secrets, pins: &mut Pins) -> Result<Option<String>, String> {
        let Some(name) = ImageName::of(image) else { return Ok(None) };
        let Some(strategy) = self.strategy(image, &name) else { return Ok(None) };
        let tag = match strategy {
            Strategy::MutableTag => name.tag,
            Strategy::SourceCommit => pins.commit.insert(self.commit.into()),
        };
        let reference = format!("{}:{tag}", name.name);
        let key = revision_key(&secrets.scrub(&reference));
        let answer = match self.earlier {
            Some(earlier) => Ok(Some(earlier.get(&key).ok_or("that version did not pin it")?.clone())),
            None => self.lookups.image(self.env, &reference),
        };
        let digest = match answer {
            Ok(digest) => digest,
            Err(LookupError::Missing) => return Ok(None),
            Err(LookupError::Failed(why)) => return Err(why),
        };
        pins.answers.insert(reference.clone(), digest.clone());
        pins.revisions.extend(digest.clone().map(|digest| (key, digest)));
        let may_come_later = strategy == Strategy::SourceCommit || !self.document.depends_on.is_empty();
        match digest {
            Some(digest) => Ok(Some(format!("{reference}@{digest}"))),
            // A change is previewed before its images are built.
            None if may_come_later && self.env.purpose != Purpose::Apply => {
                pins.unbuilt += 1;
                Ok(None)
            }
            None => Err(format!(
                "the registry has no {reference}; push it, or name the Image that builds it in `dependsOn`"
            )),
        }
    }

    fn strategy(&self, image: &str, name: &ImageName) -> Option<Strategy> {
        let Spec::ManifestSync(spec) = &self.document.spec else { return None };
        let dialect = Dialect::of(&self.document.item.value);
        let is_renamed = [image, name.name].iter().any(|new| self.inputs.renamed_images.contains(*new));
        let is_listed = spec.image_registries.as_ref().is_none_or(|all| all.iter().any(|host| host == name.registry));
        let rule = PinRule::choose(&spec.image_tags_to_pin, name, dialect)?;
        (is_listed && (is_renamed || dialect != Some(Dialect::Hydros))).then_some(rule.strategy)
    }
}

/// What a kustomization's `images` renames images to.
pub(super) fn renamed_by(kustomization: &Value) -> impl Iterator<Item = String> {
    kustomization["images"].as_array().into_iter().flatten().filter_map(|entry| {
        let name = entry["newName"].as_str()?;
        Some(entry["newTag"].as_str().map_or(name.into(), |tag| format!("{name}:{tag}")))
    })
}

/// The image of each container, at any depth, so that the pod templates of custom kinds count too.
fn images(root: &mut Value) -> Vec<&mut String> {
    let mut found = Vec::new();
    let mut left = vec![(root, false)];
    while let Some((value, is_container)) = left.pop() {
        match value {
            Value::Array(items) => left.extend(items.iter_mut().map(|item| (item, is_container))),
            Value::Object(fields) => {
                for (key, field) in fields {
                    let holds_containers = field.is_array() && CONTAINERS.contains(&key.as_str());
                    match field {
                        Value::String(image) => found.extend((is_container && key == "image").then_some(image)),
                        other => left.push((other, holds_containers)),
                    }
                }
            }
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_images_of_containers_are_found() {
        let mut value = json!({"image": "no", "spec": {"jobs": [{"pod": {
            "containers": [{"image": "a", "env": [{"image": "no"}]}, {"image": 1}],
            "initContainers": [{"image": "b"}], "ephemeralContainers": [{"image": "c"}],
            "volumes": [{"image": "no"}]}}], "containers": {"image": "no"}}});
        let mut found = images(&mut value);
        found.sort();
        assert_eq!(found, ["a", "b", "c"]);
    }

    #[test]
    fn only_a_new_name_is_a_renaming() {
        let images = json!({"images": [{"name": "a", "newName": "r/a", "newTag": "1"}, {"name": "b", "newName": "r/b"},
            {"name": "c", "newTag": "1"}]});
        assert_eq!(renamed_by(&images).collect::<Vec<_>>(), ["r/a:1", "r/b"]);
    }
}
