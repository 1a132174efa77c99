//! All the repositories that one RepoConfig reads, and which of them get its credentials.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::error::Failure;
use super::mirror::{self, Fetched, Mirror};
use super::packs::Growth;
use super::transport::{self, Http, HttpSession, Login, Remote, SshLogin, Want};
use super::{Auth, Charts, Error, Merged, NewCommit, Proposal, SignerFiles, Snapshot, artifact, auth, kept};
use crate::github::{self, App, Credential, Permissions};
use crate::model::{GitRef, RepoList, RepoUrl, Scheme, SignedPart};
use crate::{model::lock, sys::task::off_thread};

const FETCH_DEADLINE: Duration = Duration::from_secs(10 * 60);

pub(crate) struct Repositories {
    pub charts: Charts,
    mirrors: PathBuf,
    main: Option<RepoUrl>,
    auth: Auth,
    read_repos: RepoList,
    signer_files: Option<SignerFiles>,
    /// By API URL.
    apps: Mutex<BTreeMap<String, Arc<App>>>,
    /// Fetches of one URL take turns; those of different URLs do not.
    states: Mutex<BTreeMap<RepoUrl, Arc<tokio::sync::Mutex<FetchState>>>>,
}

#[derive(Default)]
struct FetchState {
    fetched: Option<Fetched>,
    session: HttpSession,
    artifact: Option<artifact::Pulled>,
}

impl Repositories {
    pub fn new(work_dir: PathBuf, main: Option<RepoUrl>, auth: Auth, read_repos: RepoList) -> Self {
        let mirrors = std::path::absolute(&work_dir).unwrap_or(work_dir).join("mirrors");
        Self {
            charts: Charts::default(),
            mirrors,
            main,
            auth,
            read_repos,
            signer_files: None,
            apps: Mutex::default(),
            states: Mutex::default(),
        }
    }

    /// Chart repositories get the logins in this Docker config.json.
    pub fn with_chart_logins(self, config_file: Option<PathBuf>) -> Self {
        Self { charts: Charts::new(config_file), ..self }
    }

    /// A commit of the main repository is then given only if one of these has signed it.
    pub fn with_signers(self, signer_files: Option<SignerFiles>) -> Self {
        Self { signer_files, ..self }
    }

    /// The commit that `url` names now. Dropping the future abandons the fetch and harms nothing.
    pub async fn fetch(&self, url: &RepoUrl) -> Result<Snapshot, Error> {
        let state = lock(&self.states).entry(url.clone()).or_default().clone();
        let fetch = async { self.sign_in_and_update(url, &mut *state.lock().await).await };
        let fetched = tokio::time::timeout(FETCH_DEADLINE, fetch).await;
        let fetched = fetched.unwrap_or(Err(Failure::TimedOut(FETCH_DEADLINE)));
        fetched.map_err(|failure| match failure {
            Failure::Unusable { digest, why } => Error::Unusable { url: url.to_string(), digest, why },
            failure => Error::Fetch { url: url.to_string(), failure },
        })
    }

    /// What the last fetch left on disk, if it is still sound. It uses no network and waits for no fetch.
    pub async fn last_fetched(&self, url: &RepoUrl) -> Option<Snapshot> {
        let mirror = self.mirror(url);
        let state = lock(&self.states).get(url).cloned();
        let known = state.and_then(|state| state.try_lock().ok()?.fetched.clone());
        let fetched = off_thread(move || mirror.current(known)).await?;
        self.check_signature(url, fetched.snapshot).await.ok()
    }

    /// What `url` once named: from its mirror if that still has it, and else by its id from the server.
    pub async fn fetch_revision(&self, url: &RepoUrl, revision: &str) -> Result<Snapshot, String> {
        if let Some(commit) = kept::parse(revision) {
            let mirror = self.mirror(url);
            let state = lock(&self.states).get(url).cloned();
            let known = state.and_then(|state| state.try_lock().ok()?.fetched.clone());
            if let Some(snapshot) = off_thread(move || mirror.find(commit, known)).await {
                return self.check_signature(url, snapshot).await.map_err(|failure| failure.to_string());
            }
        }
        self.fetch(&url.at_revision(revision)?).await.map_err(|error| url.scrub(&error.to_string()))
    }

    /// Keeps the commits among these revisions in the mirrors that have them, in place of those kept so far.
    pub async fn keep(&self, revisions: &BTreeSet<String>) {
        let mirrors = self.mirrors.clone();
        let commits = revisions.iter().filter_map(|it| kept::parse(it)).collect();
        off_thread(move || mirror::keep_commits(&mirrors, &commits)).await;
    }

    /// Removes the mirrors of all other URLs, once nothing reads them and they have no commit that is kept.
    pub async fn forget_unused(&self, in_use: &[RepoUrl]) {
        lock(&self.states).retain(|url, _| in_use.contains(url));
        let wanted: Vec<_> = in_use.iter().map(|url| self.mirror(url)).collect();
        let mirrors = self.mirrors.clone();
        off_thread(move || mirror::keep_only(&mirrors, &wanted)).await;
    }

    /// Forces the branch that `url` names in full to the draft, if it is still at `old`.
    pub async fn push(&self, url: &RepoUrl, old: Option<&str>, draft: NewCommit) -> Result<(), Error> {
        let push = async {
            let mut session = HttpSession::default();
            let mut replaced = 0;
            loop {
                let failure = match self.push_once(url, old, &draft, &mut session).await {
                    Ok(()) => return Ok(()),
                    Err(failure) => failure,
                };
                if !self.may_try_again(url, Permissions::WRITE_CONTENTS, &failure, &mut replaced).await {
                    let failure =
                        if let Failure::Refused(status) = failure { Failure::ReadOnly(status) } else { failure };
                    return Err(session.explain(failure));
                }
            }
        };
        let pushed = tokio::time::timeout(FETCH_DEADLINE, push).await.unwrap_or(Err(Failure::TimedOut(FETCH_DEADLINE)));
        pushed.map_err(|failure| Error::Push { url: url.to_string(), failure })
    }

    async fn push_once(
        &self,
        url: &RepoUrl,
        old: Option<&str>,
        draft: &NewCommit,
        session: &mut HttpSession,
    ) -> Result<(), Failure> {
        let GitRef::Named(name) = url.reference() else { return Err(Failure::NoWriter) };
        if !self.read_repos.contains(url) {
            return Err(Failure::NoWriter);
        }
        let login = self.http_login(url, Permissions::WRITE_CONTENTS).await?.ok_or(Failure::NoWriter)?;
        Http::new(url, Some(login), session)?.push(name, old, draft).await
    }

    /// Whether a failure may only be that of the App's token. `replaced` counts the tokens that were thrown away.
    async fn may_try_again(
        &self,
        url: &RepoUrl,
        permissions: Permissions,
        failure: &Failure,
        replaced: &mut u32,
    ) -> bool {
        let (Failure::Refused(_) | Failure::NoRepository, Ok(Some(app))) = (failure, self.app_for(url)) else {
            return false;
        };
        if app.wait_for_new_token(url, permissions).await {
            return true;
        }
        // A token can be revoked, or lose the repository, before it expires. A new one works, or GitHub says why not.
        app.discard_token(url, permissions).await;
        *replaced += 1;
        *replaced == 1 && matches!(failure, Failure::Refused(401))
    }

    /// Downloads what `ancestor` and `head` have beyond the commit that was last fetched from `url`. Nothing of that
    /// enters the mirror.
    pub async fn fetch_proposal(&self, url: &RepoUrl, ancestor: &str, head: &str) -> Result<Proposal, Error> {
        let fetch = async {
            let base = self.in_mirror(url).await?;
            let parse = |id: &str| kept::parse(id).ok_or_else(|| Failure::NoCommit(id.into()));
            let ancestor = parse(ancestor)?;
            let head = parse(head)?;
            let folder = self.mirrors.with_file_name("proposals");
            let packs = base.packs.clone();
            let proposal = off_thread(move || Proposal::upon(&folder, packs, ancestor, head)).await?;
            let mut session = HttpSession::default();
            let mut remote = self.connect(url, &mut session).await?;
            remote.list(&GitRef::Head).await?;
            for id in [head, ancestor] {
                if !proposal.packs().contains(id) {
                    remote.download(&Want::of(id), Some(base.commit), proposal.packs().clone()).await?;
                }
            }
            Ok(proposal)
        };
        let fetched = tokio::time::timeout(FETCH_DEADLINE, fetch).await;
        let fetched = fetched.unwrap_or(Err(Failure::TimedOut(FETCH_DEADLINE)));
        fetched.map_err(|failure| Error::Fetch { url: url.to_string(), failure })
    }

    /// What merging a proposal into the commit `base` of `url` would give.
    pub async fn merge(&self, url: &RepoUrl, base: &str, proposal: Proposal) -> Result<Merged, Error> {
        let merge = async {
            let packs = self.in_mirror(url).await?.packs;
            let base = kept::parse(base).ok_or_else(|| Failure::NoCommit(base.into()))?;
            off_thread(move || proposal.merge_into(packs, base)).await
        };
        merge.await.map_err(|failure| Error::Fetch { url: url.to_string(), failure })
    }

    async fn in_mirror(&self, url: &RepoUrl) -> Result<Fetched, Failure> {
        let state = lock(&self.states).entry(url.clone()).or_default().clone();
        let fetched = state.lock().await.fetched.clone();
        fetched.ok_or_else(|| Failure::store("its mirror is gone"))
    }

    /// The credential for the pull requests of a listed repository.
    pub fn api_credential(&self, url: &RepoUrl) -> Result<Credential, Error> {
        if !self.read_repos.contains(url) {
            return Err(Error::Push { url: url.canonical(), failure: Failure::NoWriter });
        }
        self.credential_for(url)
    }

    /// The same for any repository that gets the RepoConfig's credentials.
    pub fn credential_for(&self, url: &RepoUrl) -> Result<Credential, Error> {
        let credential = || match (self.app_for(url)?, &self.auth) {
            _ if !self.trusts(url) => Err(Failure::NoWriter),
            (Some(app), _) => Ok(Credential::App(app)),
            (None, Auth::Password { password_file, .. }) => auth::read_password(password_file).map(Credential::Token),
            (None, _) => Err(Failure::NoWriter),
        };
        credential().map_err(|failure| Error::Push { url: url.canonical(), failure })
    }

    fn mirror(&self, url: &RepoUrl) -> Mirror {
        Mirror::of(&self.mirrors, url, self.trusts(url))
    }

    fn trusts(&self, url: &RepoUrl) -> bool {
        self.main.as_ref().is_some_and(|main| main.canonical() == url.canonical()) || self.read_repos.contains(url)
    }

    async fn sign_in_and_update(&self, url: &RepoUrl, state: &mut FetchState) -> Result<Snapshot, Failure> {
        if url.scheme() == Scheme::Oci {
            let login = self.charts.login(url.location(), url.login()).map_err(Failure::Artifact)?;
            let pulled = Box::pin(artifact::fetch(url, &login, state.artifact.clone())).await?;
            state.artifact = Some(pulled.clone());
            return pulled.files.map_err(|why| Failure::Unusable { digest: pulled.digest, why });
        }
        let mut replaced = 0;
        loop {
            let failure = match self.update(url, state).await {
                Ok(snapshot) => return self.check_signature(url, snapshot).await,
                Err(failure) => failure,
            };
            if !self.may_try_again(url, Permissions::READ_CONTENTS, &failure, &mut replaced).await {
                return Err(state.session.explain(failure));
            }
        }
    }

    /// Every commit of the RepoConfig's own repository is checked, whichever ref names it.
    async fn check_signature(&self, url: &RepoUrl, snapshot: Snapshot) -> Result<Snapshot, Failure> {
        let is_own = self.main.as_ref().is_some_and(|main| main.canonical() == url.canonical());
        if !is_own {
            return Ok(snapshot);
        }
        let Some(files) = self.signer_files.clone() else { return Ok(snapshot) };
        off_thread(move || {
            snapshot.check_signature(&files.read()?, SignedPart::Commit).map_err(Failure::Unsigned)?;
            Ok(snapshot)
        })
        .await
    }

    async fn update(&self, url: &RepoUrl, state: &mut FetchState) -> Result<Snapshot, Failure> {
        let mirror = self.mirror(url);
        let known = state.fetched.clone();
        state.fetched = off_thread(move || mirror.current(known)).await;
        let old = state.fetched.clone();
        if matches!(url.reference(), GitRef::Commit(_))
            && let Some(old) = &old
        {
            return Ok(old.snapshot.clone());
        }
        let mut remote = self.connect(url, &mut state.session).await?;
        let want = transport::resolve(url.reference(), &remote.list(url.reference()).await?)?;
        let fetched = advance(&self.mirror(url), &mut remote, &want, old).await?;
        Ok(state.fetched.insert(fetched).snapshot.clone())
    }

    async fn connect<'a>(&self, url: &RepoUrl, session: &'a mut HttpSession) -> Result<Remote<'a>, Failure> {
        match url.scheme() {
            Scheme::Https | Scheme::Http => {
                Remote::http(url, self.http_login(url, Permissions::READ_CONTENTS).await?, session)
            }
            Scheme::Ssh if let Some(secret) = url.login() => {
                Ok(Remote::ssh(url, SshLogin::from_secret(secret)?, self.mirror(url)))
            }
            Scheme::Oci => Err(Failure::Protocol("it is an OCI registry")),
            Scheme::Ssh if self.trusts(url) => Ok(Remote::ssh(url, SshLogin::read(&self.auth)?, self.mirror(url))),
            Scheme::File if self.trusts(url) => Remote::local(url),
            Scheme::Ssh => Err(Failure::Unlisted("ssh://")),
            Scheme::File => Err(Failure::Unlisted("file://")),
        }
    }

    async fn http_login(&self, url: &RepoUrl, permissions: Permissions) -> Result<Option<Login>, Failure> {
        if let Some(secret) = url.login() {
            // As with the RepoConfig's own login, only the config can choose to do without TLS.
            if url.scheme() == Scheme::Http && !self.trusts(url) {
                return Err(Failure::SecretInClear(secret.to_string()));
            }
            return Login::from_secret(secret).map(Some);
        }
        if let Some(app) = self.app_for(url)? {
            let password = app.token(url, permissions).await.map_err(Failure::GitHub)?;
            return Ok(Some(Login::Basic { username: "x-access-token".into(), password }));
        }
        match &self.auth {
            Auth::Password { username, password_file } if self.trusts(url) => {
                Ok(Some(Login::Basic { username: username.clone(), password: auth::read_password(password_file)? }))
            }
            _ => Ok(None),
        }
    }

    /// An App's tokens are for its own GitHub: another host gets none, even if it is listed.
    fn app_for(&self, url: &RepoUrl) -> Result<Option<Arc<App>>, Failure> {
        let Auth::App { app_id, key_file, api_url } = &self.auth else { return Ok(None) };
        let elsewhere = self.main.as_ref().is_some_and(|main| main.authority() != url.authority());
        if elsewhere
            || url.login().is_some()
            || !self.trusts(url)
            || !matches!(url.scheme(), Scheme::Https | Scheme::Http)
        {
            return Ok(None);
        }
        let api_url = api_url.clone().unwrap_or_else(|| github::default_api_url(url));
        let mut apps = lock(&self.apps);
        if !apps.contains_key(&api_url) {
            let app = App::new(app_id, key_file.clone(), &api_url).map_err(Failure::GitHub)?;
            apps.insert(api_url.clone(), Arc::new(app));
        }
        Ok(apps.get(&api_url).cloned())
    }
}

/// Brings the mirror to `want`: by adding to the old clone while that is worth keeping, else by cloning afresh.
async fn advance(
    mirror: &Mirror,
    remote: &mut Remote<'_>,
    want: &Want,
    old: Option<Fetched>,
) -> Result<Fetched, Failure> {
    if let Some(old) = old {
        match (old.tip == want.id, old.packs.growth()) {
            (true, Growth::Small) => return Ok(old),
            (true, _) | (_, Growth::Excessive) => {}
            (false, _) => match download(mirror, remote, want, Some(old)).await {
                Err(Failure::Store(why)) => tracing::warn!("cannot add to the mirror ({why}); cloning it afresh"),
                // The commit's parent came with it, and may be what is too large.
                Err(Failure::TooLarge) => {}
                done => return done,
            },
        }
    }
    download(mirror, remote, want, None).await
}

async fn download(
    mirror: &Mirror,
    remote: &mut Remote<'_>,
    want: &Want,
    onto: Option<Fetched>,
) -> Result<Fetched, Failure> {
    let mirror = mirror.clone();
    let tip = want.id;
    let have = onto.as_ref().map(|old| old.commit);
    let packs = match onto {
        Some(old) => old.packs,
        None => {
            let mirror = mirror.clone();
            off_thread(move || mirror.start_clone()).await?
        }
    };
    if !packs.contains(tip) {
        remote.download(want, have, packs.clone()).await?;
    }
    off_thread(move || mirror.publish(packs, tip)).await
}
