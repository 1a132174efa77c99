//! Where a repository is, and which of its commits is meant.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};

use super::{SecretLogin, Secrets, TagRange, VersionRange, oci_url};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Scheme {
    Https,
    Http,
    Ssh,
    File,
    Oci,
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
        Self { layer: layer.filter(|_| self.parts.scheme == Scheme::Oci), ..self }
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

/// Globs over repositories, as in `readRepos`. `*` stays within a path segment.
#[derive(Clone, Debug, Default)]
pub(crate) struct RepoList(GlobSet);

impl RepoList {
    pub fn new(patterns: &[String]) -> Result<Self, String> {
        let mut globs = GlobSetBuilder::new();
        for pattern in patterns {
            if pattern.contains('?') {
                return Err("a repository glob takes no query: it covers every branch and tag".into());
            }
            let mut parts = Parts::of(pattern)?;
            if parts.authority.starts_with('[') {
                parts.authority = globset::escape(&parts.authority);
            }
            let glob = GlobBuilder::new(&parts.canonical()).literal_separator(true).build();
            globs.add(glob.map_err(|error| error.to_string())?);
        }
        globs.build().map(Self).map_err(|error| error.to_string())
    }

    pub fn contains(&self, url: &RepoUrl) -> bool {
        self.0.is_match(url.canonical())
    }
}

/// URLs and globs are taken apart alike, so that they compare alike.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Parts {
    scheme: Scheme,
    /// All that comes before the path, as written.
    root: String,
    authority: String,
    path: String,
}

const FORMS: &str =
    "a repository URL starts with https://, http://, ssh://, oci:// or file:///, or is like git@host:path";

impl Parts {
    fn of(location: &str) -> Result<Self, String> {
        let (scheme, login, path) = split(location).ok_or(FORMS)?;
        let (user, authority) = login.rsplit_once('@').map_or((None, login), |(user, host)| (Some(user), host));
        let plain = |user: &str| user.chars().all(|c| c.is_ascii_alphanumeric() || "._-+@".contains(c));
        // A token often stands where the user would, and `user:password@host:path` leaves its password in the path.
        if user.is_some_and(|user| scheme != Scheme::Ssh || !plain(user))
            || (scheme != Scheme::File && path.contains('@'))
        {
            return Err("a repository URL must hold no credentials; set auth.username and auth.passwordFile".into());
        }
        if scheme == Scheme::File && !authority.is_empty() {
            return Err("a file:// URL takes an absolute path, as in file:///srv/git/fleet.git".into());
        }
        let root = location[..location.len() - path.len()].into();
        let path = path.trim_matches('/');
        check_path(path)?;
        let path = path.strip_suffix(".git").unwrap_or(path).trim_end_matches('/').into();
        let default_port = match scheme {
            Scheme::Https | Scheme::Oci => ":443",
            Scheme::Http => ":80",
            Scheme::Ssh | Scheme::File => ":22",
        };
        let authority = authority.strip_suffix(default_port).unwrap_or(authority).to_ascii_lowercase();
        Ok(Self { scheme, root, authority, path })
    }

    fn canonical(&self) -> String {
        let scheme = match self.scheme {
            Scheme::Https => "https",
            Scheme::Http => "http",
            Scheme::Ssh => "ssh",
            Scheme::File => "file",
            Scheme::Oci => "oci",
        };
        format!("{scheme}://{}/{}", self.authority, self.path)
    }
}

/// The scheme, `user@host:port`, and the path.
fn split(location: &str) -> Option<(Scheme, &str, &str)> {
    let Some((scheme, rest)) = location.split_once("://") else {
        let (login, path) = location.split_once(':')?;
        let mistyped = ["https", "http", "ssh", "file", "oci"].contains(&login);
        return (!mistyped && !login.contains('/')).then_some((Scheme::Ssh, login, path));
    };
    let scheme = match scheme {
        "https" => Scheme::Https,
        "http" => Scheme::Http,
        "ssh" => Scheme::Ssh,
        "file" => Scheme::File,
        "oci" => Scheme::Oci,
        _ => return None,
    };
    let (login, path) = rest.split_once('/').unwrap_or((rest, ""));
    Some((scheme, login, path))
}

/// Refuses whatever a server might resolve to another path than the one that a glob saw.
fn check_path(path: &str) -> Result<(), String> {
    if path.is_empty() {
        return Err("the repository URL has no path; write it as in https://github.com/acme/fleet.git".into());
    }
    let lower = path.to_ascii_lowercase();
    let disguised = ["%2e", "%2f", "%5c", "%25", "%00", "\\", "#"].iter().any(|text| lower.contains(text));
    let relative = path.split('/').any(|name| name.is_empty() || name == "." || name.starts_with(".."));
    if disguised || relative || path.contains(char::is_control) {
        return Err("write the repository's path plainly, without `.`, `..`, `//`, `\\`, `#` or escapes of them".into());
    }
    Ok(())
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
    fn a_star_stays_within_a_segment() {
        let list = RepoList::new(&["https://GitHub.com/acme/*".into()]).unwrap();
        assert!(list.contains(&url("https://github.com/acme/web.git?ref=x")));
        for other in ["https://github.com/acme/a/b", "http://github.com/acme/a", "https://github.com.test/acme/a"] {
            assert!(!list.contains(&url(other)), "{other}");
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
