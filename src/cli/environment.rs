//! Putting the process's variables into the form that its libraries read as a user means them.

use std::net::IpAddr;

/// # Safety
/// No other thread may be running.
pub(super) unsafe fn normalize() {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    for (name, value) in variables.collect::<Vec<_>>() {
        // SAFETY: as the caller promises.
        match normalized(&name, &value) {
            None => unsafe { std::env::remove_var(name) },
            Some(new) if new != value => unsafe { std::env::set_var(name, new) },
            Some(_) => {}
        }
    }
}

/// `None` to unset it. kube reads the proxy's variables more strictly than curl and kubectl do.
fn normalized(name: &str, value: &str) -> Option<String> {
    match name {
        // As a template leaves one that has no value.
        _ if name.starts_with("TOWLINE_") && value.is_empty() => None,
        "HTTPS_PROXY" | "https_proxy" if !value.is_empty() && !value.contains("://") => Some(format!("http://{value}")),
        "NO_PROXY" | "no_proxy" => {
            let items = value.split(',').map(str::trim).filter(|item| !item.is_empty());
            let is_name = |item: &&str| {
                !item.starts_with(['.', '*']) && !item.contains(['/', ':']) && item.parse::<IpAddr>().is_err()
            };
            let subdomains = items.clone().filter(is_name).map(|name| format!(".{name}"));
            Some(items.map(String::from).chain(subdomains).collect::<Vec<_>>().join(","))
                .filter(|list| !list.is_empty())
        }
        _ => Some(value.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_no_proxy_covers_its_subdomains_and_an_empty_item_is_passed_over() {
        let list = normalized("no_proxy", ",corp.example, .lan,10.0.0.1,10.0.0.0/8,");
        assert_eq!(list.unwrap(), "corp.example,.lan,10.0.0.1,10.0.0.0/8,.corp.example");
        assert_eq!(normalized("NO_PROXY", "*").unwrap(), "*");
        assert_eq!(normalized("HTTPS_PROXY", "proxy:3128").unwrap(), "http://proxy:3128");
        assert_eq!((normalized("TOWLINE_NAME", ""), normalized("OTHER", "")), (None, Some(String::new())));
    }
}
