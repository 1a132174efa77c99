//! All the repositories that one RepoConfig reads, and which of them get its credentials.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::error::Failure;
use super::mirror::{self, Fetched, Mirror};
use super::packs::Growth;
use super::transport::{self, Http, HttpSession, Login, Remote, SshLogin, Want};
use super::{Auth, Charts, Error, NewCommit, Snapshot, artifact, auth, kept};
use crate::github::{self, App, Credential, Permissions};
use crate::model::{GitRef, RepoList, RepoUrl, Scheme};
use crate::{model::lock, sys::task::off_thread};

const FETCH_DEADLINE: Duration = Duration::from_secs(10 * 60);

pub(crate) struct Repositories {
    pub charts: Charts,
    mirrors: PathBuf,
    main: Option<RepoUrl>,
    auth: Auth,
    read_repos: RepoList,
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
            apps: Mutex::default(),
            states: Mutex::default(),
        }
    }

    /// Chart repositories get the logins in this Docker config.json.
    pub fn with_chart_logins(self, config_file: Option<PathBuf>) -> Self {
        Self { charts: Charts::new(config_file), ..self }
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
        off_thread(move || mirror.current(known)).await.map(|fetched| fetched.snapshot)
    }

    /// What `url` once named: from its mirror if that still has it, and else by its id from the server.
    pub async fn fetch_revision(&self, url: &RepoUrl, revision: &str) -> Result<Snapshot, String> {
        if let Some(commit) = kept::parse(revision) {
            let mirror = self.mirror(url);
            let state = lock(&self.states).get(url).cloned();
            let known = state.and_then(|state| state.try_lock().ok()?.fetched.clone());
            if let Some(snapshot) = off_thread(move || mirror.find(commit, known)).await {
                return Ok(snapshot);
            }
        }
        self.fetch(&url.at_revision(revision)?).await.map_err(|error| url.scrub(&error.to_string()))
    }

    /// Keeps the commits among these revisions in the mirrors that have them, in place of those kept so far.
    pub async fn keep(&self, revisions: &BTreeSet<String>) {
        let (mirrors, commits) = (self.mirrors.clone(), revisions.iter().filter_map(|it| kept::parse(it)).collect());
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
            match self.push_once(url, old, &draft).await {
                Err(Failure::ReadOnly(401)) => self.push_once(url, old, &draft).await,
                pushed => pushed,
            }
        };
        let pushed = tokio::time::timeout(FETCH_DEADLINE, push).await.unwrap_or(Err(Failure::TimedOut(FETCH_DEADLINE)));
        pushed.map_err(|failure| Error::Push { url: url.to_string(), failure })
    }

    async fn push_once(&self, url: &RepoUrl, old: Option<&str>, draft: &NewCommit) -> Result<(), Failure> {
        let GitRef::Named(name) = url.reference() else { return Err(Failure::NoWriter) };
        if !self.read_repos.contains(url) {
            return Err(Failure::NoWriter);
        }
        let login = self.http_login(url, Permissions::WRITE_CONTENTS).await?.ok_or(Failure::NoWriter)?;
        let pushed = Http::new(url, Some(login), &mut HttpSession::default())?.push(name, old, draft).await;
        let Err(Failure::Refused(status)) = pushed else { return pushed };
        if let Some(app) = self.app_for(url)? {
            app.discard_token(url, Permissions::WRITE_CONTENTS).await;
        }
        Err(Failure::ReadOnly(status))
    }

    /// The credential for the pull requests of a listed repository.
    pub fn api_credential(&self, url: &RepoUrl) -> Result<Credential, Error> {
        let credential = || match (self.app_for(url)?, &self.auth) {
            _ if !self.read_repos.contains(url) => Err(Failure::NoWriter),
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
        let updated = self.update(url, state).await;
        // A token can be revoked, or lose the repository, before it expires. A new one works, or GitHub says why not.
        if let (Err(Failure::Refused(_) | Failure::NoRepository), Some(app)) = (&updated, self.app_for(url)?) {
            app.discard_token(url, Permissions::READ_CONTENTS).await;
            if matches!(updated, Err(Failure::Refused(401))) {
                return self.update(url, state).await;
            }
        }
        updated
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
