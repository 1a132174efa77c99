//! Where a published Helm chart is. Whatever passes these checks is safe to put into a URL or a path.

use std::{fmt, sync::Arc};

use url::Url;

use super::{SecretLogin, Secrets, Signers, VersionRange, is_exact, names::is_loopback};

/// One exact version of a chart in an HTTP or OCI repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Chart {
    pub repo: String,
    pub name: String,
    pub version: String,
    pub is_oci: bool,
    pub login: Option<SecretLogin>,
    /// One of them must have signed it.
    pub signers: Option<Signers>,
}

/// A chart whose version is chosen from those that its repository has.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ChartRange {
    pub repo: String,
    pub name: String,
    /// As it was written. It is a valid [`VersionRange`].
    pub range: String,
    pub is_oci: bool,
    /// It takes the place of the RepoConfig's login.
    pub login: Option<SecretLogin>,
    /// The parts of it that came from a Secret, and are not printed.
    pub secrets: Arc<Secrets>,
}

impl Chart {
    /// An error is as from [`ChartRange::new`].
    pub fn new(repo: &str, name: &str, version: &str) -> Result<Self, (&'static str, String)> {
        let ChartRange { repo, name, is_oci, .. } = ChartRange::new(repo, name, version)?;
        if !is_exact(version) {
            return Err(("version", format!("`{version}` is not an exact version such as 1.2.3")));
        }
        Ok(Self { repo, name, version: version.into(), is_oci, login: None, signers: None })
    }
}

impl ChartRange {
    /// An error comes with the field that it is about. It never quotes the URL, which may hold a password.
    pub fn new(repo: &str, name: &str, range: &str) -> Result<Self, (&'static str, String)> {
        let url = repository(repo).map_err(|why| ("repo", why.to_owned()))?;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !name.chars().all(is_plain) {
            return Err(("chart", format!("`{name}` is not a chart's name; a path before it belongs in the URL")));
        }
        VersionRange::parse(range).map_err(|why| ("version", why))?;
        Ok(Self {
            repo: url.as_str().trim_end_matches('/').into(),
            name: name.into(),
            range: range.into(),
            is_oci: url.scheme() == "oci",
            login: None,
            secrets: Arc::default(),
        })
    }

    /// It is no longer printed with any of these.
    pub fn hiding(self, secrets: &Secrets) -> Self {
        Self { secrets: secrets.held_by(&self.whole().into()).into(), ..self }
    }

    fn whole(&self) -> String {
        format!("{}/{} {}", self.repo, self.name, self.range)
    }
}

impl fmt::Display for ChartRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.secrets.scrub(&self.whole()))
    }
}

fn repository(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| url.has_host() && matches!(url.scheme(), "http" | "https" | "oci"));
    let url = url.ok_or("write the repository as a URL that starts with https:// or oci://")?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
        return Err("remove the login, query or fragment from the URL; a login belongs in registryConfigFile");
    }
    if url.scheme() == "http" && !is_loopback(url.authority()) {
        return Err("plain HTTP is only for loopback; use https://");
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn only_an_exact_version_at_a_safe_address_is_a_chart() {
        assert!(Chart::new("oci://[::1]:5000/a/", "web", "v1.2.3-rc.1+b").is_ok_and(|chart| chart.is_oci));
        for (repo, name, version, field) in [
            ("http://example.com", "web", "1.2.3", "repo"),
            ("https://me:word@example.com", "web", "1.2.3", "repo"),
            ("file:///charts", "web", "1.2.3", "repo"),
            ("@stable", "web", "1.2.3", "repo"),
            ("https://example.com", "--help", "1.2.3", "chart"),
            ("https://example.com", "a/../b", "1.2.3", "chart"),
            ("https://example.com", "web", "1.2", "version"),
            ("https://example.com", "web", "^1.2.3", "version"),
        ] {
            assert_eq!(Chart::new(repo, name, version).unwrap_err().0, field, "{repo} {name} {version}");
        }
    }

    #[test]
    fn a_range_is_printed_without_the_secret_in_its_url() {
        let mut secrets = Secrets::default();
        secrets.add(b"hunter2");
        let chart = ChartRange::new("https://example.com/hunter2/charts", "web", "1.x").unwrap().hiding(&secrets);
        assert_eq!(chart.to_string(), "https://example.com/***/charts/web 1.x");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_chart_that_is_accepted_is_safe_in_a_url_and_a_path(
            repo in mutated(&["https://example.com/charts/", "http://127.0.0.1:8080", "oci://[::1]:5000/a"]),
            name in mutated(&["web-1.a"]),
            version in mutated(&["v1.2.3-rc.1+b"]),
        ) {
            if let Ok(chart) = Chart::new(&repo, "web", "1.2.3") {
                let url = Url::parse(&chart.repo).unwrap();
                prop_assert!(url.username().is_empty() && (url.scheme() != "http" || is_loopback(url.authority())));
            }
            if Chart::new("https://example.com", &name, &version).is_ok() {
                prop_assert!(
                    name.chars().chain(version.chars()).all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c))
                );
            }
        }
    }
}
