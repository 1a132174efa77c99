//! Carrying out one batch.

use std::sync::Arc;

use futures::{StreamExt, stream};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{
    input::spec_of,
    marks::{self, MemberReader},
};
use crate::{
    cluster::{Api, ApiError, Query},
    document::API_VERSION,
    kinds::{
        RenderResult,
        replica_set::planner::{Batch, Member, Verb, WriteResult},
    },
    model::{Cause, DocumentId, Failure, RecordName, names::counted},
    record::Event,
};

/// Requests in flight. This is below the cluster's own limit, so that other documents' requests do not queue behind a
/// batch.
const MOST_IN_FLIGHT: usize = 32;
const NAMES_IN_EVENT: usize = 10;

pub(super) struct BatchWriter {
    pub api: Api,
    pub id: DocumentId,
    pub record: RecordName,
    pub record_uid: Option<String>,
    pub render_result: Option<Arc<RenderResult>>,
    pub reader: MemberReader,
    /// Once it is cancelled, what has not been sent is skipped.
    pub cancel_batch: CancellationToken,
}

impl BatchWriter {
    pub async fn write(self, batch: Batch) -> (Vec<WriteResult>, Vec<Event>) {
        let results = match self.owners(batch.verb).await {
            Ok(owners) => {
                let requests = batch.targets.iter().map(|target| self.send(batch.verb, target.as_ref(), &owners));
                stream::iter(requests.collect::<Vec<_>>()).buffered(MOST_IN_FLIGHT).collect().await
            }
            // No member was written, whatever became of that request.
            Err(error) => {
                let failure = Failure { cause: Cause::Transient, message: error.to_string() };
                vec![WriteResult::Failed(failure); batch.targets.len()]
            }
        };
        let events = events(&batch, &results);
        (results, events)
    }

    /// The references that members are to get, from fresh reads.
    async fn owners(&self, verb: Verb) -> Result<Vec<Value>, ApiError> {
        if !matches!(verb, Verb::Create | Verb::Adopt) {
            return Ok(Vec::new());
        }
        let Some(uid) = &self.record_uid else { return Ok(Vec::new()) };
        if verb == Verb::Adopt {
            let record = self.api.get(&format!("/apis/{API_VERSION}/syncrecords/{}", self.record)).await?;
            if record["metadata"]["uid"] != **uid || !record["metadata"]["deletionTimestamp"].is_null() {
                return Err(ApiError::new(0, Cause::Transient, "the record is being deleted".into()));
            }
        }
        let path = format!("/api/v1/namespaces/{}", self.id.namespace);
        let namespace = match self.api.find(&path).await? {
            Some(namespace) => namespace,
            None => {
                self.api.ensure_namespace(&self.id.namespace).await?;
                self.api.get(&path).await?
            }
        };
        Ok(marks::owners(&self.record, uid, &namespace).into())
    }

    async fn send(&self, verb: Verb, target: Option<&Member>, owners: &[Value]) -> WriteResult {
        let sent = match target {
            _ if self.cancel_batch.is_cancelled() => return WriteResult::Skipped,
            Some(member) => self.change(verb, member, owners).await,
            None => self.create(owners).await,
        };
        sent.unwrap_or_else(|error| {
            self.cancel_batch.cancel();
            WriteResult::Failed(error.failure())
        })
    }

    async fn create(&self, owners: &[Value]) -> Result<WriteResult, ApiError> {
        let Some(spec) = spec_of(self.render_result.as_deref()) else { return Ok(WriteResult::Skipped) };
        let kind = spec.template.kind;
        let body = marks::new_member(spec, &self.id.name, &self.record, owners);
        let created = self.api.create_strictly(&kind.resource().collection(&self.id.namespace), &body).await?;
        let member = self.reader.read(kind, &created);
        if member.version == 0 {
            return Err(ApiError::new(0, Cause::Unknown, "the server's resourceVersion is not a number".into()));
        }
        if !(member.is_ours() && member.matches) {
            // The new object would never count, so it would be made again for ever.
            self.api.delete(&self.path(&member), &member.uid, None).await?;
            let message = "admission changes new members' labels or owners, so that they are not this set's; \
                           change the selector or the webhook";
            return Err(ApiError::new(0, Cause::Refused, message.into()));
        }
        Ok(WriteResult::Created(member))
    }

    async fn change(&self, verb: Verb, member: &Member, owners: &[Value]) -> Result<WriteResult, ApiError> {
        let path = self.path(member);
        let sent = if verb == Verb::Delete {
            self.api.delete(&path, &member.uid, Some(&member.version.to_string())).await
        } else {
            let patch = marks::ownership_patch(member, (verb == Verb::Adopt).then_some(&self.record), owners);
            self.api.merge(&path, &patch, Query::WRITE).await
        };
        match sent {
            Ok(_) => Ok(WriteResult::Done),
            Err(error) if matches!(error.code, 404 | 409) => Ok(WriteResult::Outdated),
            Err(error) => Err(error),
        }
    }

    fn path(&self, member: &Member) -> String {
        format!("{}/{}", member.kind.resource().collection(&self.id.namespace), member.name)
    }
}

/// At most one Event for what went through, and one for what did not.
fn events(batch: &Batch, results: &[WriteResult]) -> Vec<Event> {
    let (did, success, failure) = match batch.verb {
        Verb::Create => ("Created", "SuccessfulCreate", "FailedCreate"),
        Verb::Delete => ("Deleted", "SuccessfulDelete", "FailedDelete"),
        Verb::Adopt | Verb::Release => return Vec::new(),
    };
    let mut names = Vec::new();
    let mut refused = None;
    for (target, result) in batch.targets.iter().zip(results) {
        match (result, target) {
            (WriteResult::Created(member), _) | (WriteResult::Done, Some(member)) => names.push(&*member.name),
            (WriteResult::Failed(why), _) => refused = refused.or(Some(&why.message)),
            _ => {}
        }
    }
    let listed = names[..names.len().min(NAMES_IN_EVENT)].join(", ");
    let more = if names.len() > NAMES_IN_EVENT { ", ..." } else { "" };
    let note = format!("{did} {}: {listed}{more}", counted(names.len(), "member"));
    let mut events = Vec::new();
    if !names.is_empty() {
        events.push(Event::normal(success, note));
    }
    if let Some(message) = refused {
        events.push(Event::warning(failure, message.clone()));
    }
    events
}
