//! Taking a repository's location apart into its scheme, host and path.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Scheme {
    Https,
    Http,
    Ssh,
    File,
    Oci,
}

/// URLs and globs are taken apart alike, so that they compare alike.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Parts {
    pub scheme: Scheme,
    /// All that comes before the path, as written.
    pub root: String,
    pub authority: String,
    pub path: String,
}

const FORMS: &str =
    "a repository URL starts with https://, http://, ssh://, oci:// or file:///, or is like git@host:path";

impl Parts {
    pub fn of(location: &str) -> Result<Self, String> {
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

    pub fn canonical(&self) -> String {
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
