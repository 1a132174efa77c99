//! Reading and writing the Secrets of Helm releases, with the rights that the document writes with.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Api, ApiError, Query, body::path_of, list::Detail};
use crate::{
    model::{
        Cause, Installed, Live, Object, ObjectId, Origin, Owner, Release, ReleaseAction, ReleaseMark, ReleaseOutcome,
        ReleaseRequest, ReleaseStatus, Resource, Secrets, Storage,
        json::{items, text},
        marks::{LEFT_BY_ANNOTATION, OBJECT_ANNOTATION, OWNER_LABEL, RECORD_ANNOTATION},
        release_secret::{History, StoredRelease, secret_name},
        split_release_id,
    },
    yaml,
};

const REVISIONS_KEPT: usize = 5;

struct ReleaseStore<'a> {
    api: Api,
    id: &'a str,
    namespace: &'a str,
    name: &'a str,
    creates_namespace: bool,
}

/// One revision, as a list shows it.
struct Listed {
    revision: u32,
    uid: String,
    is_deployed: bool,
}

/// `id` is a `Release::id`.
pub(crate) async fn read_history(api: &Api, id: &str) -> Result<History, ApiError> {
    match ReleaseStore::new(api, id).history().await {
        Err(error) if error.code == 403 => {
            let refusal =
                format!("the account may not get and list Secrets in the namespace {}", split_release_id(id).0);
            Ok(History { refusal: Some(refusal), ..History::default() })
        }
        history => history,
    }
}

pub(crate) async fn release_request(api: &Api, request: &ReleaseRequest) -> ReleaseOutcome {
    let store = ReleaseStore::new(api, &request.id);
    let outcome = match &request.action {
        ReleaseAction::Store { release, status, leftovers, creates_namespace } => {
            let store = ReleaseStore { creates_namespace: *creates_namespace, ..store };
            store.mark_and_store(&request.owner, release, *status, leftovers).await
        }
        ReleaseAction::Load(mark) => store.load(&request.owner, mark).await.map(ReleaseOutcome::Loaded),
        ReleaseAction::Remove => store.remove(&request.owner).await.map(|()| ReleaseOutcome::Removed),
    };
    outcome.unwrap_or_else(|error| ReleaseOutcome::Failed(error.failure()))
}

fn is_stored_by(release: &StoredRelease, owner: &Owner) -> bool {
    release.notes.as_ref().is_some_and(|notes| notes.record == owner.record.as_str())
}

impl<'a> ReleaseStore<'a> {
    fn new(api: &Api, id: &'a str) -> Self {
        let (namespace, name) = split_release_id(id);
        Self { api: api.reading_as_writer(), id, namespace, name, creates_namespace: false }
    }

    fn collection(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets", self.namespace)
    }

    fn path(&self, revision: u32) -> String {
        format!("{}/{}", self.collection(), secret_name(self.name, revision))
    }

    /// Newest first.
    async fn list(&self) -> Result<Vec<Listed>, ApiError> {
        let path = format!("{}?labelSelector=owner%3Dhelm,name%3D{}", self.collection(), self.name);
        let list: Value = self.api.get_as(&path, Detail::Metadata.list_format()).await?;
        let mut all = Vec::new();
        for metadata in items(&list["items"]).iter().map(|item| &item["metadata"]) {
            if let Ok(revision) = text(&metadata["labels"]["version"]).parse()
                && metadata["name"] == secret_name(self.name, revision)
            {
                let is_deployed = metadata["labels"]["status"] == "deployed";
                all.push(Listed { revision, uid: text(&metadata["uid"]).into(), is_deployed });
            }
        }
        all.sort_by_key(|listed| std::cmp::Reverse(listed.revision));
        Ok(all)
    }

    /// With the resourceVersion of its Secret.
    async fn read(&self, revision: u32) -> Result<Option<(StoredRelease, String)>, ApiError> {
        let Some(secret) = self.api.find(&self.path(revision)).await? else { return Ok(None) };
        let labels = &secret["metadata"]["labels"];
        let is_listed = labels["owner"] == "helm"
            && labels["name"] == self.name
            && text(&labels["version"]).parse() == Ok(revision);
        match StoredRelease::from_data(&secret["data"]) {
            Some(release) if is_listed && release.revision() == revision => {
                Ok(Some((release, text(&secret["metadata"]["resourceVersion"]).into())))
            }
            _ => {
                let name = secret_name(self.name, revision);
                let way_out = format!("kubectl delete secret -n {} {name}", self.namespace);
                let message = format!("its revision {revision} is corrupt; to go on without that, run: {way_out}");
                Err(ApiError::new(0, Cause::Refused, message))
            }
        }
    }

    async fn history(&self) -> Result<History, ApiError> {
        let listed = self.list().await?;
        let mut history = History::default();
        let Some(latest) = listed.first() else { return Ok(history) };
        history.latest = self.read(latest.revision).await?;
        if !latest.is_deployed
            && let Some(deployed) = listed.iter().find(|listed| listed.is_deployed)
        {
            history.deployed = self.read(deployed.revision).await?.map(|(release, _)| release);
        }
        Ok(history)
    }

    async fn mark_and_store(
        &self,
        owner: &Owner,
        release: &Release,
        status: ReleaseStatus,
        leftovers: &[(Resource, ObjectId)],
    ) -> Result<ReleaseOutcome, ApiError> {
        let mut marked = Vec::new();
        let work = async {
            for (resource, id) in leftovers {
                marked.extend(self.mark_leftover(owner, resource, id).await?);
            }
            self.store(release, status).await
        };
        match work.await {
            Ok(true) => Ok(ReleaseOutcome::Stored { marked, refusal: None }),
            Ok(false) => Ok(ReleaseOutcome::Conflict),
            Err(error) if error.cause == Cause::Refused => {
                // A webhook or a policy may quote the Secret.
                let refusal = match error.code {
                    413 | 422 => "the cluster finds its Secret too large or invalid".into(),
                    0 => error.to_string(),
                    _ => format!("the account may not write its Secrets in the namespace {}", self.namespace),
                };
                Ok(ReleaseOutcome::Stored { marked, refusal: Some(refusal) })
            }
            Err(error) => Err(error),
        }
    }

    async fn mark_leftover(
        &self,
        owner: &Owner,
        resource: &Resource,
        id: &ObjectId,
    ) -> Result<Option<(ObjectId, Live)>, ApiError> {
        let path = path_of(resource, id);
        let Some(live) = self.api.find(&path).await? else { return Ok(None) };
        if !live["metadata"]["labels"][OWNER_LABEL].is_null() {
            return Ok(None);
        }
        let metadata = json!({
            "resourceVersion": live["metadata"]["resourceVersion"],
            "labels": {OWNER_LABEL: owner.label},
            "annotations": {
                RECORD_ANNOTATION: owner.record, OBJECT_ANNOTATION: id.qualified_name(), LEFT_BY_ANNOTATION: "helm",
            },
        });
        match self.api.merge(&path, &json!({"metadata": metadata}), Query::WRITE).await {
            Ok(marked) => Ok(Some(Live::read(&id.kind, &marked))),
            Err(error) if error.cause == Cause::Refused => {
                let message = format!("{id}, which only the earlier revision has, cannot be marked to be held");
                Err(ApiError::new(0, Cause::Refused, message))
            }
            Err(error) => Err(error),
        }
    }

    /// `false` if another revision has taken its number.
    async fn store(&self, release: &Release, status: ReleaseStatus) -> Result<bool, ApiError> {
        let revision = release.mark.revision;
        let (new, replaces) = match &release.storage {
            Storage::New { content, replaces } => (content.unpack(), replaces.as_ref()),
            Storage::Stored(_) | Storage::Impossible(_) => (None, None),
        };
        let is_created = match (&new, replaces) {
            (Some(new), None) => self.create(new.clone(), status).await?,
            _ => false,
        };
        if !is_created {
            let Some((found, version)) = self.read(revision).await? else { return Ok(false) };
            let mut next = match new {
                _ if found.seal() == release.mark.seal => found,
                Some(new) if replaces == Some(&version) => new,
                _ => return Ok(false),
            };
            if next.status() != ReleaseStatus::Deployed {
                next.set_status(status);
            }
            self.replace(&next, &version).await?;
        }
        if status == ReleaseStatus::Deployed && revision > 1 {
            self.retire_older(revision).await?;
        }
        Ok(true)
    }

    /// `false` if the Secret exists.
    async fn create(&self, mut release: StoredRelease, status: ReleaseStatus) -> Result<bool, ApiError> {
        release.set_status(status);
        let secret = release.to_secret(self.id);
        let mut created = self.api.create(&self.collection(), &secret, Query::WRITE).await;
        if self.creates_namespace && created.as_ref().is_err_and(|error| error.lacks_namespace) {
            self.api.ensure_namespace(self.namespace).await?;
            created = self.api.create(&self.collection(), &secret, Query::WRITE).await;
        }
        match created {
            Err(error) if error.code == 409 => Ok(false),
            created => created.map(|_| true),
        }
    }

    /// A patch, so that the labels and annotations of others stay.
    async fn replace(&self, release: &StoredRelease, version: &str) -> Result<(), ApiError> {
        let mut secret = release.to_secret(self.id);
        secret["metadata"]["resourceVersion"] = version.into();
        self.api.merge(&self.path(release.revision()), &secret, Query::WRITE).await.map(drop)
    }

    async fn retire_older(&self, revision: u32) -> Result<(), ApiError> {
        for (place, older) in self.list().await?.iter().filter(|it| it.revision < revision).enumerate() {
            if place + 1 >= REVISIONS_KEPT {
                self.delete(older).await?;
            } else if older.is_deployed
                && let Some((mut release, version)) = self.read(older.revision).await?
            {
                release.helm["info"]["status"] = "superseded".into();
                self.replace(&release, &version).await?;
            }
        }
        Ok(())
    }

    async fn delete(&self, listed: &Listed) -> Result<(), ApiError> {
        match self.api.delete(&self.path(listed.revision), &listed.uid, None).await {
            Err(error) if error.code != 404 => Err(error),
            _ => Ok(()),
        }
    }

    async fn load(&self, owner: &Owner, mark: &ReleaseMark) -> Result<Option<Installed>, ApiError> {
        let history = read_history(&self.api, self.id).await?;
        let is_marked = |release: &&StoredRelease| {
            if mark.is_found() { is_stored_by(release, owner) } else { mark.has_sealed(&release.seal()) }
        };
        let Some(release) = history.revisions().find(is_marked) else { return Ok(None) };
        let secrets =
            release.notes.as_ref().map(|notes| Secrets::from_forms(&notes.in_delete_hooks)).unwrap_or_default();
        let mut objects = Vec::new();
        for (source, manifest) in release.manifests() {
            // The seal shows that towline has read these manifests before, so what is no object now was none then.
            for document in yaml::read(manifest.as_bytes()).into_iter().flatten() {
                let values = match document.value["items"].as_array() {
                    Some(items) if text(&document.value["kind"]).ends_with("List") => items,
                    _ => std::slice::from_ref(&document.value),
                };
                for value in values {
                    let object = Object::new(value, Origin { path: source.into(), position: None });
                    objects.extend(object.map(|object| Arc::new(object).with_secrets(&secrets)));
                }
            }
        }
        // With no seal, a hook may be anyone's code.
        objects.retain(|object| !mark.is_found() || object.rules.hook.is_none());
        Ok(Some(Installed { namespace: text(&release.helm["namespace"]).into(), objects }))
    }

    /// A release that someone else has upgraded since is theirs.
    async fn remove(&self, owner: &Owner) -> Result<(), ApiError> {
        let listed = self.list().await?;
        let Some(latest) = listed.first() else { return Ok(()) };
        if self.read(latest.revision).await?.is_some_and(|(release, _)| is_stored_by(&release, owner)) {
            // The latest goes last, since it says whose the others are.
            for revision in listed.iter().rev() {
                self.delete(revision).await?;
            }
        }
        Ok(())
    }
}
