//! The ways to reach a repository. Each lists refs, and downloads one commit without its history.

mod http;
mod key_hints;
mod known_hosts;
mod local;
mod refs;
mod ssh;
mod wire;

use std::sync::Arc;

use git2::Oid;

pub(super) use self::http::{Http, HttpSession, Login};
pub(super) use key_hints::init;
use refs::{Refs, candidates};
pub(super) use refs::{Want, resolve};
pub(super) use ssh::SshLogin;

use super::error::Failure;
use super::mirror::Mirror;
use super::packs::Packs;
use crate::model::{GitRef, RepoUrl};

pub(super) enum Remote<'a> {
    Http(http::Http<'a>),
    Ssh(ssh::Ssh),
    Local(local::Local),
}

impl<'a> Remote<'a> {
    pub fn http(url: &RepoUrl, login: Option<Login>, session: &'a mut HttpSession) -> Result<Self, Failure> {
        http::Http::new(url, login, session).map(Self::Http)
    }

    pub fn ssh(url: &RepoUrl, login: SshLogin, mirror: Mirror) -> Self {
        Self::Ssh(ssh::Ssh::new(url.clone(), login, mirror))
    }

    pub fn local(url: &RepoUrl) -> Result<Self, Failure> {
        local::Local::new(url).map(Self::Local)
    }

    /// The refs that `reference` could mean.
    pub async fn list(&mut self, reference: &GitRef) -> Result<Refs, Failure> {
        let names = candidates(reference);
        match self {
            Self::Http(remote) => remote.list(&names).await,
            Self::Ssh(remote) => remote.list(names).await,
            Self::Local(remote) => remote.list(names).await,
        }
    }

    /// Adds `want` to `packs`, which hold all of the commit `have`.
    pub async fn download(&mut self, want: &Want, have: Option<Oid>, packs: Arc<Packs>) -> Result<(), Failure> {
        match self {
            Self::Http(remote) => remote.download(want, have, packs).await,
            Self::Ssh(remote) => remote.download(want.clone(), have, packs).await,
            Self::Local(remote) => remote.download(want.id, packs).await,
        }
    }
}
