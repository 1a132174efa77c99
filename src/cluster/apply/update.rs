//! Changing an object that has been read: by an apply where that does the job, else by an update as kubectl would
//! make it, after which towline claims its fields again.

use serde_json::{Value, json};

use super::applier::{Applier, REPAIR};
use crate::{
    cluster::{
        ApiError, Query, body,
        empty_values::{self, Keep},
        fields, keyed_lists,
        merge::{self, Merge},
    },
    model::{Cause, Role, json::remove, managers, marks::OBJECT_ANNOTATION},
};

/// One change to a live object, in the forms that it may be sent in.
pub(super) struct PreparedChange {
    /// The body of an apply.
    pub body: Value,
    /// `body` with the live values that it leaves alone, for an update.
    declared: Value,
    /// What the tool before towline declared; null unless this is an adoption.
    adopted: Value,
    merge: Merge,
}

impl PreparedChange {
    /// Whether an apply would keep something that must go.
    pub fn needs_update(&self) -> bool {
        !self.merge.co_owners.is_empty() || self.merge.drops_unclaimed
    }
}

impl Applier<'_> {
    /// Whether `spec.replicas` is declared, now or before, and is an autoscaler's to set.
    pub(super) async fn yields_replicas(&self, live: &Value) -> Result<bool, ApiError> {
        let is_declared = self.request.object.role == Role::Scaled
            || fields::without_replicas(live).is_some()
            || self.adopted_manifest(live)["spec"]["replicas"].is_number();
        Ok(is_declared && self.is_autoscaled().await?)
    }

    /// `body` is the manifest, prepared and not yet marked.
    pub(super) fn prepare_change(&self, mut body: Value, live: &Value, yields_replicas: bool) -> PreparedChange {
        let kind = &self.request.id.kind;
        let rules = &self.request.object.rules;
        body::keep_live(&mut body, live, rules);
        body::mark(&mut body, self.request);
        let mut declared = body.clone();
        let adopted = self.adopted_manifest(live);
        empty_values::keep_filled(kind, &mut body, live, Keep::ByOmitting, !adopted.is_null());
        empty_values::keep_filled(kind, &mut declared, live, Keep::ByCopying, !adopted.is_null());
        for pointer in &rules.ignored_pointers(&declared, live) {
            body::copy_missing(&mut declared, live, pointer);
        }
        if yields_replicas {
            remove(&mut body, "/spec", "replicas");
            remove(&mut declared, "/spec", "replicas");
            body::copy_missing(&mut declared, live, "/spec/replicas");
            // Omitted while it is ours alone, it would fall to 1.
            if fields::without_replicas(live).is_some() {
                body::copy_missing(&mut body, live, "/spec/replicas");
            }
        }
        body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        PreparedChange { merge: merge::three_way(live, &declared, &adopted), body, declared, adopted }
    }

    /// Releases that did not name the object in its marks sent nulls as they were, and the server kept some of them,
    /// or made them empty strings. Such an object keeps those until it changes anyway. Gives the body that does so.
    pub(super) async fn legacy_body(&self, live: &Value, yields_replicas: bool) -> Result<Option<Value>, ApiError> {
        let is_named = live["metadata"]["annotations"].get(OBJECT_ANNOTATION).is_some();
        if !self.had_nulls || is_named || self.request.live.is_none() {
            return Ok(None);
        }
        let with_nulls = body::prepare_with_nulls(&self.request.object, &self.request.id);
        let prepared = self.prepare_change(with_nulls, live, yields_replicas);
        if prepared.needs_update() {
            return Ok(None);
        }
        let mut unnamed = prepared.body.clone();
        remove(&mut unnamed, "/metadata/annotations", OBJECT_ANNOTATION);
        match self.api.apply(&self.path, &unnamed, Query::DRY_RUN, true).await {
            Ok(after) => Ok((body::content(after) == body::content(live.clone())).then_some(prepared.body)),
            Err(error) if error.cause == Cause::Refused || fails_on_old_version(&error, live) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whether `body` would change nothing, and the server would count it as a new generation all the same.
    pub(super) async fn is_needless(&self, body: &Value, live: &Value) -> bool {
        if !empty_values::always_counts_as_change(&self.request.id.kind, body) {
            return false;
        }
        // If the dry run fails, the apply that follows reports why.
        let dry_run = self.api.apply(&self.path, body, Query::DRY_RUN, true).await;
        dry_run.is_ok_and(|after| {
            fields::entries_after_dry_run(live, &after).is_none() && body::content(after) == body::content(live.clone())
        })
    }

    /// Gives the object as it is afterwards, or as it would be.
    pub(super) async fn change(
        &self,
        live: &Value,
        prepared: &PreparedChange,
        query: Query,
    ) -> Result<Value, ApiError> {
        if !prepared.merge.co_owners.is_empty() {
            let updated = self.update(&prepared.merge.object, prepared, query).await;
            let updated = updated.map_err(|error| naming_co_owners(error, &prepared.merge))?;
            return self.claim(updated, prepared, query).await;
        }
        if prepared.merge.drops_unclaimed {
            // A field that cannot be removed, such as a claim's `volumeName`, must not block the adoption.
            let metadata_only = json!({"metadata": prepared.adopted["metadata"]});
            for object in [&prepared.merge.object, &merge::three_way(live, &prepared.declared, &metadata_only).object] {
                match self.update(object, prepared, query).await {
                    Ok(updated) => return self.claim(updated, prepared, query).await,
                    Err(error) if error.is_invalid() => {}
                    Err(error) => return Err(error),
                }
            }
        }
        match self.apply_fully(&prepared.body, query).await {
            Err(error) if update_may_succeed(&error, &prepared.body, live) => {
                let updated = self.update(&prepared.merge.object, prepared, query).await?;
                self.claim(updated, prepared, query).await
            }
            Ok(after) if query.dry_run && empty_values::lost_any(&self.request.id.kind, &prepared.body, &after) => {
                self.update(&prepared.merge.object, prepared, query).await
            }
            applied => applied,
        }
    }

    /// Applies a second time if the first lost an empty map or list.
    async fn apply_fully(&self, body: &Value, query: Query) -> Result<Value, ApiError> {
        let after = self.api.apply(&self.path, body, query, true).await?;
        if query.dry_run || !empty_values::lost_any(&self.request.id.kind, body, &after) {
            return Ok(after);
        }
        self.api.apply(&self.path, &at_version_of(body, &after), query, true).await
    }

    /// Where `object` clashes with what others or defaults set, the part around the clash is replaced too.
    async fn update(&self, object: &Value, prepared: &PreparedChange, query: Query) -> Result<Value, ApiError> {
        let query = Query { dry_run: query.dry_run, ..REPAIR };
        let error = match self.api.replace_strictly(&self.path, object, query).await {
            Err(error) if error.is_invalid() => error,
            replaced => return replaced,
        };
        for resolved in fields::conflict_resolutions(&prepared.declared, object, &error.fields) {
            match self.api.replace_strictly(&self.path, &resolved, query).await {
                Err(other) if other.is_invalid() => {}
                replaced => return replaced,
            }
        }
        Err(error)
    }

    /// An update leaves what it changed to another manager. This makes the declared fields towline's again.
    async fn claim(&self, mut updated: Value, prepared: &PreparedChange, query: Query) -> Result<Value, ApiError> {
        if query.dry_run {
            return Ok(updated);
        }
        let claimed = self.claim_fields(&updated, &prepared.body).await;
        if !claimed.as_ref().is_err_and(|error| fails_on_old_version(error, &updated)) {
            return claimed;
        }
        updated = self.set_managers(&updated, fields::at_own_version(&updated)).await?;
        self.claim_fields(&updated, &prepared.body).await
    }

    async fn claim_fields(&self, live: &Value, body: &Value) -> Result<Value, ApiError> {
        let body = at_version_of(body, live);
        match self.apply_fully(&body, Query::WRITE).await {
            Err(error) if error.is_untyped() => match keyed_lists::without_repeats(&body) {
                Some(single) => self.claim_repeated(live, &single).await,
                None => Err(error),
            },
            applied => applied,
        }
    }

    /// No apply can hold a key twice. A dry run with each key once tells which fields such an apply would own.
    async fn claim_repeated(&self, live: &Value, single: &Value) -> Result<Value, ApiError> {
        let dry_run = self.api.apply(&self.path, single, Query::DRY_RUN, true).await?;
        match fields::entries_after_dry_run(live, &dry_run) {
            Some(entries) => self.set_managers(live, entries).await,
            None => Ok(live.clone()),
        }
    }

    /// Creates an object that is known to be missing.
    pub(super) async fn create(&self) -> Result<Value, ApiError> {
        let error = match self.send(self.body.clone(), false).await {
            Err(error) if error.is_untyped() => error,
            created => return created,
        };
        let mut body = self.body.clone();
        body::mark(&mut body, self.request);
        let Some(single) = keyed_lists::without_repeats(&body) else { return Err(error) };
        let collection = self.request.resource.collection(&self.request.id.namespace);
        let created = self.api.create_strictly(&collection, &body).await?;
        self.claim_repeated(&created, &at_version_of(&single, &created)).await
    }
}

/// The body, to go through only on exactly this object. With no UID, an apply would create one that has gone.
fn at_version_of(body: &Value, live: &Value) -> Value {
    let mut body = body.clone();
    for key in ["resourceVersion", "uid"] {
        body["metadata"][key] = live["metadata"][key].clone();
    }
    body
}

fn update_may_succeed(error: &ApiError, body: &Value, live: &Value) -> bool {
    error.is_invalid()
        || (error.is_untyped() && keyed_lists::without_repeats(body).is_some())
        || fails_on_old_version(error, live)
}

/// An apply converts the object to the version of each entry in `managedFields`. That fails if the version is gone, or
/// lacks one of the object's fields.
fn fails_on_old_version(error: &ApiError, live: &Value) -> bool {
    let has_old_entry = managers(live).iter().any(|entry| entry["apiVersion"] != live["apiVersion"]);
    error.code == 500 && error.cause != Cause::Transient && !error.is_untyped() && has_old_entry
}

fn naming_co_owners(mut error: ApiError, merge: &Merge) -> ApiError {
    if error.cause == Cause::Refused {
        let names = Vec::from_iter(merge.co_owners.iter().map(String::as_str)).join(", ");
        error.message +=
            &format!("; a field that left git is kept by {names}: put it back in git, or remove it by hand");
    }
    error
}
