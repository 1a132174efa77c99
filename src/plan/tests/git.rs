//! A repository, and the commits that people make to it.

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use serde_json::json;

use crate::{
    model::{Kind, Object, ObjectId, Origin, RecordName, Version, Wanted},
    plan::{Intent, RemovalReason},
};

pub(super) const KINDS: [&str; 3] = ["ConfigMap", "Secret", "PersistentVolumeClaim"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Shape {
    #[default]
    Sound,
    Broken,
    Deselected,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Document {
    pub shape: Shape,
    /// What its author means, also while towline cannot see that.
    pub objects: BTreeMap<ObjectId, Arc<Object>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Git {
    pub documents: BTreeMap<RecordName, Document>,
}

pub(super) fn any_record(rng: &mut Rng) -> RecordName {
    format!("test.manifestsync.d{}", rng.u8(..5)).as_str().into()
}

pub(super) fn any_id(rng: &mut Rng) -> ObjectId {
    ObjectId::new(Kind::from(KINDS[[0, 0, 0, 0, 1, 2][rng.usize(..6)]]), "default", &format!("o{}", rng.u8(..40)))
}

fn manifest(id: &ObjectId, rng: &mut Rng) -> Arc<Object> {
    let metadata = json!({"name": id.name, "annotations": {"towline.dev/wave": rng.u8(..2).to_string()}});
    let value = json!({"apiVersion": "v1", "kind": id.kind, "metadata": metadata, "value": rng.u32(..)});
    Object::new(&value, Origin { path: "a.yaml".into(), position: None }).unwrap().into()
}

impl Git {
    pub fn holder(&self, id: &ObjectId) -> Option<(&RecordName, &Document)> {
        self.documents.iter().find(|(_, document)| document.objects.contains_key(id))
    }

    pub fn intent(&self, record: &RecordName) -> Intent {
        let Some(document) = self.documents.get(record) else { return Intent::Departed(RemovalReason::Removed) };
        match document.shape {
            Shape::Sound => {
                let objects: Arc<[_]> = document.objects.values().cloned().collect();
                let version = Version::of(&objects, "default").into();
                Intent::Wants(Wanted {
                    objects,
                    default_namespace: "default".into(),
                    skipped: Arc::default(),
                    releases: Arc::default(),
                    version,
                    policy: Arc::default(),
                })
            }
            Shape::Broken => Intent::Broken("broken".into()),
            Shape::Deselected => Intent::Departed(RemovalReason::Deselected),
        }
    }

    /// Edits a deselected document only to select or remove it: towline cannot know what such a one comes to hold.
    pub fn edit(&mut self, rng: &mut Rng) {
        let record = any_record(rng);
        let other = any_record(rng);
        let is_hidden = |record| self.documents.get(record).is_some_and(|document| document.shape == Shape::Deselected);
        match rng.u8(..12) {
            0 => {
                self.documents.remove(&record);
            }
            1 | 2 => self.documents.entry(record).or_default().shape = Shape::Sound,
            _ if is_hidden(&record) || is_hidden(&other) => {}
            3 => self.documents.entry(record).or_default().shape = Shape::Broken,
            4 => self.documents.entry(record).or_default().shape = Shape::Deselected,
            5 if !self.documents.contains_key(&other) => {
                let renamed = self.documents.remove(&record).map(|document| (other, document));
                self.documents.extend(renamed);
            }
            6 | 7 => self.documents.entry(record).or_default().objects.retain(|_, _| rng.u8(..3) > 0),
            8 => {
                let moved: Vec<_> =
                    self.documents.entry(record).or_default().objects.extract_if(.., |_, _| rng.bool()).collect();
                self.documents.entry(other).or_default().objects.extend(moved);
            }
            _ => {
                for _ in 0..[1, 3, 40][rng.usize(..3)] {
                    self.write(&record, rng);
                }
            }
        }
    }

    fn write(&mut self, record: &RecordName, rng: &mut Rng) {
        let id = any_id(rng);
        if self.holder(&id).is_none_or(|(holder, _)| holder == record) {
            self.documents.entry(record.clone()).or_default().objects.insert(id.clone(), manifest(&id, rng));
        }
    }
}
