//! Whether a commit is signed by one of those who may.

use std::path::PathBuf;

use super::{Error, Snapshot, auth, error::Failure};
use crate::{
    model::{SignedPart, Signers, names::short_revision},
    signature,
};

/// Each use reads the files again, so that a key counts, or stops counting, at once.
#[derive(Clone, Debug)]
pub(crate) struct SignerFiles {
    pub ssh: Option<PathBuf>,
    pub gpg: Option<PathBuf>,
}

impl SignerFiles {
    pub(super) fn read(&self) -> Result<Signers, Failure> {
        let mut signers = Signers::default();
        for (field, path) in [("allowedSignersFile", &self.ssh), ("gpgKeysFile", &self.gpg)] {
            if let Some(path) = path {
                signers.add(&auth::read(field, path)?).map_err(|why| auth::unusable(field, path, &why))?;
            }
        }
        Ok(signers)
    }

    pub fn check(&self) -> Result<(), Error> {
        self.read().map(drop).map_err(|failure| Error::Setup(failure.to_string()))
    }
}

impl Snapshot {
    pub fn check_signature(&self, signers: &Signers, part: SignedPart) -> Result<(), String> {
        let commit = format!("the commit {}", short_revision(self.revision()));
        let unreadable = |error| format!("{commit} cannot be read: {error}");
        let (checks_tag, checks_commit) = match part {
            SignedPart::Commit => (false, true),
            SignedPart::Tag => (true, false),
            SignedPart::TagAndCommit => (true, true),
            SignedPart::TagElseCommit => (self.tag.is_some(), self.tag.is_none()),
        };
        if checks_tag {
            let tag = self.tag.ok_or_else(|| format!("{commit} was not reached by a signed tag"))?;
            let tag = self.load(tag).map_err(unreadable)?;
            signature::check_tag(&tag, signers).map_err(|why| format!("the tag of {commit} {why}"))?;
        }
        if checks_commit {
            let id = self.revision().parse().map_err(|_| format!("{} is no commit", self.revision()))?;
            let bytes = self.load(id).map_err(unreadable)?;
            signature::check_commit(&bytes, signers).map_err(|why| format!("{commit} {why}"))?;
        }
        Ok(())
    }
}
