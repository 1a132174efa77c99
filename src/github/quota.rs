//! What GitHub last said of its rate limits.

use std::{collections::BTreeMap, sync::Mutex};

use http::HeaderMap;
use jiff::{SignedDuration, Timestamp};

use crate::{
    model::{RepoUrl, lock},
    sys::net,
};

/// GitHub's own window. Whatever a server says, no figure is kept longer.
const LONGEST_WINDOW: SignedDuration = SignedDuration::from_hours(1);

static QUOTAS: Mutex<Quotas> = Mutex::new(Quotas(BTreeMap::new()));

/// An App has one quota for each owner that installed it, and for each of the two APIs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Account {
    pub host: String,
    pub owner: String,
    pub resource: &'static str,
}

/// How many requests are left, and until when.
#[derive(Default)]
struct Quotas(BTreeMap<Account, (u32, Timestamp)>);

/// `headers` are those of an answer about `repo`.
pub(super) fn note(repo: &RepoUrl, headers: &HeaderMap) {
    lock(&QUOTAS).note(repo, headers, Timestamp::now());
}

pub(crate) fn remaining() -> Vec<(Account, u32)> {
    lock(&QUOTAS).remaining(Timestamp::now())
}

impl Quotas {
    fn note(&mut self, repo: &RepoUrl, headers: &HeaderMap, now: Timestamp) -> Option<()> {
        let header = |name: &str| headers.get(name)?.to_str().ok();
        let left: u32 = header("x-ratelimit-remaining")?.parse().ok()?;
        let reset = Timestamp::from_second(header("x-ratelimit-reset")?.parse().ok()?).ok()?;
        let until = now.checked_add(reset.duration_since(net::server_time(headers)).min(LONGEST_WINDOW)).ok()?;
        let account = Account {
            host: repo.authority().into(),
            owner: repo.path().split('/').next()?.to_lowercase(),
            resource: if header("x-ratelimit-resource") == Some("graphql") { "graphql" } else { "core" },
        };
        self.0.retain(|_, (_, until)| now < *until);
        // Two credentials may work for one owner, and the one that is running out must show.
        self.0.entry(account).and_modify(|old| *old = (left, until).min(*old)).or_insert((left, until));
        Some(())
    }

    fn remaining(&self, now: Timestamp) -> Vec<(Account, u32)> {
        let current = self.0.iter().filter(|(_, (_, until))| now < *until);
        current.map(|(account, (left, _))| (account.clone(), *left)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_figure_stands_until_its_window_ends_by_the_servers_clock() {
        let at = |second: i64| Timestamp::from_second(1_000_000 + second).unwrap();
        let note = |quotas: &mut Quotas, left: &str, now| {
            let date = "Thu, 01 Jan 1970 00:01:40 GMT";
            let headers = [("date", date), ("x-ratelimit-reset", "160"), ("x-ratelimit-remaining", left)];
            let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            quotas.note(&"https://github.com/Acme/fleet".parse().unwrap(), &headers.collect(), at(now));
        };
        let mut quotas = Quotas::default();
        for left in ["9", "7", "4000", "many", "-1"] {
            note(&mut quotas, left, 0);
        }
        let acme = Account { host: "github.com".into(), owner: "acme".into(), resource: "core" };
        assert_eq!(quotas.remaining(at(59)), [(acme.clone(), 7)]);
        assert_eq!(quotas.remaining(at(60)), []);
        note(&mut quotas, "4999", 60);
        assert_eq!(quotas.remaining(at(60)), [(acme, 4999)]);
    }
}
