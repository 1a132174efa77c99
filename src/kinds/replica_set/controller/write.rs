//! Carrying out one batch.

use std::sync::Arc;

use futures::{StreamExt, stream};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{
    marks::{self, MemberReader},
    spec_of,
};
use crate::{
    cluster::{Api, ApiError, Query},
    document::API_VERSION,
    kinds::{
        RenderResult,
        replica_set::planner::{Answer, Batch, Member, Verb},
    },
    model::{Cause, DocumentId, Failure, RecordName, names::counted},
    record::Event,
};

/// Below the cluster's own limit, so that other documents' requests do not queue behind a batch.
const AT_ONCE: usize = 32;
const NAMES_IN_EVENT: usize = 10;

pub(super) struct Writer {
    pub api: Api,
    pub id: DocumentId,
    pub record: RecordName,
    pub record_uid: Option<String>,
    pub render_result: Option<Arc<RenderResult>>,
    pub reader: MemberReader,
    /// Once it is cancelled, what has not been sent is skipped.
    pub halt: CancellationToken,
}

impl Writer {
    pub async fn write(self, batch: Batch) -> (Vec<Answer>, Vec<Event>) {
        let answers = match self.owners(batch.verb).await {
            Ok(owners) => {
                let requests = batch.targets.iter().map(|target| self.send(batch.verb, target.as_ref(), &owners));
                stream::iter(requests.collect::<Vec<_>>()).buffered(AT_ONCE).collect().await
            }
            // No member was written, whatever became of that request.
            Err(error) => {
                let failure = Failure { cause: Cause::Transient, message: error.to_string() };
                vec![Answer::Failed(failure); batch.targets.len()]
            }
        };
        let events = events(&batch, &answers);
        (answers, events)
    }

    /// The references that members are to get, from fresh reads.
    async fn owners(&self, verb: Verb) -> Result<Vec<Value>, ApiError> {
        let (Verb::Create | Verb::Adopt, Some(uid)) = (verb, &self.record_uid) else { return Ok(Vec::new()) };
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

    async fn send(&self, verb: Verb, target: Option<&Member>, owners: &[Value]) -> Answer {
        let sent = match target {
            _ if self.halt.is_cancelled() => return Answer::Skipped,
            Some(member) => self.change(verb, member, owners).await,
            None => self.create(owners).await,
        };
        sent.unwrap_or_else(|error| {
            self.halt.cancel();
            Answer::Failed(error.failure())
        })
    }

    async fn create(&self, owners: &[Value]) -> Result<Answer, ApiError> {
        let Some(spec) = spec_of(self.render_result.as_deref()) else { return Ok(Answer::Skipped) };
        let (kind, body) = (spec.template.kind, marks::new_member(spec, &self.id.name, &self.record, owners));
        let created = self.api.create_strictly(&kind.resource().collection(&self.id.namespace), &body).await?;
        let member = self.reader.read(kind, &created);
        if member.version == 0 {
            return Err(ApiError::new(0, Cause::Unknown, "the server's resourceVersion is not a number".into()));
        }
        if !(member.is_ours() && member.matches) {
            // It would never count, so it would be made again for ever.
            self.api.delete(&self.path(&member), &member.uid, None).await?;
            let message = "admission changes new members' labels or owners, so that they are not this set's; \
                           change the selector or the webhook";
            return Err(ApiError::new(0, Cause::Refused, message.into()));
        }
        Ok(Answer::Created(member))
    }

    async fn change(&self, verb: Verb, member: &Member, owners: &[Value]) -> Result<Answer, ApiError> {
        let path = self.path(member);
        let sent = if verb == Verb::Delete {
            self.api.delete(&path, &member.uid, Some(&member.version.to_string())).await
        } else {
            let patch = marks::retie(member, (verb == Verb::Adopt).then_some(&self.record), owners);
            self.api.merge(&path, &patch, Query::WRITE).await
        };
        match sent {
            Ok(_) => Ok(Answer::Done),
            Err(error) if matches!(error.code, 404 | 409) => Ok(Answer::Outdated),
            Err(error) => Err(error),
        }
    }

    fn path(&self, member: &Member) -> String {
        format!("{}/{}", member.kind.resource().collection(&self.id.namespace), member.name)
    }
}

/// At most one for what went through, and one for what did not.
fn events(batch: &Batch, answers: &[Answer]) -> Vec<Event> {
    let (did, success, failure) = match batch.verb {
        Verb::Create => ("Created", "SuccessfulCreate", "FailedCreate"),
        Verb::Delete => ("Deleted", "SuccessfulDelete", "FailedDelete"),
        Verb::Adopt | Verb::Release => return Vec::new(),
    };
    let (mut names, mut refused) = (Vec::new(), None);
    for (target, answer) in batch.targets.iter().zip(answers) {
        match (answer, target) {
            (Answer::Created(member), _) | (Answer::Done, Some(member)) => names.push(&*member.name),
            (Answer::Failed(why), _) => refused = refused.or(Some(&why.message)),
            _ => {}
        }
    }
    let listed = names[..names.len().min(NAMES_IN_EVENT)].join(", ");
    let more = if names.len() > NAMES_IN_EVENT { ", ..." } else { "" };
    let note = format!("{did} {}: {listed}{more}", counted(names.len(), "member"));
    let done = (!names.is_empty()).then(|| Event::normal(success, note));
    done.into_iter().chain(refused.map(|message| Event::warning(failure, message.clone()))).collect()
}
