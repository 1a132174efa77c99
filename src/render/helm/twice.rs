//! Finding what a render generates by rendering twice, where there is no release to keep the values in: for a
//! kustomization's `helmCharts`, and for hydration.

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;

use crate::{
    model::{Diagnostic, Kind, Object, marks::ApplyRule},
    render::Rendered,
};

/// The first render's objects. Fields that differ in the second are set at creation and then left alone.
pub(in crate::render) fn twice(render: impl Fn() -> Rendered) -> Rendered {
    // Test hooks often have random names, and nothing that is skipped needs a steady shape.
    let is_skipped = |object: &Arc<Object>| object.rules.apply == ApplyRule::Skip;
    let mut first = render()?;
    let skipped: Vec<_> = first.extract_if(.., |object| is_skipped(object)).collect();
    let mut second = render()?;
    second.retain(|object| !is_skipped(object));
    let id = |object: &Object| (object.kind.clone(), object.namespace.clone(), object.name.clone());
    let by_id = |objects: &[Arc<Object>]| objects.iter().map(|o| (id(o), o.clone())).collect::<HashMap<_, _>>();
    let firsts = by_id(&first);
    let seconds = by_id(&second);
    let mut renamed = second.iter().filter(|object| !firsts.contains_key(&id(object)));
    let compare = |object: Arc<Object>| match seconds.get(&id(&object)) {
        Some(again) => mark_generated(object, again),
        None => strip_random_suffix(&object, renamed.next().ok_or_else(|| unstable(&object))?),
    };
    let mut objects: Vec<_> =
        first.into_iter().map(compare).collect::<Result<_, _>>().map_err(|diagnostic| vec![diagnostic])?;
    objects.extend(skipped);
    renamed.next().map_or(Ok(objects), |extra| Err(vec![unstable(extra)]))
}

fn unstable(object: &Object) -> Diagnostic {
    let message = format!(
        "the {} is another object at each render, and would be replaced each time; give it a fixed name and shape",
        object.kind.name()
    );
    Diagnostic::in_file(&*object.origin.path, message)
}

fn mark_generated(object: Arc<Object>, again: &Object) -> Result<Arc<Object>, Diagnostic> {
    if object.digest == again.digest {
        return Ok(object);
    }
    let mut pointers = Vec::new();
    differences(&object.value(), &again.value(), "", &mut pointers);
    if pointers.iter().any(|pointer| matches!(pointer.as_str(), "" | "/apiVersion" | "/metadata")) {
        return Err(unstable(&object));
    }
    Ok(Arc::unwrap_or_clone(object).with_generated(pointers).into())
}

/// Charts end a Job's name with something random to get around its being immutable. Nothing refers to a Job by name,
/// so it loses that ending and is recreated when it changes.
fn strip_random_suffix(object: &Object, again: &Object) -> Result<Arc<Object>, Diagnostic> {
    let words = object.name.split('-').zip(again.name.split('-'));
    let stem = words.take_while(|(a, b)| a == b).map(|(word, _)| word).collect::<Vec<_>>().join("-");
    if stem.is_empty() || object.kind != again.kind || object.kind.as_str() != Kind::JOB {
        return Err(unstable(object));
    }
    let rename = |object: &Object| {
        let mut value = object.value();
        value["metadata"]["name"] = stem.as_str().into();
        Object::new(&value, object.origin.clone()).map_err(|_| unstable(object))
    };
    let mut renamed = rename(object)?;
    if renamed.rules.apply == ApplyRule::Always {
        renamed.rules.apply = ApplyRule::Recreate;
    }
    mark_generated(renamed.into(), &rename(again)?)
}

fn differences(a: &Value, b: &Value, pointer: &str, found: &mut Vec<String>) {
    match (a, b) {
        _ if a == b => {}
        (Value::Object(a), Value::Object(b)) if a.len() == b.len() && a.keys().all(|key| b.contains_key(key)) => {
            for (key, item) in a {
                differences(item, &b[key], &format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")), found);
            }
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            for (index, (a, b)) in a.iter().zip(b).enumerate() {
                differences(a, b, &format!("{pointer}/{index}"), found);
            }
        }
        _ => found.push(pointer.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::{render::manifests, yaml::Expansion};

    /// `?` is another number at each render.
    fn rendered(text: &str, from: u32) -> Rendered {
        let count = Cell::new(from);
        twice(|| {
            manifests::objects(
                "a.yaml",
                text.replace('?', &count.replace(count.get() + 1).to_string()).as_bytes(),
                false,
                &mut Expansion::default(),
            )
        })
    }

    #[test]
    fn generated_fields_are_ignored_and_stay_out_of_every_digest() {
        let text = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {a/b: x?, c: d}}";
        let one = &rendered(text, 1).unwrap()[0];
        let other = &rendered(text, 5).unwrap()[0];
        assert_eq!(one.rules.ignore, ["/data/a~1b"]);
        assert_eq!((one.digest, one.public_digest()), (other.digest, other.public_digest()));
        assert_ne!(one.digest, rendered(&text.replace("c: d", "c: e"), 1).unwrap()[0].digest);
    }

    #[test]
    fn a_job_loses_a_random_ending_and_any_other_random_name_is_an_error() {
        let job = "{apiVersion: batch/v1, kind: Job, metadata: {name: db-migrate-x?}}";
        assert_eq!(&*rendered(job, 1).unwrap()[0].name, "db-migrate");
        let diagnostics = rendered("{apiVersion: v1, kind: Secret, metadata: {name: a-x?}}", 1).unwrap_err();
        assert!(diagnostics[0].message.contains("fixed name"));
    }
}
