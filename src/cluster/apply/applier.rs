//! Applying one object. Usually that is one request; the rest is for what a forced apply alone gets wrong.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use serde_json::{Value, json};

use super::checks::naming_editors;
use crate::cluster::{
    Api, ApiError, Query,
    body::{self, content, path_of},
    empty_values, fields,
    owners::Owners,
    turns::Turns,
};
use crate::model::{
    Apply, Cause, Kind, Live, Outcome, Role, foreign_marks,
    json::{items, remove, text},
    marks::{ApplyRule, HOOK_RUN_ANNOTATION, OWNER_LABEL, PRUNE_ANNOTATION, PruneRule, REPAIR_MANAGER},
};

/// Each round follows a conflict, or a step that removed an obstacle.
pub(super) const MOST_ROUNDS: usize = 6;
pub(super) const REPAIR: Query = Query { manager: REPAIR_MANAGER, dry_run: false };

/// Parsed, a manifest takes over ten times its size, and so does the answer. Some CRDs have a megabyte.
const LARGE: usize = 64 << 10;

struct LargeApplies(Turns);

impl Default for LargeApplies {
    fn default() -> Self {
        Self(Turns::new(1, Duration::from_secs(2), 64))
    }
}

pub(crate) async fn apply(api: &Api, request: &Apply) -> Outcome {
    if request.object.size() < LARGE {
        return Box::pin(apply_now(api, request)).await;
    }
    api.per_cluster::<LargeApplies>().0.take(|| apply_now(api, request)).await
}

async fn apply_now(api: &Api, request: &Apply) -> Outcome {
    let mut applier = Applier::new(api, request);
    match applier.run().await {
        Ok(after) => {
            let live = Box::new(Live::read(&request.id.kind, &after).1);
            if applier.has_kept_edits {
                return Outcome::Marked(live);
            }
            let is_created = applier.has_created.into_inner() || applier.before == Some(Value::Null);
            let changed = match applier.before {
                Some(before) if !applier.has_applied_without_read => Some(content(before) != content(after)),
                _ => None,
            };
            Outcome::Applied { live, changed, is_created }
        }
        Err(error) => Outcome::Failed(error.scrubbed(api, &applier.path, Some(&request.object)).await.failure()),
    }
}

fn being_deleted() -> ApiError {
    ApiError::new(0, Cause::Transient, "it is being deleted, and is created again once it is gone".into())
}

pub(super) struct Applier<'a> {
    pub api: &'a Api,
    pub request: &'a Apply,
    pub path: String,
    /// The manifest to apply, without the marks.
    pub body: Value,
    pub had_nulls: bool,
    /// The object as it was first read, if it was; null once it is known to be gone.
    before: Option<Value>,
    /// Whether an apply went through before the object was read, so that `before` is not what it started as.
    has_applied_without_read: bool,
    /// Whether the last try was an update, as far as is known.
    existed: bool,
    has_kept_edits: bool,
    has_created: AtomicBool,
}

impl<'a> Applier<'a> {
    pub fn new(api: &'a Api, request: &'a Apply) -> Self {
        let path = path_of(&request.resource, &request.id);
        let (mut body, had_nulls) = body::prepare(&request.object, &request.id);
        if let Some(hook) = &request.hook {
            body::mark_hook(&mut body, &request.object, &hook.marks);
        }
        let existed = request.live.is_some();
        Self {
            api,
            request,
            path,
            body,
            had_nulls,
            before: None,
            has_applied_without_read: false,
            existed,
            has_kept_edits: false,
            has_created: AtomicBool::new(false),
        }
    }

    async fn run(&mut self) -> Result<Value, ApiError> {
        if self.can_skip_reading() {
            match self.apply_without_read().await {
                Ok(after) if self.is_complete(&after) => return self.finish_adoption(after).await,
                Ok(_) => self.has_applied_without_read = true,
                // What the object holds tells whether an update gets past these.
                Err(error) if error.is_invalid() => {}
                Err(error) if error.code == 500 && error.cause != Cause::Transient => {}
                Err(error) => self.prepare_retry(error).await?,
            }
        }
        let mut round = 0;
        loop {
            round += 1;
            match self.read_and_apply().await {
                // The first real apply finishes the adoption.
                Ok(after) if self.has_kept_edits => return Ok(after),
                Ok(after) => return self.finish_adoption(after).await,
                Err(error) if round == MOST_ROUNDS => return Err(error),
                Err(error) => self.prepare_retry(error).await?,
            }
        }
    }

    /// Whether an apply without a read has done all that there is to do.
    fn is_complete(&self, after: &Value) -> bool {
        !empty_values::lost_any(&self.request.id.kind, &self.body, after)
            && self.adopted_manifest(after).is_null()
            && !Owners::of(after).is_unclaimed()
    }

    fn can_skip_reading(&self) -> bool {
        let Apply { object, live, autoscaled, .. } = self.request;
        let replicas_stay = match (&object.role, live) {
            (_, None) => true,
            (Role::Scaled, Some(live)) => live.owns_replicas && live.replicas == self.body["spec"]["replicas"].as_i64(),
            (_, Some(live)) => !live.owns_replicas,
        };
        // Another manager may share a field that has left git, and an earlier release may have sent the nulls.
        let has_history = live.as_ref().is_some_and(|live| !live.editors.is_empty() || self.had_nulls);
        let may_be_needless = live.is_some() && empty_values::always_counts_as_change(&object.kind, &self.body);
        object.rules.apply != ApplyRule::Once
            && !self.request.keeps_edits
            && !may_be_needless
            && !has_history
            && self.request.hook.is_none()
            && self.request.rerun.is_none()
            && !object.rules.ignores_any()
            && !autoscaled
            && replicas_stay
    }

    /// An autoscaler, a controller or another tool may have got there first. That must be a conflict.
    async fn apply_without_read(&self) -> Result<Value, ApiError> {
        let mut body = self.body.clone();
        if let Some(live) = &self.request.live
            && self.request.object.role == Role::Scaled
        {
            body["metadata"]["resourceVersion"] = json!(live.resource_version);
        }
        let force = self.request.live.is_some() && !empty_values::has_any(&self.request.id.kind, &body);
        self.send(body, force).await
    }

    pub async fn send(&self, mut body: Value, force: bool) -> Result<Value, ApiError> {
        body::mark(&mut body, self.request);
        self.require_job_uid(&mut body);
        let (status, after) = self.api.apply_with_status(&self.path, &body, Query::WRITE, force).await?;
        self.has_created.fetch_or(status == http::StatusCode::CREATED, Ordering::Relaxed);
        Ok(after)
    }

    /// A Job's TTL may remove it at any moment, and an apply without its UID would then run it again.
    fn require_job_uid(&self, body: &mut Value) {
        if self.is_known_job()
            && let Some(live) = &self.request.live
        {
            body["metadata"]["uid"] = json!(live.uid);
        }
    }

    fn is_known_job(&self) -> bool {
        let Apply { object, live, hook, .. } = self.request;
        object.role == Role::ExpiringJob && hook.is_none() && live.is_some() && self.before != Some(Value::Null)
    }

    /// A hook that has run only needs its marks, and must not run again.
    fn is_known_hook(&self) -> bool {
        self.request.object.rules.hook.is_some() && self.request.hook.is_none()
    }

    pub fn is_never_updated(&self) -> bool {
        self.request.object.rules.apply == ApplyRule::Once || self.request.object.is_rerun()
    }

    /// Whether the object is left from an earlier run of the hook, and must make way.
    pub fn is_earlier_hook(&self, live: &Value) -> bool {
        let Some(hook) = &self.request.hook else { return false };
        let is_this_run = live["metadata"]["annotations"][HOOK_RUN_ANNOTATION] == hook.marks.run;
        self.request.object.is_rerun() && !is_this_run && !self.adopts_hook(live)
    }

    async fn rerun(&mut self, live: &Value) -> Result<Value, ApiError> {
        self.check_creatable(live).await?;
        self.api.delete(&self.path, text(&live["metadata"]["uid"]), None).await?;
        self.before = Some(Value::Null);
        if self.api.find(&self.path).await?.is_some() {
            return Err(being_deleted());
        }
        self.create().await
    }

    async fn read_and_apply(&mut self) -> Result<Value, ApiError> {
        let found = self.api.find(&self.path).await?;
        self.existed = found.is_some();
        let Some(mut live) = found else {
            if self.is_known_job() || self.is_known_hook() {
                return Err(ApiError::new(0, Cause::Transient, "it was removed just now".into()));
            }
            self.before = Some(Value::Null);
            return self.create().await;
        };
        self.before.get_or_insert_with(|| live.clone());
        if self.request.rerun.as_deref() == Some(text(&live["metadata"]["uid"])) {
            return self.rerun(&live).await;
        }
        if self.is_earlier_hook(&live) {
            return self.rerun(&live).await;
        }
        self.has_kept_edits = self.keeps_edits(&live);
        if self.is_never_updated() || self.has_kept_edits {
            return self.mark_only(live).await;
        }
        if self.adopts_hook(&live) {
            remove(&mut self.body, "/metadata/annotations", HOOK_RUN_ANNOTATION);
        }
        let yields_replicas = self.yields_replicas(&live).await?;
        // Replicas that leave git while they are ours alone would fall to 1.
        if yields_replicas
            && self.request.object.role != Role::Scaled
            && let Some(entries) = fields::without_replicas(&live)
        {
            live = self.set_managers(&live, entries).await?;
        }
        if let Some(body) = self.legacy_body(&live, yields_replicas).await? {
            return if self.is_needless(&body, &live).await { Ok(live) } else { self.send(body, true).await };
        }
        let mut prepared = self.prepare_change(self.body.clone(), &live, yields_replicas);
        if !prepared.needs_update() && self.is_needless(&prepared.body, &live).await {
            return Ok(live);
        }
        self.require_job_uid(&mut prepared.body);
        self.change(&live, &prepared, Query::WRITE).await
    }

    pub async fn is_autoscaled(&self) -> Result<bool, ApiError> {
        let id = &self.request.id;
        if self.request.autoscaled || id.namespace.is_empty() {
            return Ok(self.request.autoscaled);
        }
        let list =
            self.api.get(&format!("/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers", id.namespace)).await?;
        Ok(items(&list["items"]).iter().map(|item| &item["spec"]["scaleTargetRef"]).any(|target| {
            target["name"] == *id.name
                && Kind::versioned(text(&target["apiVersion"]), text(&target["kind"])).0 == id.kind
        }))
    }

    /// Writes only the marks, for an object that is never updated. They include its prune rule, or adding one later
    /// would protect nothing.
    async fn mark_only(&self, mut live: Value) -> Result<Value, ApiError> {
        let Apply { id, owner, object, .. } = self.request;
        let known = Live::read(&id.kind, &live).1;
        if known.owner.as_ref() == Some(owner) && known.is_protected_as(&object.rules) {
            return Ok(live);
        }
        if known.owner.is_none() && live["metadata"]["labels"][OWNER_LABEL] == *owner.label {
            // Writing the same value would not make the label ours.
            live = self.api.merge(&self.path, &json!({"metadata": {"labels": {OWNER_LABEL: null}}}), REPAIR).await?;
        }
        let rule = match object.rules.prune {
            PruneRule::Never => json!("never"),
            PruneRule::Allow => json!("allow"),
            PruneRule::Guarded | PruneRule::Confirm | PruneRule::Unknown => Value::Null,
        };
        let version = &live["metadata"]["resourceVersion"];
        let mut patch = json!({"metadata": {"resourceVersion": version, "annotations": {PRUNE_ANNOTATION: rule}}});
        for key in foreign_marks::PRUNE_KEYS {
            if let Some(mark) = self.body["metadata"]["annotations"].get(key) {
                patch["metadata"]["annotations"][key] = mark.clone();
            }
        }
        body::mark(&mut patch, self.request);
        let marked = self.api.merge(&self.path, &patch, Query::WRITE).await?;
        match Live::read(&id.kind, &marked).1.owner {
            Some(_) => Ok(marked),
            None => Err(ApiError::new(0, Cause::Refused, format!("the cluster drops the label {OWNER_LABEL}"))),
        }
    }

    pub async fn set_managers(&self, live: &Value, entries: Vec<Value>) -> Result<Value, ApiError> {
        let metadata = json!({"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": entries});
        self.api.merge(&self.path, &json!({"metadata": metadata}), REPAIR).await
    }

    /// `Ok` if another try may now succeed.
    async fn prepare_retry(&mut self, error: ApiError) -> Result<(), ApiError> {
        match error.code {
            409 => Ok(()),
            404 if error.lacks_namespace && self.request.creates_namespace => {
                self.api.ensure_namespace(&self.request.id.namespace).await
            }
            // The object went between the read and an update.
            404 if self.existed && error.is_about_missing(&self.request.id.name) => Ok(()),
            422 if error.is_invalid() => self.handle_invalid(error).await,
            _ => Err(error),
        }
    }

    /// The manifest may be bad, may clash with what others or defaults set, or may change what cannot be changed.
    async fn handle_invalid(&mut self, error: ApiError) -> Result<(), ApiError> {
        let Some(live) = self.api.find(&self.path).await? else {
            // What the server objected to may have been the old object, which has gone since.
            return if self.existed { Ok(()) } else { Err(error) };
        };
        if !live["metadata"]["deletionTimestamp"].is_null() {
            return Err(being_deleted());
        }
        self.check_creatable(&live).await?;
        self.before.get_or_insert_with(|| live.clone());
        let mut body = self.body.clone();
        body::keep_live(&mut body, &live, &self.request.object.rules);
        if self.could_replace(body, &live).await? {
            return Err(naming_editors(error, &live));
        }
        if !self.request.may_recreate {
            return Err(error.into_immutable());
        }
        self.api.delete(&self.path, text(&live["metadata"]["uid"]), None).await?;
        self.before = Some(Value::Null);
        Ok(())
    }
}
