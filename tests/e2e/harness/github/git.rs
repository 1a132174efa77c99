//! Hosted repositories, and who may fetch and push.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Answer, Protection, State};
use crate::harness::command;
use crate::harness::git_http::{Request, Response, backend};

pub struct Hosted {
    pub bare: PathBuf,
    pub installed: bool,
    /// Only a public fork can be proposed to another owner by an App. Git needs a token all the same.
    pub public: bool,
    pub parent: Option<String>,
    /// By branch. A protected branch takes no pushes.
    pub protected: BTreeMap<String, Protection>,
    pub allow_auto_merge: bool,
    pub merge_methods: Vec<&'static str>,
    /// Those of them that a ruleset leaves.
    pub ruled_methods: Vec<&'static str>,
    /// A ruleset forbids merge commits.
    pub is_linear: bool,
}

impl Hosted {
    pub(super) fn new(bare: PathBuf) -> Self {
        let (protected, merge_methods) = (BTreeMap::new(), vec!["merge", "squash", "rebase"]);
        Self {
            bare,
            installed: true,
            public: false,
            parent: None,
            protected,
            allow_auto_merge: false,
            is_linear: false,
            ruled_methods: merge_methods.clone(),
            merge_methods,
        }
    }

    /// Git's output, if it succeeds.
    pub fn git(&self, args: &[&str]) -> Option<String> {
        let identity =
            ["-c", "user.name=GitHub", "-c", "user.email=noreply@github.com", "-c", "maintenance.auto=false"];
        let output = command("git").current_dir(&self.bare).args(identity).args(args).output().unwrap();
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim_end().into())
    }

    pub fn tip(&self, branch: &str) -> Option<String> {
        self.git(&["rev-parse", "--verify", &format!("refs/heads/{branch}")])
    }

    pub fn file(&self, branch: &str, path: &str) -> Option<String> {
        self.git(&["show", &format!("refs/heads/{branch}:{path}")])
    }

    pub fn is_ancestor(&self, older: &str, newer: &str) -> bool {
        self.git(&["merge-base", "--is-ancestor", older, newer]).is_some()
    }
}

impl State {
    pub(super) fn git(&mut self, request: &Request) -> Answer {
        let (name, rest) = request.path[1..].split_once(".git/").ok_or(Response::new(404, "Not Found"))?;
        let present = self.renamed.iter().find(|(old, _)| old == name).map(|(_, new)| new.clone());
        let name = present.as_deref().unwrap_or(name);
        let challenge = Response::new(401, "Invalid username or token").with_header("WWW-Authenticate", "Basic");
        let token = self.token(request).ok_or(challenge)?;
        let pushes = rest.contains("receive-pack") || request.query.contains("receive-pack");
        self.allow(&token, name, "contents", if pushes { "write" } else { "read" }).map_err(|refusal| {
            let text =
                if refusal.status == 404 { "Repository not found." } else { "Write access to repository not granted." };
            Response::new(refusal.status, text).with_header("Content-Type", "text/plain; charset=UTF-8")
        })?;
        if rest == "git-receive-pack" {
            self.vet_push(name, &request.body)?;
        }
        let bare = &self.repos[name].bare;
        let path = format!("/{}/{rest}", bare.file_name().unwrap().display());
        let response = backend(bare.parent().unwrap(), &Request { path, ..request.clone() });
        if pushes {
            self.settle();
        }
        Ok(response)
    }

    /// A push is refused with a 200, in git's own report.
    fn vet_push(&self, repo: &str, mut body: &[u8]) -> Result<(), Response> {
        let (mut refs, mut side_band) = (Vec::new(), false);
        while let length @ 4.. = usize::from_str_radix(str::from_utf8(&body[..4]).unwrap(), 16).unwrap() {
            let line = str::from_utf8(&body[4..length]).unwrap();
            side_band |= line.contains("side-band");
            refs.extend(line.split(['\0', '\n']).next().unwrap().split(' ').nth(2));
            body = &body[length..];
        }
        let Some(why) = refs.iter().find_map(|name| self.why_locked(repo, name)) else { return Ok(()) };
        let packet = |text: &str| format!("{:04x}{text}", text.len() + 4);
        let refusals: String = refs.iter().map(|name| packet(&format!("ng {name} {why}\n"))).collect();
        let report = format!("{}{refusals}0000", packet("unpack ok\n"));
        let report = if side_band { packet(&format!("\x01{report}")) + "0000" } else { report };
        Err(Response::new(200, report).with_header("Content-Type", "application/x-git-receive-pack-result"))
    }

    fn why_locked(&self, repo: &str, name: &str) -> Option<&'static str> {
        let Some(branch) = name.strip_prefix("refs/heads/") else {
            return name.starts_with("refs/pull/").then_some("deny updating a hidden ref");
        };
        let queued = self.pulls.iter().any(|pull| pull.queued && pull.fork == repo && pull.branch == branch);
        (queued || self.repos[repo].protected.contains_key(branch)).then_some("protected branch hook declined")
    }
}
