//! Opening, listing and editing pull requests.

use std::collections::BTreeMap;

use super::{Answer, State, Token, error, invalid_because, invalid_field, not_found, owner, reply};
use crate::harness::git_http::{Request, Response};
use crate::harness::{Value, json};

pub(super) const BOT: &str = "towline[bot]";

#[derive(Clone, Debug, Default)]
pub struct Pull {
    pub repo: String,
    pub base: String,
    pub fork: String,
    pub branch: String,
    /// Follows the branch for as long as the pull request is open.
    pub head: String,
    pub title: String,
    pub body: String,
    pub labels: Vec<String>,
    pub open: bool,
    pub draft: bool,
    /// A push dismisses it.
    pub approved: bool,
    pub queued: bool,
    /// Who turned it on, and the method.
    pub auto_merge: Option<(String, String)>,
    /// The commit that the merge made.
    pub merged: Option<String>,
    /// After a push, the first to ask is told that GitHub does not know yet whether it can merge.
    pub checked: bool,
}

impl State {
    pub fn pull_url(&self, number: usize) -> String {
        format!("{}/{}/pull/{number}", self.origin, self.pulls[number - 1].repo)
    }

    /// As a person's pull request against `main`, from a branch of `fork`. It gives the number.
    pub fn open_pull(&mut self, repo: &str, fork: &str, branch: &str) -> usize {
        let pull = Pull {
            repo: repo.into(),
            base: "main".into(),
            fork: fork.into(),
            branch: branch.into(),
            head: self.repos[fork].tip(branch).unwrap(),
            title: branch.into(),
            open: true,
            ..Pull::default()
        };
        self.fetch_head(&pull, self.pulls.len());
        self.pulls.push(pull);
        self.pulls.len()
    }

    pub(super) fn compare(&self, token: &Token, repo: &str, commits: &str) -> Answer {
        self.allow(token, repo, "contents", "read")?;
        let (base, head) = commits.split_once("...").ok_or_else(not_found)?;
        let common = self.repos[repo].git(&["merge-base", base, head]);
        let common = common.ok_or(error(404, &format!("No common ancestor between {base} and {head}.")))?;
        Ok(reply(200, &json!({"merge_base_commit": {"sha": common}})))
    }

    pub(super) fn index_of(&self, repo: &str, number: &str) -> Result<usize, Response> {
        let index = number.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
        index.filter(|&index| self.pulls.get(index).is_some_and(|pull| pull.repo == repo)).ok_or_else(not_found)
    }

    pub(super) fn list_pulls(&self, token: &Token, repo: &str, request: &Request) -> Answer {
        self.allow(token, repo, "pull_requests", "read")?;
        let query: BTreeMap<_, _> = url::form_urlencoded::parse(request.query.as_bytes()).collect();
        let get = |name: &str| query.get(name).map(|value| &**value);
        // A head without its owner filters nothing.
        let head = get("head").and_then(|head| head.split_once(':'));
        let listed = |pull: &Pull| {
            pull.repo == repo
                && ["all", pull.state()].contains(&get("state").unwrap_or("open"))
                && get("base").is_none_or(|base| base == pull.base)
                && head.is_none_or(|head| head == (owner(&pull.fork), &pull.branch))
        };
        let mut all: Vec<_> = (0..self.pulls.len()).filter(|&index| listed(&self.pulls[index])).collect();
        if get("direction") != Some("asc") {
            all.reverse();
        }
        Ok(self.page_of(request, &all, |&index| self.summary(index)))
    }

    pub(super) fn create_pull(&mut self, token: &Token, repo: &str, new: &Value) -> Answer {
        self.allow(token, repo, "pull_requests", "write")?;
        let text = |field: &str| new[field].as_str().ok_or_else(|| invalid_field(field));
        let (head, base) = (text("head")?, text("base")?);
        let (fork_owner, branch) = head.split_once(':').unwrap_or((owner(repo), head));
        let fork = self.fork_of(repo, fork_owner, new["head_repo"].as_str()).ok_or(invalid_field("head"))?;
        let tip = self.repos[&fork].tip(branch).ok_or(invalid_field("head"))?;
        let base_tip = self.repos[repo].tip(base).ok_or(invalid_field("base"))?;
        if [repo, &fork]
            .iter()
            .any(|&name| !self.repos[name].public && self.allow(token, name, "contents", "read").is_err())
        {
            return Err(invalid_because("not all refs are readable"));
        }
        if fork_owner != owner(repo) && new["maintainer_can_modify"] != false {
            return Err(invalid_because("fork_collab Fork collab can't be granted by someone without permission"));
        }
        let same = |pull: &Pull| (&*pull.repo, &*pull.base, &*pull.fork, &*pull.branch) == (repo, base, &fork, branch);
        if self.pulls.iter().any(|pull| pull.open && same(pull)) {
            return Err(invalid_because(&format!("A pull request already exists for {fork_owner}:{branch}.")));
        }
        let mut pull = Pull { repo: repo.into(), base: base.into(), fork, branch: branch.into(), ..Pull::default() };
        self.fetch_head(&pull, self.pulls.len());
        if self.repos[repo].is_ancestor(&tip, &base_tip) {
            return Err(invalid_because(&format!("No commits between {base} and {branch}")));
        }
        if self.repos[repo].git(&["merge-base", &tip, &base_tip]).is_none() {
            return Err(invalid_because(&format!("The {branch} branch has no history in common with {base}")));
        }
        text("title")?;
        pull.edit(new)?;
        self.pulls.push(Pull { head: tip, open: true, ..pull });
        Ok(reply(201, &self.detail(self.pulls.len() - 1)))
    }

    /// A fork with the same owner is found only by name.
    fn fork_of(&self, repo: &str, fork_owner: &str, named: Option<&str>) -> Option<String> {
        if fork_owner == owner(repo) && named.is_none() {
            return Some(repo.into());
        }
        let related =
            self.repos.iter().filter(|(name, hosted)| *name == repo || hosted.parent.as_deref() == Some(repo));
        let mut names = related.map(|(name, _)| name);
        names.find(|name| owner(name) == fork_owner && named.is_none_or(|named| named == *name)).cloned()
    }

    pub(super) fn fetch_head(&self, pull: &Pull, index: usize) {
        let refspec = format!("+refs/heads/{}:refs/pull/{}/head", pull.branch, index + 1);
        self.repos[&pull.repo].git(&["fetch", self.repos[&pull.fork].bare.to_str().unwrap(), &refspec]).unwrap();
    }

    pub(super) fn get_pull(&mut self, token: &Token, repo: &str, number: &str) -> Answer {
        self.allow(token, repo, "pull_requests", "read")?;
        let index = self.index_of(repo, number)?;
        let response = reply(200, &self.detail(index));
        self.pulls[index].checked = true;
        Ok(response)
    }

    pub(super) fn update_pull(&mut self, token: &Token, repo: &str, number: &str, change: &Value) -> Answer {
        self.allow(token, repo, "pull_requests", "write")?;
        let index = self.index_of(repo, number)?;
        self.pulls[index].edit(change)?;
        if change["state"] == "closed" {
            self.pulls[index].close();
        }
        Ok(reply(200, &self.detail(index)))
    }

    pub(super) fn add_labels(&mut self, token: &Token, repo: &str, number: &str, body: &Value) -> Answer {
        self.allow(token, repo, "pull_requests", "write")?;
        let index = self.index_of(repo, number)?;
        let labels = &mut self.pulls[index].labels;
        for name in body["labels"].as_array().filter(|names| !names.is_empty()).ok_or(invalid_field("labels"))? {
            let name = name.as_str().filter(|name| (1..=50).contains(&name.chars().count()));
            let name = name.ok_or(invalid_field("name"))?;
            if !labels.iter().any(|label| label.eq_ignore_ascii_case(name)) {
                labels.push(name.into());
            }
        }
        Ok(reply(200, &self.summary(index)["labels"]))
    }

    fn summary(&self, index: usize) -> Value {
        let (pull, number) = (&self.pulls[index], index + 1);
        let branch = |repo: &str, name: &str, sha: &str| json!({"ref": name, "sha": sha, "repo": {"full_name": repo, "default_branch": "main"}});
        let base_tip = self.repos[&pull.repo].tip(&pull.base).unwrap_or_default();
        let auto_merge = |(login, method): &(_, _)| json!({"enabled_by": {"login": login}, "merge_method": method});
        json!({
            "number": number, "node_id": format!("PR_{number}"), "html_url": self.pull_url(number),
            "state": pull.state(), "draft": pull.draft, "user": {"login": BOT}, "title": pull.title,
            "body": (!pull.body.is_empty()).then_some(&pull.body),
            "labels": pull.labels.iter().map(|name| json!({"name": name})).collect::<Value>(),
            "head": branch(&pull.fork, &pull.branch, &pull.head), "base": branch(&pull.repo, &pull.base, &base_tip),
            "merged_at": pull.merged.as_ref().map(|_| self.now()), "auto_merge": pull.auto_merge.as_ref().map(auto_merge),
        })
    }

    fn detail(&self, index: usize) -> Value {
        let (mut detail, pull) = (self.summary(index), &self.pulls[index]);
        let state = if pull.checked && pull.open { self.mergeable_state(index) } else { "unknown" };
        detail["mergeable"] = json!((state != "unknown").then_some(state != "dirty"));
        detail["mergeable_state"] = state.into();
        detail["merged"] = pull.merged.is_some().into();
        detail
    }
}

impl Pull {
    pub fn close(&mut self) {
        self.open = false;
        self.queued = false;
        self.auto_merge = None;
    }

    fn state(&self) -> &'static str {
        if self.open { "open" } else { "closed" }
    }

    fn edit(&mut self, change: &Value) -> Result<(), Response> {
        for (field, limit, text) in [("title", 256, &mut self.title), ("body", 65_536, &mut self.body)] {
            let Some(new) = change[field].as_str() else { continue };
            if new.chars().count() > limit {
                return Err(invalid_because(&format!("{field} is too long (maximum is {limit} characters)")));
            }
            *text = new.trim().into();
        }
        Ok(())
    }
}
