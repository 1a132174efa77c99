//! Branch protection, and the three ways to merge: at once, by auto-merge and through a queue.

use super::pulls::BOT;
use super::{Answer, State, Token, error, reply};
use crate::harness::{Value, json};

#[derive(Clone, Default)]
pub struct Protection {
    pub review: bool,
    /// The contexts whose status must be `success`.
    pub checks: Vec<String>,
    pub up_to_date: bool,
    pub queue: bool,
    /// Unlike a ruleset's, this is not shown to an App.
    pub is_linear: bool,
}

impl State {
    /// As a person's click on the button.
    #[track_caller]
    pub fn merge(&mut self, number: usize) {
        self.settle();
        self.land(number - 1, "merge");
    }

    pub fn approve(&mut self, number: usize) {
        self.pulls[number - 1].approved = true;
        self.settle();
    }

    /// Merge queues move only when a test says so.
    pub fn run_queue(&mut self) {
        while let Some(index) = self.pulls.iter().position(|pull| pull.queued) {
            self.land(index, "squash");
        }
    }

    /// What GitHub does in the background: pull requests follow their branches, and auto-merge acts.
    pub fn settle(&mut self) {
        for index in 0..self.pulls.len() {
            if self.pulls[index].open {
                self.follow_branch(index);
            }
            let Some((_, method)) = self.pulls[index].auto_merge.clone() else { continue };
            match (self.mergeable_state(index), self.protection(index).queue) {
                ("clean", true) => self.pulls[index].queued = true,
                ("clean", false) => self.land(index, &method),
                _ => {}
            }
        }
    }

    fn follow_branch(&mut self, index: usize) {
        let pull = &self.pulls[index];
        match self.repos[&pull.fork].tip(&pull.branch) {
            None => self.pulls[index].close(),
            Some(tip) if tip != pull.head => {
                self.fetch_head(pull, index);
                let emptied = self.repos[&pull.repo].is_ancestor(&tip, &format!("refs/heads/{}", pull.base));
                let pull = &mut self.pulls[index];
                pull.head = tip;
                pull.checked = false;
                pull.approved = false;
                if emptied {
                    pull.close();
                }
            }
            Some(_) => {}
        }
    }

    fn protection(&self, index: usize) -> Protection {
        let pull = &self.pulls[index];
        self.repos[&pull.repo].protected.get(&pull.base).cloned().unwrap_or_default()
    }

    fn merged_tree(&self, index: usize) -> Option<String> {
        let pull = &self.pulls[index];
        self.repos[&pull.repo].git(&["merge-tree", "--write-tree", &format!("refs/heads/{}", pull.base), &pull.head])
    }

    pub(super) fn mergeable_state(&self, index: usize) -> &'static str {
        let (pull, rules) = (&self.pulls[index], self.protection(index));
        let passed = |context: &String| {
            self.statuses_of(&pull.repo, &pull.head, context).last().is_some_and(|status| status.state == "success")
        };
        if self.merged_tree(index).is_none() {
            "dirty"
        } else if pull.draft {
            "draft"
        } else if rules.up_to_date
            && !self.repos[&pull.repo].is_ancestor(&format!("refs/heads/{}", pull.base), &pull.head)
        {
            "behind"
        } else if (rules.review && !pull.approved) || !rules.checks.iter().all(passed) {
            "blocked"
        } else {
            "clean"
        }
    }

    /// A rebase is made like a squash, which is the same for a branch of one commit.
    #[track_caller]
    fn land(&mut self, index: usize, method: &str) {
        let tree = self.merged_tree(index).expect("the pull request conflicts with its base");
        let pull = &mut self.pulls[index];
        assert!(pull.open, "the pull request is closed");
        let (repo, base) = (&self.repos[&pull.repo], format!("refs/heads/{}", pull.base));
        let message = format!("{} (#{})", pull.title, index + 1);
        let mut args = vec!["commit-tree", &tree, "-m", &message, "-p", &base];
        if method == "merge" {
            args.extend(["-p", &pull.head]);
        }
        let commit = repo.git(&args).unwrap();
        repo.git(&["update-ref", &base, &commit]).unwrap();
        pull.merged = Some(commit);
        pull.close();
    }

    pub(super) fn rules(&self, token: &Token, repo: &str) -> Answer {
        self.allow(token, repo, "metadata", "read")?;
        let parameters = json!({
            "allowed_merge_methods": self.repos[repo].ruled_methods, "required_approving_review_count": 0,
            "dismiss_stale_reviews_on_push": false, "require_code_owner_review": false,
            "require_last_push_approval": false, "required_review_thread_resolution": false,
        });
        let mut rules = vec![json!({"type": "pull_request", "parameters": parameters})];
        rules.extend(self.repos[repo].is_linear.then(|| json!({"type": "required_linear_history"})));
        Ok(reply(200, &rules.into()))
    }

    pub(super) fn settings(&self, token: &Token, repo: &str) -> Answer {
        self.allow(token, repo, "metadata", "read")?;
        if self.allow(token, repo, "contents", "write").is_err() {
            return Ok(reply(200, &json!({"full_name": repo})));
        }
        let (hosted, allows) = (&self.repos[repo], |method| self.repos[repo].merge_methods.contains(&method));
        let settings = json!({
            "full_name": repo, "allow_auto_merge": hosted.allow_auto_merge, "allow_merge_commit": allows("merge"),
            "allow_squash_merge": allows("squash"), "allow_rebase_merge": allows("rebase"),
        });
        Ok(reply(200, &settings))
    }

    pub(super) fn merge_pull(&mut self, token: &Token, repo: &str, number: &str, body: &Value) -> Answer {
        self.allow(token, repo, "contents", "write")?;
        let index = self.index_of(repo, number)?;
        let (pull, method) = (&self.pulls[index], body["merge_method"].as_str().unwrap_or("merge"));
        // GitHub would merge whatever is there. No test may let towline ask for that.
        if body["sha"] != pull.head {
            return Err(error(409, "Head branch was modified. Review and try the merge again."));
        }
        let refusal = match self.mergeable_state(index) {
            _ if !pull.open => "Pull Request is not mergeable",
            _ if !self.repos[repo].merge_methods.contains(&method)
                || !self.repos[repo].ruled_methods.contains(&method) =>
            {
                "This merge method is not allowed on this repository."
            }
            _ if method == "merge" && (self.repos[repo].is_linear || self.protection(index).is_linear) => {
                "This branch must not contain merge commits."
            }
            _ if self.protection(index).queue => "Changes must be made through the merge queue",
            "dirty" => "Pull Request is not mergeable",
            "draft" => "Pull Request is still a draft",
            "behind" => "Base branch was modified. Review and try the merge again.",
            "blocked" => "Required reviews or status checks are expected.",
            _ => {
                self.land(index, method);
                let (sha, message) = (&self.pulls[index].merged, "Pull Request successfully merged");
                return Ok(reply(200, &json!({"sha": sha, "merged": true, "message": message})));
            }
        };
        Err(error(405, refusal))
    }

    /// It knows an operation by its field's name, and takes the arguments from the variables `id` or `input`.
    pub(super) fn graphql(&mut self, token: &Token, body: &Value) -> Answer {
        let (query, input) = (body["query"].as_str().unwrap(), &body["variables"]["input"]);
        let id = input["pullRequestId"].as_str().or(body["variables"]["id"].as_str()).unwrap_or_default();
        let index = (0..self.pulls.len()).find(|index| id == format!("PR_{}", index + 1));
        let index = index.filter(|&index| self.allow(token, &self.pulls[index].repo, "pull_requests", "read").is_ok());
        let field = query.split(['{', '(']).nth(2).unwrap().trim();
        let data = index.ok_or("Could not resolve to a node with that global id").and_then(|index| match field {
            "node" => {
                Ok(json!({"isMergeQueueEnabled": self.protection(index).queue, "isInMergeQueue": self.pulls[index].queued}))
            }
            _ => self.mutate(token, index, field, input).map(|()| json!({"clientMutationId": null})),
        });
        Ok(match data {
            Ok(data) => reply(200, &json!({"data": {field: data}})),
            Err(message) => reply(200, &json!({"data": {field: null}, "errors": [{"message": message}]})),
        })
    }

    fn mutate(&mut self, token: &Token, index: usize, field: &str, input: &Value) -> Result<(), &'static str> {
        let name = &self.pulls[index].repo;
        if ["contents", "pull_requests"].iter().any(|permission| self.allow(token, name, permission, "write").is_err())
        {
            return Err("Resource not accessible by integration");
        }
        let (repo, ready, queue) =
            (&self.repos[name], self.mergeable_state(index) == "clean", self.protection(index).queue);
        let (pull, method) = (&mut self.pulls[index], input["mergeMethod"].as_str().unwrap_or("MERGE").to_lowercase());
        match field {
            _ if !pull.open => return Err("Pull request is closed"),
            "disablePullRequestAutoMerge" => pull.auto_merge = None,
            _ if input["expectedHeadOid"] != pull.head => return Err("Head sha didn't match expected head sha"),
            "enqueuePullRequest" if !queue || !ready || pull.queued => return Err("Pull request cannot be queued"),
            "enqueuePullRequest" => pull.queued = true,
            _ if field != "enablePullRequestAutoMerge" => return Err("Field doesn't exist on type 'Mutation'"),
            _ if !repo.allow_auto_merge => return Err("Auto merge is not allowed for this repository"),
            _ if !repo.merge_methods.contains(&&*method) => {
                return Err("Merge method is not allowed on this repository");
            }
            _ if ready && !queue => return Err("Pull request is in clean status"),
            _ => pull.auto_merge = Some((BOT.into(), method)),
        }
        Ok(())
    }
}
