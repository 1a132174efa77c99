//! The open pull requests against one branch, and the one comment that towline keeps on each.

use http::Method;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{
    Credential, Error, Permissions,
    pull_request::{MAX_BODY, Pull, User, clip},
    pulls::LIST,
    session::{Author, MAX_PAGES, Session},
};
use crate::{model::RepoUrl, sys::net};

const PAGE_SIZE: usize = 100;

/// One whose branch is in the repository itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct OpenPull {
    pub number: u64,
    pub head_commit: String,
}

/// The last list, so that asking again costs no quota unless it has changed.
#[derive(Default)]
pub(crate) struct KnownPulls(Vec<Page>);

struct Page {
    tag: Option<String>,
    pulls: Vec<OpenPull>,
    /// A page may become full with no change to it, so this does not go by its link to the next.
    is_full: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Comment {
    id: u64,
    body: String,
}

impl Comment {
    pub fn says(&self, body: &str) -> bool {
        clip(&self.body, MAX_BODY) == clip(body, MAX_BODY)
    }
}

#[derive(Deserialize)]
struct ListedComment {
    id: u64,
    body: Option<String>,
    user: Option<User>,
    performed_via_github_app: Option<ListedApp>,
}

#[derive(Deserialize)]
struct ListedApp {
    id: u64,
    client_id: Option<String>,
}

impl ListedComment {
    fn is_by(&self, author: &Author) -> bool {
        match (author, &self.performed_via_github_app) {
            (Author::User(user), _) => self.user.as_ref() == Some(user),
            (Author::App(id), Some(app)) => app.id.to_string() == *id || app.client_id.as_ref() == Some(id),
            (Author::App(_), None) => false,
        }
    }
}

pub(crate) struct Reviews(Session);

impl Reviews {
    pub fn new(credential: Credential, repo: &RepoUrl) -> Result<Self, Error> {
        Session::new(credential, repo).map(Self)
    }

    /// Those against `branch`, or with `None` against the default branch. Pull requests from forks are left out.
    pub async fn open(&self, branch: Option<&str>, known: &mut KnownPulls) -> Result<Vec<OpenPull>, Error> {
        let filter = branch.map_or(String::new(), |branch| format!("&base={}", net::encode(branch)));
        let is_wanted = |pull: &Pull| {
            let default = pull.base.repo.as_ref().and_then(|repo| repo.default_branch.as_deref());
            !pull.is_from_fork() && branch.or(default) == Some(&pull.base.name)
        };
        for index in 0..MAX_PAGES {
            let path =
                format!("/pulls?state=open{filter}&sort=created&direction=asc&per_page={PAGE_SIZE}&page={}", index + 1);
            let response = self.0.get_unless(&path, known.0.get(index).and_then(|page| page.tag.as_deref())).await?;
            if response.status != 304 || index == known.0.len() {
                let listed: Vec<Pull> = self.0.read(LIST, &response)?;
                let is_full = listed.len() >= PAGE_SIZE;
                let wanted = listed.into_iter().filter(is_wanted);
                let pulls = wanted.map(|pull| OpenPull { number: pull.number, head_commit: pull.head.sha }).collect();
                let page = Page { tag: response.header("etag").map(String::from), pulls, is_full };
                match known.0.get_mut(index) {
                    Some(old) => *old = page,
                    None => known.0.push(page),
                }
            }
            if !known.0[index].is_full {
                known.0.truncate(index + 1);
                break;
            }
        }
        Ok(known.0.iter().flat_map(|page| &page.pulls).cloned().collect())
    }

    /// The newest commit that both have in their history. `None` if there is none.
    pub async fn merge_base(&self, base: &str, head: &str) -> Result<Option<String>, Error> {
        #[derive(Deserialize)]
        struct Comparison {
            merge_base_commit: Commit,
        }
        #[derive(Deserialize)]
        struct Commit {
            sha: String,
        }
        // Only the first page has the files and their patches.
        let path = format!("/compare/{}...{}?per_page=1&page=2", net::encode(base), net::encode(head));
        let response = self.0.rest(Method::GET, &path, Permissions::PROPOSE, None).await?;
        if response.status == 404 && response.message().starts_with("No common ancestor") {
            return Ok(None);
        }
        self.0.read::<Comparison>("compare two commits", &response).map(|it| Some(it.merge_base_commit.sha))
    }

    /// The first comment that starts with `marker`, and that these credentials wrote: anyone can write a marker.
    pub async fn find_comment(&self, number: u64, marker: &str) -> Result<Option<Comment>, Error> {
        let author = self.0.author().await?;
        let is_ours =
            |it: &ListedComment| it.is_by(&author) && it.body.as_ref().is_some_and(|it| it.starts_with(marker));
        let found = self.0.search("list comments", &format!("/issues/{number}/comments"), is_ours).await?;
        Ok(found.into_iter().next().map(|it| Comment { id: it.id, body: it.body.unwrap_or_default() }))
    }

    /// Changes `old`, or if there is none, or someone has deleted it, adds a comment.
    pub async fn write_comment(&self, number: u64, old: Option<&Comment>, body: &str) -> Result<Comment, Error> {
        #[derive(Deserialize)]
        struct Created {
            id: u64,
        }
        let body = clip(body, MAX_BODY);
        let change = json!({"body": body});
        if let Some(Comment { id, .. }) = old {
            let path = format!("/issues/comments/{id}");
            let response = self.0.rest(Method::PATCH, &path, Permissions::PROPOSE, Some(&change)).await?;
            if response.status != 404 {
                return self.0.read::<IgnoredAny>("update a comment", &response).map(|_| Comment { id: *id, body });
            }
        }
        let path = format!("/issues/{number}/comments");
        let response = self.0.rest(Method::POST, &path, Permissions::PROPOSE, Some(&change)).await?;
        self.0.read::<Created>("comment on a pull request", &response).map(|Created { id }| Comment { id, body })
    }
}
