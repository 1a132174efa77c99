//! What an apply would change, by the server's own dry run.

use serde_json::Value;

use super::{Applier, body, fields};
use crate::{
    cluster::{Api, Query, Refusal},
    model::{Action, Apply, Cause, marks::ApplyRule},
};

/// An object's content before and after, unmasked.
pub(crate) struct Rehearsal {
    pub action: Action,
    pub before: Value,
    pub after: Value,
    /// Why the server would not take it as things are. `after` is then a guess.
    pub refusal: Option<Refusal>,
}

pub(crate) async fn rehearse(api: &Api, request: &Apply) -> Result<Rehearsal, Refusal> {
    let applier = Applier::new(api, request);
    let live = api.find(&applier.path).await?;
    let scrub = |mut refusal: Refusal| {
        refusal.scrub(Some(&request.object), live.as_ref().unwrap_or(&Value::Null));
        refusal
    };
    let rehearsal = match &live {
        Some(live) => applier.rehearse_change(live).await.map_err(scrub)?,
        None => applier.rehearse_creation().await,
    };
    let refusal = rehearsal.refusal.map(scrub);
    Ok(Rehearsal {
        before: body::content(live.unwrap_or_default()),
        after: body::content(rehearsal.after),
        refusal,
        action: rehearsal.action,
    })
}

/// Close to what the server makes of an apply, for when it will not say.
fn overlaid(mut live: Value, body: &Value) -> Value {
    match (live.as_object_mut(), body.as_object()) {
        (Some(map), Some(declared)) => {
            for (key, value) in declared {
                let under = map.remove(key).unwrap_or_default();
                map.insert(key.clone(), overlaid(under, value));
            }
            live
        }
        _ => body.clone(),
    }
}

impl Applier<'_> {
    /// It is shown as it is written, without the server's defaults.
    async fn rehearse_creation(&self) -> Rehearsal {
        let mut after = self.body.clone();
        body::mark(&mut after, self.request);
        let refusal = self.api.apply(&self.path, &after, Query::DRY_RUN, true).await.err();
        let refusal = refusal.filter(|refusal| !(refusal.lacks_namespace && self.request.creates_namespace));
        Rehearsal { action: Action::Create, before: Value::Null, after, refusal }
    }

    async fn rehearse_change(&self, live: &Value) -> Result<Rehearsal, Refusal> {
        let Apply { object, .. } = self.request;
        let ending = |action, after, refusal| Ok(Rehearsal { action, before: Value::Null, after, refusal });
        let mut body = if object.rules.apply == ApplyRule::Once { live.clone() } else { self.body.clone() };
        body::keep_live(&mut body, live, &object.rules);
        body::mark(&mut body, self.request);
        if object.rules.apply == ApplyRule::Once {
            return ending(Action::Change, body, None);
        }
        if self.is_changed_hook(live) {
            return ending(
                Action::Recreate,
                overlaid(live.clone(), &self.body),
                self.check_creatable(live).await.err(),
            );
        }
        let replicas = &live["spec"]["replicas"];
        let would_scale = body["spec"]["replicas"] != *replicas && replicas.is_number() && body["spec"].is_object();
        if would_scale && self.is_autoscaled().await? {
            body["spec"]["replicas"] = replicas.clone();
        }
        let refusal = match self.api.apply(&self.path, &body, Query::DRY_RUN, true).await {
            Ok(after) => return ending(Action::Change, after, None),
            Err(refusal) => refusal,
        };
        let guess = overlaid(live.clone(), &body);
        if refusal.code != 422 || refusal.message.contains("denied") || self.check_creatable(live).await.is_err() {
            return ending(Action::Change, guess, Some(refusal));
        }
        for mended in fields::mendings(&body, live, &refusal.fields) {
            if let Ok(mended) = self.api.replace(&self.path, &mended, Query::DRY_RUN).await {
                return ending(Action::Change, overlaid(mended, &body), None);
            }
        }
        match (self.could_replace(body, live).await?, object.rules.apply) {
            (true, _) => ending(Action::Change, guess, Some(refusal)),
            (false, rule) if rule == ApplyRule::Recreate || object.is_rerun() => ending(Action::Recreate, guess, None),
            (false, _) => ending(Action::Change, guess, Some(Refusal { cause: Cause::Immutable, ..refusal })),
        }
    }
}
