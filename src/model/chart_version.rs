//! Versions and ranges as Helm reads them. `semver` orders the versions, but its ranges are Cargo's, which differ.

use semver::{BuildMetadata, Prerelease, Version};

/// How many versions an error names.
const EXAMPLES: usize = 5;

/// Longer ones come first, since `>` starts `>=`.
const OPERATORS: [(&str, Operator); 11] = [
    (">=", Operator::AtLeast),
    ("=>", Operator::AtLeast),
    ("<=", Operator::AtMost),
    ("=<", Operator::AtMost),
    ("!=", Operator::Not),
    ("~>", Operator::Tilde),
    (">", Operator::Above),
    ("<", Operator::Below),
    ("=", Operator::Equal),
    ("~", Operator::Tilde),
    ("^", Operator::Caret),
];

/// A range, or one version, which then matches only itself.
#[derive(Clone, Debug)]
pub(crate) struct VersionRange {
    text: String,
    /// A version must pass all the comparisons of any one of these.
    alternatives: Vec<Vec<Comparison>>,
}

#[derive(Clone, Debug)]
struct Comparison {
    operator: Operator,
    bound: Pattern,
}

#[derive(Clone, Copy, Debug)]
enum Operator {
    Equal,
    Not,
    Above,
    AtLeast,
    Below,
    AtMost,
    Tilde,
    Caret,
}

/// A version whose last numbers may be left out, or be wildcards. Those are 0 in `version`.
#[derive(Clone, Debug)]
struct Pattern {
    version: Version,
    /// How many of the three numbers are given.
    given: usize,
    has_wildcard: bool,
}

/// Whether it names one version, with all three numbers. A `v` and leading zeros are allowed, as in `v2030.04.1`.
pub(crate) fn is_exact(version: &str) -> bool {
    Pattern::parse(version).is_some_and(|pattern| pattern.given == 3)
}

/// A chart's own version, which may be as short as `1.2`.
fn parse_version(text: &str) -> Option<Version> {
    Pattern::parse(text).filter(|pattern| !pattern.has_wildcard).map(|pattern| pattern.version)
}

impl Pattern {
    fn parse(text: &str) -> Option<Self> {
        let mut version = Version::new(0, 0, 0);
        let mut rest = text.strip_prefix('v').unwrap_or(text);
        if let Some((before, build)) = rest.split_once('+') {
            version.build = BuildMetadata::new(build).ok().filter(|build| !build.is_empty())?;
            rest = before;
        }
        if let Some((before, pre)) = rest.split_once('-') {
            version.pre = Prerelease::new(pre).ok().filter(|pre| !pre.is_empty())?;
            rest = before;
        }
        let mut numbers = [0; 3];
        let mut given = 0;
        let mut has_wildcard = false;
        for (place, part) in rest.split('.').enumerate() {
            let number = numbers.get_mut(place)?;
            if matches!(part, "x" | "X" | "*") {
                has_wildcard = true;
                continue;
            }
            let value = part.parse().ok()?;
            if !has_wildcard {
                *number = value;
                given += 1;
            }
        }
        [version.major, version.minor, version.patch] = numbers;
        Some(Self { version, given, has_wildcard })
    }
}

impl VersionRange {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.split("||").map(parse_comparisons).collect() {
            Some(alternatives) => Ok(Self { text: text.into(), alternatives }),
            None => Err(format!("`{text}` is neither a version such as 1.2.3 nor a range such as ^1.2 or >=1.2 <3")),
        }
    }

    /// What is no version matches nothing.
    pub fn matches(&self, version: &str) -> bool {
        parse_version(version).is_some_and(|version| self.allows(&version))
    }

    fn allows(&self, version: &Version) -> bool {
        self.alternatives.iter().any(|all| {
            let names_prerelease = all.iter().any(|comparison| !comparison.bound.version.pre.is_empty());
            (version.pre.is_empty() || names_prerelease) && all.iter().all(|comparison| comparison.allows(version))
        })
    }

    /// The version that is spelt just like the range, else the highest that matches. The error names some of the
    /// others, and follows the chart's name in a sentence.
    pub fn choose<'a>(&self, published: impl IntoIterator<Item = &'a str>) -> Result<&'a str, String> {
        let mut versions: Vec<_> = published.into_iter().filter_map(|it| Some((parse_version(it)?, it))).collect();
        versions.sort_by(|a, b| b.cmp(a));
        versions.dedup();
        let same = versions.iter().find(|(_, text)| *text == self.text && is_exact(text));
        if let Some((_, text)) = same.or_else(|| versions.iter().find(|(version, _)| self.allows(version))) {
            return Ok(text);
        }
        if versions.is_empty() {
            return Err("has no versions".into());
        }
        let wanted = if is_exact(&self.text) { self.text.clone() } else { format!("that matches `{}`", self.text) };
        let has_releases = versions.iter().any(|(version, _)| version.pre.is_empty());
        let hint = if has_releases { "" } else { ", and a prerelease matches only a range that names one" };
        // Nightly builds would otherwise crowd out the releases.
        versions.retain(|(version, _)| version.pre.is_empty() == has_releases);
        let newest: Vec<_> = versions.iter().take(EXAMPLES).map(|(_, text)| *text).collect();
        Err(format!("has no version {wanted}; the newest are {}{hint}", newest.join(", ")))
    }

    /// Like `choose`, but a version that was published as `1.2` is given as `1.2.0`, which is no range.
    pub fn resolve<'a>(&self, published: impl IntoIterator<Item = &'a str>) -> Result<String, String> {
        let chosen = self.choose(published)?;
        match parse_version(chosen) {
            Some(version) if !is_exact(chosen) => Ok(version.to_string()),
            _ => Ok(chosen.into()),
        }
    }
}

/// Comparisons with spaces or commas between them. `A - B` stands for `>=A <=B`.
fn parse_comparisons(text: &str) -> Option<Vec<Comparison>> {
    let mut all = Vec::new();
    for part in text.split(',') {
        let mut words = part.split_whitespace().peekable();
        words.peek()?;
        while let Some(word) = words.next() {
            let known = OPERATORS.iter().find_map(|(sign, operator)| Some((*operator, word.strip_prefix(sign)?)));
            let (operator, bound) = match known {
                Some((operator, "")) => (operator, words.next()?),
                Some(both) => both,
                None if words.next_if_eq(&"-").is_some() => {
                    all.push(Comparison { operator: Operator::AtLeast, bound: Pattern::parse(word)? });
                    (Operator::AtMost, words.next()?)
                }
                None => (Operator::Equal, word),
            };
            all.push(Comparison { operator, bound: Pattern::parse(bound)? });
        }
    }
    Some(all)
}

impl Comparison {
    /// The odd cases, such as `~0.0.0` and `^*`, are Helm's.
    fn allows(&self, version: &Version) -> bool {
        let Pattern { version: bound, given, .. } = &self.bound;
        let numbers = |version: &Version| [version.major, version.minor, version.patch];
        let by_first = |count: usize| numbers(version)[..count].cmp(&numbers(bound)[..count]);
        let whole = version.cmp_precedence(bound);
        let by_given = if matches!(given, 1 | 2) { by_first(*given) } else { whole };
        match self.operator {
            Operator::Equal if *given == 3 => whole.is_eq(),
            Operator::Equal | Operator::Tilde => {
                let is_any = matches!(given, 0 | 3) && numbers(bound) == [0; 3];
                whole.is_ge() && (is_any || by_first((*given).min(2)).is_eq())
            }
            Operator::Caret => {
                let first_not_zero = numbers(bound).iter().position(|number| *number > 0);
                let all_given = if *given == 0 { 3 } else { *given };
                whole.is_ge() && by_first(first_not_zero.map_or(all_given, |place| place + 1)).is_eq()
            }
            Operator::Not => by_given.is_ne() || (*given == 2 && version.pre != bound.pre),
            Operator::Above => by_given.is_gt(),
            Operator::AtLeast => whole.is_ge(),
            Operator::Below => whole.is_lt(),
            Operator::AtMost if *given == 0 => by_first(2).is_le(),
            Operator::AtMost => by_given.is_le(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, process::Command};

    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    fn resolve(range: &str, published: &str) -> Result<String, String> {
        VersionRange::parse(range)?.resolve(published.split(' '))
    }

    #[test]
    fn the_highest_match_wins_unless_one_is_spelt_the_same() {
        assert_eq!(resolve("1.x", "1.9.0 v1.10.0 latest 1.11.0-rc.1 2.0.0").unwrap(), "v1.10.0");
        assert_eq!(resolve("1.2.3", "1.2.3+b 1.2.3 v1.2.3").unwrap(), "1.2.3");
        assert_eq!(resolve("1.2.3", "v1.2.3 1.2.4").unwrap(), "v1.2.3");
        assert_eq!(resolve("*", "1.1.9 1.2").unwrap(), "1.2.0");
        assert_eq!(
            resolve("^3", "1.0.0 2.0.0").unwrap_err(),
            "has no version that matches `^3`; the newest are 2.0.0, 1.0.0"
        );
        assert!(resolve("*", "1.0.0-rc.1").unwrap_err().contains("a range that names one"));
    }

    #[test]
    fn only_three_numbers_are_exact_and_nonsense_is_no_range() {
        assert!(["1.2.3", "v1.2.3-rc.1+b", "2030.04.1"].into_iter().all(is_exact));
        assert!(!["1.2", "1.2.x", "=1.2.3", "1.2.3.4", "1.2.3-", " 1.2.3"].into_iter().any(is_exact));
        for text in ["", "latest", ">=", "1 ||", "1,,2", "1 -", ">1<2", "1..2", "99999999999999999999", "é"] {
            assert!(VersionRange::parse(text).is_err(), "{text}");
        }
    }

    /// `semverCompare` uses the library with which Helm chooses a chart, and answers for every pair in one run.
    #[test]
    fn every_range_matches_what_it_matches_in_helm() {
        let versions = "0.0.0 0.0.3 0.0.4 0.1.0 0.2.3 0.2.9 0.3.0 1.0.0-0 1.0.0 1.2.0-rc.1 1.2 1.2.3-rc.1 1.2.3-rc.2 \
                        v1.2.3 1.2.3+b 1.2.4 1.3.0-rc.1 1.3.0 2.0.0-rc.1 2 2.5.1 2030.04.1";
        let bounds =
            "* x-0 0 0.0 0.0.0 0.0.3 0.2 0.2.3 1 1.x 1.X.3 1.x-0 1.2 1.2.* 1.2-rc.1 v1.2.3 1.2.3+c 1.2.3-rc.1 2030.04";
        let mut ranges: Vec<String> = Vec::new();
        for sign in OPERATORS.iter().map(|(sign, _)| *sign).chain([""]) {
            ranges.extend(bounds.split(' ').map(|bound| format!("{sign}{bound}")));
        }
        let joined =
            ">= 1.2 < 2;>=1,<2, !=1.2.3;1.2 - 2;1.0.0 - 1.2.3 || ^2;>=1.0.0-0 <2;^1.0.0-0||^2;0.2 - 1.2 !=1.0.0";
        ranges.extend(joined.split(';').map(String::from));

        let folder = tempfile::tempdir().unwrap();
        let template = "answers: |\n{{- range $range := .Values.ranges }}\n  \
                        ={{ range $.Values.versions }}{{ semverCompare $range . | ternary 1 0 }}{{ end }}{{ end }}\n";
        let values = serde_json::json!({"ranges": ranges, "versions": Vec::from_iter(versions.split(' '))});
        fs::create_dir(folder.path().join("templates")).unwrap();
        fs::write(folder.path().join("templates/answers.yaml"), template).unwrap();
        fs::write(folder.path().join("Chart.yaml"), "{apiVersion: v2, name: a, version: 1.0.0}").unwrap();
        fs::write(folder.path().join("values.yaml"), values.to_string()).unwrap();
        let tools = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/tools")).arg("helm").output().unwrap();
        let helm = format!("{}/helm", str::from_utf8(&tools.stdout).unwrap().trim_end());
        let output = Command::new(helm).arg("template").arg(folder.path()).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        let answers: Vec<_> = printed.lines().filter_map(|line| line.strip_prefix("  =")).collect();
        assert_eq!(answers.len(), ranges.len(), "{}", String::from_utf8_lossy(&output.stderr));

        let mut differences = Vec::new();
        for (text, answer) in ranges.iter().zip(answers) {
            let range = VersionRange::parse(text).unwrap();
            for (version, helms) in versions.split(' ').zip(answer.chars()) {
                if range.matches(version) != (helms == '1') {
                    differences.push(format!("{version} in {text}: Helm says {helms}"));
                }
            }
        }
        assert_eq!(differences, [""; 0]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_the_version_that_is_chosen_is_the_highest_that_matches(
            text in mutated(&["^1.2", ">= 1.2 <2, !=1.2.3", "1.0.0-rc.1 - 2.x || ~0.2.3", "v1.2.3+b", "*"]),
            published in prop::collection::vec(mutated(&["1.2.3", "v1.3.0-rc.1", "1.2.3+b", "1.4", "0.2.9"]), 0..9),
        ) {
            let Ok(range) = VersionRange::parse(&text) else { return Ok(()) };
            let published = Vec::from_iter(published.iter().map(String::as_str));
            let highest = published.iter().copied().filter(|it| range.matches(it)).filter_map(parse_version).max();
            let chosen = range.choose(published.iter().copied()).ok();
            prop_assert!(chosen == Some(text.as_str()) || chosen.and_then(parse_version) == highest);
            prop_assert_eq!(range.resolve(published.iter().copied()).is_ok_and(|it| is_exact(&it)), highest.is_some());
        }
    }
}
