//! Where a repository is, and which of its commits is meant.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    SecretLogin, Secrets, TagRange, VersionRange, oci_url,
    url_parts::{Parts, Scheme},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum GitRef {
    /// Whatever the remote's HEAD points to. In a registry, the tag `latest`.
    Head,
    /// A branch, a tag, or a full name under `refs/`.
    Named(String),
    /// In a registry, a digest.
    Commit(String),
    Semver(TagRange),
}

/// It prints no credential. Errors never quote the input, which might hold one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct RepoUrl {
    location: String,
    reference: GitRef,
    parts: Arc<Parts>,
    /// The media type of the artifact's layer that is meant.
    layer: Option<String>,
    /// It takes the place of the RepoConfig's credentials.
    login: Option<SecretLogin>,
    /// The parts of it that came from a Secret, and are not printed.
    secrets: Arc<Secrets>,
}

impl RepoUrl {
    /// The URL without its query: what git connects to.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// It is no longer printed with any of these.
    pub fn hiding(self, secrets: &Secrets) -> Self {
        Self { secrets: secrets.held_by(&self.whole().into()).into(), ..self }
    }

    /// For a message that may quote a part of it, such as its host.
    pub fn scrub(&self, message: &str) -> String {
        self.secrets.scrub(message)
    }

    fn whole(&self) -> String {
        let end = match &self.reference {
            GitRef::Head => String::new(),
            GitRef::Named(tag) if self.scheme() == Scheme::Oci => format!(":{tag}"),
            GitRef::Commit(digest) if self.scheme() == Scheme::Oci => format!("@{digest}"),
            GitRef::Semver(TagRange { range, filter: None }) => format!("?semver={range}"),
            GitRef::Semver(TagRange { range, filter: Some(filter) }) => format!("?semver={range} among {filter}"),
            GitRef::Named(name) => format!("?ref={}", name.replace('%', "%25").replace('&', "%26")),
            GitRef::Commit(id) => format!("?sha={id}"),
        };
        format!("{}{end}", self.location)
    }

    pub fn reference(&self) -> &GitRef {
        &self.reference
    }

    pub fn with_reference(&self, reference: GitRef) -> Self {
        Self { reference, ..self.clone() }
    }

    /// The same repository at the revision of one of its snapshots.
    pub fn at_revision(&self, revision: &str) -> Result<Self, String> {
        let reference = match self.scheme() {
            Scheme::Oci if oci_url::is_digest(revision) => GitRef::Commit(revision.into()),
            Scheme::Oci => return Err("its source was not an OCI artifact then".into()),
            _ => parse_query(&format!("sha={revision}"))?,
        };
        Ok(self.with_reference(reference))
    }

    pub fn layer(&self) -> Option<&str> {
        self.layer.as_deref()
    }

    pub fn with_layer(self, layer: Option<String>) -> Self {
        let layer = if self.parts.scheme == Scheme::Oci { layer } else { None };
        Self { layer, ..self }
    }

    pub fn login(&self) -> Option<&SecretLogin> {
        self.login.as_ref()
    }

    pub fn with_login(self, login: Option<SecretLogin>) -> Self {
        Self { login, ..self }
    }

    pub fn is_on_host_of(&self, other: &Self) -> bool {
        (self.scheme(), self.authority()) == (other.scheme(), other.authority())
    }

    /// All that comes before the path, as written.
    pub fn root(&self) -> &str {
        &self.parts.root
    }

    pub fn scheme(&self) -> Scheme {
        self.parts.scheme
    }

    /// The host in lower case, and the port unless it is the scheme's own.
    pub fn authority(&self) -> &str {
        &self.parts.authority
    }

    /// The path without `.git` or a slash at either end.
    pub fn path(&self) -> &str {
        &self.parts.path
    }

    /// The repository `org/repo` on this scheme and host. For `file://`, `org` is beside this one's parent folder.
    pub fn sibling(&self, org: &str, repo: &str) -> Result<Self, String> {
        let plain = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "._-~".contains(c));
        if !org.split('/').all(plain) || !plain(repo) {
            return Err("org and repo may hold only letters, digits and . _ - ~".into());
        }
        let root = match self.scheme() {
            Scheme::File => match self.path().rsplitn(3, '/').nth(2) {
                Some(folder) => format!("file:///{folder}/"),
                None => "file:///".into(),
            },
            _ => self.parts.root.clone(),
        };
        format!("{root}{org}/{}.git", repo.strip_suffix(".git").unwrap_or(repo)).parse()
    }

    /// One spelling for each repository, with no user, `.git`, query or trailing slash.
    pub fn canonical(&self) -> String {
        self.parts.canonical()
    }
}

impl FromStr for RepoUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (location, query) = text.split_once('?').map_or((text, None), |(location, query)| (location, Some(query)));
        let is_oci = location.starts_with("oci://");
        let (location, version) = if is_oci { oci_url::split(location)? } else { (location, GitRef::Head) };
        let parts = Parts::of(location)?;
        if parts.scheme != Scheme::File && !is_host_and_port(&parts.authority) {
            return Err("the repository URL has no valid host and port; it must hold no password either".into());
        }
        if is_oci && query.is_some_and(|query| version != GitRef::Head || !query.starts_with("semver=")) {
            return Err("an oci:// URL ends in one of :TAG, @DIGEST and ?semver=RANGE".into());
        }
        let reference = query.map_or(Ok(version), parse_query)?;
        Ok(Self {
            location: location.into(),
            reference,
            parts: parts.into(),
            layer: None,
            login: None,
            secrets: Arc::default(),
        })
    }
}

impl fmt::Display for RepoUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.scrub(&self.whole()))
    }
}

impl TryFrom<String> for RepoUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<RepoUrl> for String {
    fn from(url: RepoUrl) -> Self {
        url.whole()
    }
}

impl schemars::JsonSchema for RepoUrl {
    fn schema_name() -> Cow<'static, str> {
        "RepoUrl".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let description = "A git URL, with ?ref=BRANCH_OR_TAG, ?sha=COMMIT or ?semver=RANGE, or an oci:// URL.";
        schemars::json_schema!({"type": "string", "description": description})
    }
}

fn is_host_and_port(authority: &str) -> bool {
    let plain = authority.chars().all(|c| c.is_ascii_alphanumeric() || "._-:[]".contains(c));
    plain && !authority.starts_with('-') && url::Url::parse(&format!("http://{authority}")).is_ok()
}

fn parse_query(query: &str) -> Result<GitRef, String> {
    // A `+` in a tag is a plus, not a form's space.
    let query = query.replace('+', "%2B");
    let pairs: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).collect();
    match pairs.as_slice() {
        [(key, name)] if key == "ref" && name == "HEAD" => Ok(GitRef::Head),
        [(key, name)] if key == "ref" => {
            let bad = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
            if name.is_empty() || name.contains(bad) || name.contains("..") {
                return Err("?ref= takes the name of a branch or tag".into());
            }
            Ok(GitRef::Named(name.to_string()))
        }
        [(key, id)] if key == "sha" => {
            if id.len() != 40 || !id.chars().all(|c| c.is_ascii_hexdigit()) {
                return Err("?sha= takes a full commit id of 40 hex digits".into());
            }
            Ok(GitRef::Commit(id.to_ascii_lowercase()))
        }
        [(key, range)] if key == "semver" => {
            VersionRange::parse(range).map_err(|_| "?semver= takes a range such as ^1.2 or >=1.2 <3")?;
            Ok(GitRef::Semver(TagRange { range: range.to_string(), filter: None }))
        }
        _ => Err("a repository URL takes one query: ?ref=BRANCH_OR_TAG, ?sha=COMMIT or ?semver=RANGE".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::RepoList;

    fn url(text: &str) -> RepoUrl {
        text.parse().unwrap()
    }

    #[test]
    fn spellings_of_one_repository_share_a_canonical_form() {
        for (text, canonical) in [
            ("https://GitHub.com:443/acme/web.git/?ref=main", "https://github.com/acme/web"),
            ("http://[::1]:8080/acme/web", "http://[::1]:8080/acme/web"),
            ("git@github.com:acme/web.git", "ssh://github.com/acme/web"),
            ("ssh://git@github.com:22/acme/web", "ssh://github.com/acme/web"),
            ("file:///srv/acme/web/.git", "file:///srv/acme/web"),
        ] {
            assert_eq!(url(text).canonical(), canonical);
            assert_eq!(url(text).to_string(), text);
            assert!(RepoList::new(&[url(text).location().into()]).unwrap().contains(&url(text)), "{text}");
        }
    }

    #[test]
    fn a_ref_is_decoded_and_keeps_its_plus() {
        let tagged = url("https://h/a/b?ref=release%2Fv1+2%26x");
        assert_eq!(tagged.reference(), &GitRef::Named("release/v1+2&x".into()));
        assert_eq!(url(&tagged.to_string()), tagged);
    }

    #[test]
    fn bad_urls_are_refused_without_being_quoted() {
        for text in [
            "https://me:hunter2@h/a/b",
            "https://hunter2@h/a/b",
            "https://me:hunter2/x@h/a/b",
            "https://me:hunter2?x@h/a/b",
            "ssh://me:hunter2@h/a/b",
            "me:hunter2@h:a/b",
            "https://h/a/b?token=hunter2",
            "https://h/a/b?ref=a&sha=b",
            "https://h/a/b?sha=abc123",
            "https://h/a/b?ref=",
            "https://h/a/../b",
            "https://h/a/%2E%2e/b",
            "https://h/a/.\t./b",
            "https://h/a/b\\..\\..\\c",
            "https://h#.good/a/b",
            "https://h",
            "https:/h/a",
            "git://h/a/b",
            "oci://me:hunter2@h/a",
            "oci://me:x/hunter2@h/a",
            "oci://h/a:v1?semver=1.x",
            "oci://h/a?ref=v1",
            "oci://h:5000",
            "file://relative/path",
            "/srv/git/a",
        ] {
            let error = text.parse::<RepoUrl>().expect_err(text);
            assert!(!error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_sibling_is_on_the_same_scheme_and_host() {
        for (from, sibling) in [
            ("https://h:8443/a/b.git?ref=x", "https://h:8443/org/repo.git"),
            ("git@h:a/b.git", "git@h:org/repo.git"),
            ("file:///srv/a/b.git", "file:///srv/org/repo.git"),
        ] {
            assert_eq!(url(from).sibling("org", "repo").unwrap().to_string(), sibling);
            assert!(url(from).sibling("..", "repo").is_err());
            assert!(url(from).sibling("org", "repo?ref=x").is_err());
        }
    }
}
