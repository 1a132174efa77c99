//! What an apply would change, by the server's own dry run.

use serde_json::Value;

use super::{
    applier::{Applier, MOST_ROUNDS},
    checks::naming_editors,
};
use crate::{
    cluster::{Api, ApiError, Query, body, keyed_lists},
    model::{Action, Apply, Cause, Outcome, json::remove, marks::ApplyRule},
};

/// An object's content before and after, unmasked.
pub(crate) struct DryRun {
    pub action: Action,
    pub before: Value,
    pub after: Value,
    /// Why the server would not take it as things are. `after` is then a guess.
    pub api_error: Option<ApiError>,
}

pub(crate) async fn dry_run(api: &Api, request: &Apply) -> Result<DryRun, ApiError> {
    let mut dry_run = dry_run_once(api, request).await;
    // A dry run of an update conflicts with any write since the read.
    for _ in 1..MOST_ROUNDS {
        let error = match &dry_run {
            Ok(dry_run) => dry_run.api_error.as_ref(),
            Err(error) => Some(error),
        };
        if error.is_none_or(|error| error.code != 409) {
            break;
        }
        dry_run = dry_run_once(api, request).await;
    }
    dry_run
}

/// Whether the object differs from what the apply would make of it.
pub(crate) async fn compare(api: &Api, request: &Apply) -> Outcome {
    match dry_run(api, request).await {
        Ok(DryRun { action: Action::Change, before, after, api_error: None }) => {
            Outcome::Compared { differs: before != after }
        }
        // The manifest was accepted once, so what the server finds invalid now is a clash with an edit.
        Ok(DryRun { action: Action::Change, api_error: Some(error), .. })
            if !error.is_invalid() && error.cause != Cause::Immutable =>
        {
            Outcome::Failed(error.failure())
        }
        Ok(_) => Outcome::Compared { differs: true },
        Err(error) => Outcome::Failed(error.failure()),
    }
}

async fn dry_run_once(api: &Api, request: &Apply) -> Result<DryRun, ApiError> {
    let applier = Applier::new(api, request);
    let live = api.find(&applier.path).await?;
    let scrub = |mut api_error: ApiError| {
        api_error.scrub(Some(&request.object), live.as_ref().unwrap_or(&Value::Null));
        api_error
    };
    let dry_run = match &live {
        Some(live) => applier.dry_run_change(live).await.map_err(scrub)?,
        None => applier.dry_run_creation().await,
    };
    let api_error = dry_run.api_error.map(scrub);
    Ok(DryRun {
        before: body::content(live.unwrap_or_default()),
        after: body::content(dry_run.after),
        api_error,
        action: dry_run.action,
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
    /// A new object is shown as it is written, without the server's defaults.
    async fn dry_run_creation(&self) -> DryRun {
        let mut after = self.body.clone();
        body::mark(&mut after, self.request);
        let mut api_error = self.api.apply(&self.path, &after, Query::DRY_RUN, true).await.err();
        if api_error.as_ref().is_some_and(ApiError::is_untyped) && keyed_lists::without_repeats(&after).is_some() {
            let collection = self.request.resource.collection(&self.request.id.namespace);
            api_error = self.api.dry_run_create(&collection, &after).await.err();
        }
        let api_error = api_error.filter(|api_error| !(api_error.lacks_namespace && self.request.creates_namespace));
        DryRun { action: Action::Create, before: Value::Null, after, api_error }
    }

    async fn dry_run_change(&self, live: &Value) -> Result<DryRun, ApiError> {
        let Apply { object, .. } = self.request;
        let ending = |action, after, api_error| Ok(DryRun { action, before: Value::Null, after, api_error });
        let only_marks = self.is_never_updated() || self.keeps_edits(live);
        let mut body = if only_marks { live.clone() } else { self.body.clone() };
        body::keep_live(&mut body, live, &object.rules);
        body::mark(&mut body, self.request);
        if self.is_earlier_hook(live) {
            return ending(
                Action::Recreate,
                overlaid(live.clone(), &self.body),
                self.check_creatable(live).await.err(),
            );
        }
        if only_marks {
            return ending(Action::Change, body, None);
        }
        let yields_replicas = self.yields_replicas(live).await?;
        if self.legacy_body(live, yields_replicas).await?.is_some() {
            let mut after = live.clone();
            body::mark(&mut after, self.request);
            return ending(Action::Change, after, None);
        }
        let mut prepared = self.prepare_change(self.body.clone(), live, yields_replicas);
        // A write since the read is no reason for a dry run to fail.
        remove(&mut prepared.body, "/metadata", "resourceVersion");
        let api_error = match self.change(live, &prepared, Query::DRY_RUN).await {
            Ok(after) => return ending(Action::Change, after, None),
            Err(api_error) => api_error,
        };
        let guess = overlaid(live.clone(), &body);
        if !api_error.is_invalid() || self.check_creatable(live).await.is_err() {
            return ending(Action::Change, guess, Some(api_error));
        }
        match (self.could_replace(body, live).await?, object.rules.apply) {
            (true, _) => ending(Action::Change, guess, Some(naming_editors(api_error, live))),
            (false, ApplyRule::Recreate) => ending(Action::Recreate, guess, None),
            (false, _) => ending(Action::Change, guess, Some(api_error.into_immutable())),
        }
    }
}
