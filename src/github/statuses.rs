//! Reading and posting the commit statuses of one context.

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Credential, Error, Permissions, session::Session};
use crate::model::{RepoUrl, names::clipped};

/// GitHub refuses more.
const LONGEST_DESCRIPTION: usize = 140;

/// In the order in which a commit may pass through them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CommitState {
    Pending,
    Error,
    Failure,
    Success,
}

pub(crate) struct Statuses {
    session: Session,
    context: String,
}

impl Statuses {
    pub fn new(credential: Credential, repo: &RepoUrl, context: String) -> Result<Self, Error> {
        Ok(Self { session: Session::new(credential, repo)?, context })
    }

    /// A commit that GitHub does not know has none.
    pub async fn latest(&self, commit: &str) -> Result<Option<CommitState>, Error> {
        #[derive(Deserialize)]
        struct Combined {
            statuses: Vec<Status>,
        }
        #[derive(Deserialize)]
        struct Status {
            context: String,
            state: CommitState,
        }
        let path = format!("/commits/{commit}/status?per_page=100");
        let response = self.session.rest(Method::GET, &path, Permissions::WRITE_STATUSES, None).await?;
        if matches!(response.status.as_u16(), 404 | 422) {
            return Ok(None);
        }
        let Combined { statuses } = self.session.read("read a commit's status", &response)?;
        Ok(statuses.iter().find(|status| status.context.eq_ignore_ascii_case(&self.context)).map(|status| status.state))
    }

    /// `Ok(Some(why))` if this commit takes no status: it is gone, or has had its 1,000.
    pub async fn post(&self, commit: &str, state: CommitState, description: &str) -> Result<Option<String>, Error> {
        let description = clipped(description, LONGEST_DESCRIPTION);
        let body = json!({"state": state, "context": self.context, "description": description});
        let path = format!("/statuses/{commit}");
        let response = self.session.rest(Method::POST, &path, Permissions::WRITE_STATUSES, Some(&body)).await?;
        if response.status == 422 {
            return Ok(Some(response.message()));
        }
        self.session.read::<serde::de::IgnoredAny>("post a commit status", &response).map(|_| None)
    }
}
