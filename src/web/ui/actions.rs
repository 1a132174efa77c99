//! Showing what an action would do, and doing exactly that.

use std::sync::Arc;

use axum::{
    Json,
    extract::{State, rejection::JsonRejection},
    http::StatusCode,
};
use serde::Deserialize;
use serde_json::json;

use super::{
    Clusters,
    failure::{Answer, Failure},
};
use crate::{
    action::{self, Action, Plan, Refusal},
    model::parse_duration,
    record::{Record, Store},
    sys::task,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Asked {
    action: Verb,
    record: String,
    cluster: Option<String>,
    keep: Option<bool>,
    to: Option<String>,
    reason: Option<String>,
    #[serde(rename = "for")]
    length: Option<String>,
    seal: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Approve,
    Pause,
    Resume,
    Retry,
    Refresh,
    Promote,
    Rollback,
}

type Body = Result<Json<Asked>, JsonRejection>;

impl Asked {
    fn action(&self) -> Result<Action, Refusal> {
        // A form sends an empty text for a field that was left alone.
        let given = |field: &Option<String>| field.clone().filter(|text| !text.is_empty());
        let cluster = given(&self.cluster);
        Ok(match self.action {
            Verb::Pause => {
                let length = given(&self.length).map(|text| parse_duration(&text)).transpose();
                Action::Pause { cluster, length: length.map_err(Refusal::BadInput)?, reason: given(&self.reason) }
            }
            Verb::Resume => Action::Resume { cluster },
            _ if cluster.is_some() => {
                return Err(Refusal::BadInput(
                    "only pause and resume can be limited to a cluster; leave it out".into(),
                ));
            }
            Verb::Approve => Action::Approve { keep: self.keep == Some(true) },
            Verb::Retry => Action::Retry,
            Verb::Refresh => Action::Refresh,
            Verb::Promote => Action::Promote,
            Verb::Rollback => Action::Rollback { to: given(&self.to) },
        })
    }

    async fn plan(&self, store: &Store) -> Result<Plan, Failure> {
        let action = self.action()?;
        let all = store.list().await.map_err(|error| Failure::of("list the records", &error))?;
        let all: Vec<_> = all.iter().map(Record::read).collect();
        Ok(action::plan(&action, action::find(&all, &self.record)?, &all, jiff::Timestamp::now())?)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::BadInput(why) => Self::new(StatusCode::BAD_REQUEST, why),
            Refusal::NothingToDo(why) | Refusal::NoVersion(why) => Self::new(StatusCode::CONFLICT, why),
        }
    }
}

pub(super) async fn preview(State(clusters): State<Arc<Clusters>>, body: Body) -> Answer {
    let plan = body?.plan(&clusters.store().await?).await?;
    Ok(Json(json!({"summary": plan.summary, "details": plan.details, "command": plan.command, "seal": plan.seal()})))
}

pub(super) async fn act(State(clusters): State<Arc<Clusters>>, body: Body) -> Answer {
    let Json(asked) = body?;
    let Some(seal) = &asked.seal else {
        return Err(Failure::new(StatusCode::BAD_REQUEST, "`seal` is missing; ask for a preview first"));
    };
    let store = clusters.store().await?;
    let plan = asked.plan(&store).await?;
    if plan.seal() != *seal {
        let message = "nothing was done, since what it would do has changed; look at the preview again";
        return Err(Failure::new(StatusCode::CONFLICT, message));
    }
    // A tab that is closed must not stop a plan between two writes.
    let done = task::spawn(carry_out(store, plan)).await;
    done.map_err(|error| Failure::unavailable(error.to_string()))?
}

async fn carry_out(store: Store, plan: Plan) -> Answer {
    let mut report = String::new();
    match action::carry_out(&store, &plan, &mut report).await {
        Ok(()) => {
            tracing::info!("done from the page: {}", plan.command);
            Ok(Json(json!({"message": report.trim_end()})))
        }
        Err(action::Failure { message, error }) => {
            let is_forbidden = error.is_some_and(|error| error.code == 403);
            let status = if is_forbidden { StatusCode::FORBIDDEN } else { StatusCode::SERVICE_UNAVAILABLE };
            Err(Failure { status, message: report + &message, is_forbidden })
        }
    }
}
