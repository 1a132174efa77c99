//! SSH, through libgit2. One thread holds the connection from the list of refs to the end of the download.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::{fs, io};

use git2::{CertificateCheckStatus, Cred, CredentialType, ErrorClass, Oid, RemoteCallbacks, Repository};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::oneshot;

use super::key_hints::Hint;
use super::known_hosts::KnownHost;
use super::{Failure, Packs, Refs, Want};
use crate::model::{RepoUrl, SecretLogin};
use crate::source::mirror::Mirror;
use crate::source::packs::MAX_FETCH_SIZE;
use crate::source::{Auth, auth};
use crate::sys::task;

pub(in crate::source) struct SshLogin {
    username: Option<String>,
    /// Without one, the SSH agent is asked.
    key: Option<SecretString>,
    known_hosts: String,
    known_hosts_name: String,
}

impl SshLogin {
    /// It never falls back on the agent or on the files of towline's own user.
    pub fn from_secret(secret: &SecretLogin) -> Result<Self, Failure> {
        let key = secret.get("identity").filter(|key| key.contains("PRIVATE KEY-----") && !key.contains('\0'));
        let lacks = || Failure::SecretLacks(secret.to_string(), "`identity`, with a private key, and `known_hosts`");
        let (key, known_hosts) = key.zip(secret.get("known_hosts")).ok_or_else(lacks)?;
        Ok(Self {
            username: None,
            key: Some(format!("{}\n", key.trim()).into()),
            known_hosts: known_hosts.into(),
            known_hosts_name: format!("`known_hosts` of {secret}"),
        })
    }

    pub fn read(auth: &Auth) -> Result<Self, Failure> {
        let (username, key, file) = match auth {
            Auth::Ssh { username, key_file, known_hosts_file } => {
                (username.clone(), Some(auth::read_ssh_key(key_file)?), known_hosts_file.as_deref())
            }
            Auth::Anonymous => (None, None, None),
            Auth::Password { .. } | Auth::App { .. } => {
                return Err(Failure::Ssh("SSH needs auth.sshKeyFile; a token or an App needs an https:// URL".into()));
            }
        };
        let (known_hosts, known_hosts_name) = match file {
            Some(file) => (auth::read_known_hosts(file)?, file.display().to_string()),
            None => (default_known_hosts(), "~/.ssh/known_hosts, or a file named by auth.knownHostsFile".into()),
        };
        Ok(Self { username, key, known_hosts, known_hosts_name })
    }
}

fn default_known_hosts() -> String {
    let files = std::env::home_dir().map(|home| home.join(".ssh/known_hosts")).into_iter();
    let files = files.chain(["/etc/ssh/ssh_known_hosts".into()]);
    files.filter_map(|file| crate::sys::credential_file::read(&file).ok()).collect::<Vec<_>>().join("\n")
}

type Reply<T> = oneshot::Sender<Result<T, Failure>>;

struct Download {
    want: Want,
    have: Option<Oid>,
    packs: Arc<Packs>,
    reply: Reply<()>,
}

pub(in crate::source) struct Ssh {
    url: RepoUrl,
    login: Arc<SshLogin>,
    mirror: Mirror,
    /// Reaches the thread whose connection has listed refs and not yet downloaded.
    connected: Option<mpsc::Sender<Download>>,
}

impl Ssh {
    pub fn new(url: RepoUrl, login: SshLogin, mirror: Mirror) -> Self {
        Self { url, login: Arc::new(login), mirror, connected: None }
    }

    pub(super) async fn list(&mut self, names: Vec<String>) -> Result<Refs, Failure> {
        let url = self.url.clone();
        let login = self.login.clone();
        let mirror = self.mirror.clone();
        let (reply, listed) = oneshot::channel();
        let (sender, downloads) = mpsc::channel();
        task::spawn_thread(move || {
            let mut reply = Some(reply);
            let served = Connection::new(&url, &login).serve(&mirror, &names, &mut reply, &downloads);
            if let Err(failure) = served
                && let Some(reply) = reply
            {
                let _ = reply.send(Err(failure));
            }
        });
        self.connected = Some(sender);
        listed.await.map_err(|_| lost())?
    }

    pub(super) async fn download(&mut self, want: Want, have: Option<Oid>, packs: Arc<Packs>) -> Result<(), Failure> {
        if self.connected.is_none() {
            self.list(Vec::new()).await?;
        }
        let (reply, done) = oneshot::channel();
        self.connected.take().ok_or_else(lost)?.send(Download { want, have, packs, reply }).map_err(|_| lost())?;
        done.await.map_err(|_| lost())?
    }
}

/// libgit2 reads what it has from a repository's refs and `shallow` file. Each connection gets its own, so that
/// processes which share a mirror never write the same file.
fn scratch_repository(folder: &Path) -> io::Result<Repository> {
    fs::create_dir(folder.join("refs"))?;
    fs::write(folder.join("HEAD"), "ref: refs/heads/none\n")?;
    Repository::open_bare(folder).map_err(io::Error::other)
}

/// Makes a scratch repository store into the job's packs, and claim the commit that they hold.
fn link_to_packs(repository: &Repository, job: &Download) -> io::Result<()> {
    let objects = repository.path().join("objects");
    fs::remove_dir_all(&objects)?;
    std::os::unix::fs::symlink(job.packs.folder().join("objects"), objects)?;
    let Some(have) = job.have else { return Ok(()) };
    for file in ["refs/have", "shallow"] {
        fs::write(repository.path().join(file), format!("{have}\n"))?;
    }
    Ok(())
}

/// libgit2 gives no code for a server that serves only refs, so its text is read.
fn refuses_commit_ids(error: &git2::Error) -> bool {
    error.message().contains("cannot fetch a specific object")
}

/// libgit2 passes on libssh2's failures under one class, so their text is read.
fn is_authentication_failure(error: &git2::Error) -> bool {
    error.message().contains("authenticat")
}

fn lost() -> Failure {
    Failure::Ssh("the SSH connection ended without an answer".into())
}

struct Connection<'a> {
    url: &'a RepoUrl,
    login: &'a SshLogin,
    host: KnownHost,
    key_offered: Cell<bool>,
    /// Why a callback stopped libgit2, which replaces the reason with its own.
    stopped: RefCell<Option<Failure>>,
}

impl<'a> Connection<'a> {
    fn new(url: &'a RepoUrl, login: &'a SshLogin) -> Self {
        let host = KnownHost::find(&login.known_hosts, url.authority());
        Self { url, login, host, key_offered: Cell::new(false), stopped: RefCell::new(None) }
    }

    fn serve(
        &self,
        mirror: &Mirror,
        names: &[String],
        reply: &mut Option<Reply<Refs>>,
        downloads: &mpsc::Receiver<Download>,
    ) -> Result<(), Failure> {
        // The mirror removes the scratch clone later, even if this process is killed.
        let scratch = mirror.start_clone()?;
        let repository = scratch_repository(scratch.folder()).map_err(Failure::store)?;
        let mut remote = repository.remote_anonymous(self.url.location()).map_err(|error| self.explain(&error))?;
        let hint = Hint::new(self.host.lines());
        let connection = remote.connect_auth(git2::Direction::Fetch, Some(self.callbacks()), None);
        drop(hint);
        let mut connection = connection.map_err(|error| self.explain(&error))?;
        let heads = connection.list().map_err(|error| self.explain(&error))?;
        // git2 panics on a name that is not UTF-8, and one odd branch must not stop the others.
        let named = |head: &git2::RemoteHead<'_>| {
            let name = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| head.name().to_owned())).ok()?;
            super::refs::is_listed(names, &name).then(|| (name, head.oid()))
        };
        let refs = heads.iter().filter_map(named).collect();
        if let Some(reply) = reply.take() {
            let _ = reply.send(Ok(refs));
        }
        if let Ok(download) = downloads.recv() {
            let done = self.download(&repository, connection.remote(), &download);
            let _ = download.reply.send(done);
        }
        Ok(())
    }

    fn download(&self, repository: &Repository, remote: &mut git2::Remote<'_>, job: &Download) -> Result<(), Failure> {
        link_to_packs(repository, job).map_err(Failure::store)?;
        let mut fetch = |refspecs: &[&str], depth| {
            let mut callbacks = self.callbacks();
            callbacks.sideband_progress(|_| !job.reply.is_closed()).transfer_progress(|progress| {
                if progress.received_bytes() as u64 > MAX_FETCH_SIZE {
                    self.stop(Failure::TooLarge);
                    return false;
                }
                !job.reply.is_closed()
            });
            let mut options = git2::FetchOptions::new();
            options.remote_callbacks(callbacks).depth(depth).download_tags(git2::AutotagOption::None);
            remote.download(refspecs, Some(&mut options))
        };
        let id = job.want.id.to_string();
        let fetched = match fetch(&[job.want.name.as_deref().unwrap_or(&id)], 1) {
            // Such a server gives a commit only as part of some ref's history.
            Err(error) if refuses_commit_ids(&error) => {
                fetch(&["refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*"], 0)
            }
            fetched => fetched,
        };
        fetched.map_err(|error| self.explain(&error))
    }

    fn callbacks(&self) -> RemoteCallbacks<'_> {
        let mut callbacks = RemoteCallbacks::new();
        callbacks.certificate_check(|certificate, _| {
            let key = certificate.as_hostkey().and_then(|key| key.hostkey());
            let key = key.ok_or_else(|| self.stop(Failure::Ssh("the server showed no host key".into())))?;
            self.host.check(key, &self.login.known_hosts_name).map_err(|why| self.stop(Failure::Ssh(why)))?;
            Ok(CertificateCheckStatus::CertificateOk)
        });
        callbacks.credentials(|_, in_url, asked| {
            let username = in_url.or(self.login.username.as_deref()).unwrap_or("git");
            if asked.contains(CredentialType::USERNAME) {
                return Cred::username(username);
            }
            // libgit2 would ask for ever.
            if self.key_offered.replace(true) {
                return Err(self.stop(self.key_refused()));
            }
            match &self.login.key {
                Some(key) => Cred::ssh_key_from_memory(username, None, key.expose_secret(), None),
                None => Cred::ssh_key_from_agent(username),
            }
        });
        callbacks
    }

    fn key_refused(&self) -> Failure {
        Failure::Ssh(match self.login.key {
            Some(_) => {
                "the server refused the SSH key; check that it has no passphrase and is a deploy key there".into()
            }
            None => "no key in an SSH agent was accepted; set auth.sshKeyFile".into(),
        })
    }

    fn stop(&self, failure: Failure) -> git2::Error {
        self.stopped.replace(Some(failure));
        git2::Error::from_str("stopped")
    }

    fn explain(&self, error: &git2::Error) -> Failure {
        self.stopped.take().unwrap_or_else(|| match error.class() {
            ErrorClass::Odb | ErrorClass::Indexer | ErrorClass::Zlib => Failure::store(error.message()),
            ErrorClass::Ssh if self.key_offered.get() && is_authentication_failure(error) => self.key_refused(),
            _ => Failure::Ssh(format!("{}; check the URL and the server", error.message().trim().replace('\n', " "))),
        })
    }
}
