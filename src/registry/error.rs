//! Why a registry gave no digest.

/// No variant holds a credential, or words of the server's that might repeat one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0:?} is not an image reference; write it as registry/repository:tag")]
    Reference(String),
    #[error("registryConfigFile {path} {why}")]
    ConfigFile { path: String, why: String },
    #[error("{0} refused anonymous access; check the image's name, or add a login to registryConfigFile")]
    NoLogin(String),
    #[error("{0} refused the login in registryConfigFile; check it and the image's name")]
    BadLogin(String),
    /// The client does not say which status the token service gave, so it may be no refusal.
    #[error("{0}; if those are right, its token service is down or busy")]
    NoToken(Box<Error>),
    /// Quay answers so for a repository that a first push would create.
    #[error("{0} shows no such repository to the login in registryConfigFile; check the image's name")]
    Hidden(String),
    #[error("cannot reach {registry}: {why}")]
    Unreachable { registry: String, why: String },
    #[error("{registry} {what}")]
    Answer { registry: String, what: String },
}
