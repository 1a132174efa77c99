//! What a pull request would change, by object where a file holds one.

use serde_json::Value;

use super::publish::Publisher;
use crate::{
    kinds::behavior::{DiffContext, Differences},
    model::{Action, Difference, Object, ObjectId, Origin},
    yaml,
};

pub(super) async fn diff(context: &DiffContext<'_>) -> Differences {
    let request = context.render_result.request();
    let changes = Publisher::new(context.env.clone()).plan(request).await.map_err(|error| error.message)?;
    Ok(changes.into_iter().map(|(path, [old, new])| difference(&path, old, new)).collect())
}

fn difference(path: &str, old: Option<Vec<u8>>, new: Option<Vec<u8>>) -> Difference {
    let action = match (&old, &new) {
        (None, _) => Action::Create,
        (_, None) => Action::Delete,
        _ => Action::Change,
    };
    let mut before = old.and_then(first_value).unwrap_or_default();
    let mut after = new.and_then(first_value).unwrap_or_default();
    let origin = Origin { path: path.into(), position: None };
    let note = Some(format!("in a pull request, as {path}"));
    let Ok(object) = Object::new(if after.is_null() { &before } else { &after }, origin) else {
        return Difference::new(ObjectId::new("File".into(), "", path), action, note);
    };
    object.masked(&mut before);
    object.masked(&mut after);
    let id = ObjectId::new(object.kind.clone(), object.namespace.as_deref().unwrap_or_default(), &object.name);
    Difference { before, after, ..Difference::new(id, action, note) }
}

fn first_value(file: Vec<u8>) -> Option<Value> {
    Some(yaml::read(&file).into_iter().next()?.ok()?.value)
}
