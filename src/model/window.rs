//! A change window, as it is written and as a record stores it.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use croner::{
    CivilDateTime, Cron, CronDateTime, CronError, Resolution, Weekday,
    parser::{CronParser, Seconds, Year},
};
use jiff::{civil::DateTime, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parse_duration;

/// A time in which new versions may start, or may not.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Window {
    pub kind: WindowKind,
    /// When it begins, as the five fields of cron: `0 22 * * 5`.
    #[schemars(with = "String")]
    pub schedule: Written<Schedule>,
    /// How long it lasts, by the clock of its time zone.
    #[schemars(with = "String")]
    pub duration: Written<Duration>,
    /// Such as `Europe/Rome`. Default: UTC.
    #[schemars(with = "Option<String>")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<Written<TimeZone>>,
    /// Not even `towline promote` lets a version through while this window keeps it back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub strict: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum WindowKind {
    /// New versions start only within this or another `allow` of the same list.
    Allow,
    /// No new version starts within it.
    Deny,
}

/// A value with the text that it was read from, by which it is compared, shown and stored.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String", bound = "T: FromText")]
pub(crate) struct Written<T> {
    pub text: String,
    pub value: T,
}

pub(crate) trait FromText: Sized {
    fn from_text(text: &str) -> Result<Self, String>;
}

impl<T: FromText> TryFrom<String> for Written<T> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Ok(Self { value: T::from_text(&text)?, text })
    }
}

impl<T> Serialize for Written<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.text.serialize(serializer)
    }
}

impl<T> PartialEq for Written<T> {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl<T> Eq for Written<T> {}

impl<T> Hash for Written<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl FromText for Duration {
    fn from_text(text: &str) -> Result<Self, String> {
        parse_duration(text)
    }
}

impl FromText for TimeZone {
    fn from_text(text: &str) -> Result<Self, String> {
        let known = Self::get(text).ok().filter(|zone| !zone.is_unknown());
        known.ok_or_else(|| format!("`{text}` is not a time zone; give an IANA name, such as Europe/Rome or UTC"))
    }
}

/// It knows no time zone: its times are readings of a clock.
#[derive(Clone)]
pub(crate) struct Schedule(Arc<Cron>);

impl FromText for Schedule {
    fn from_text(text: &str) -> Result<Self, String> {
        const FORM: &str = "write minute, hour, day, month and weekday, such as \"0 22 * * 5\"";
        if !text.starts_with('@') && text.split_whitespace().count() != 5 {
            return Err(format!("`{text}` does not have five fields; {FORM}"));
        }
        // Argo CD and Kubernetes take a step with no range, such as `0/15`.
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true);
        let cron = parser
            .build()
            .parse(text)
            .map_err(|why| format!("`{text}` is not a schedule ({}); {FORM}", why.to_string().trim_end_matches('.')))?;
        let schedule = Self(cron.into());
        // A search ends with the year 5000, and every date falls on every weekday within 40 years.
        match schedule.next_after(jiff::civil::date(4950, 1, 1).into()) {
            Some(_) => Ok(schedule),
            None => Err(format!("the schedule `{text}` never comes; name a day that its months have")),
        }
    }
}

impl Schedule {
    pub fn next_after(&self, time: DateTime) -> Option<DateTime> {
        self.0.find_next_occurrence(&Reading(time), false).ok().map(|found| found.0)
    }

    /// It may be `time` itself.
    pub fn last_by(&self, time: DateTime) -> Option<DateTime> {
        self.0.find_previous_occurrence(&Reading(time), true).ok().map(|found| found.0)
    }
}

/// croner's own support is for another major version of jiff than the one that towline uses.
#[derive(Clone)]
struct Reading(DateTime);

impl CronDateTime for Reading {
    fn to_civil(&self) -> CivilDateTime {
        let Self(it) = self;
        CivilDateTime::new(
            croner::CivilDate::from_parts_unchecked(it.year().into(), it.month() as u32, it.day() as u32),
            croner::CivilTime::from_parts_unchecked(it.hour() as u32, it.minute() as u32, it.second() as u32),
        )
    }

    fn civil_weekday(&self) -> Weekday {
        Weekday::from_days_from_sunday(self.0.weekday().to_sunday_zero_offset() as u32)
    }

    fn resolve_civil(&self, it: CivilDateTime) -> Result<Resolution<Self>, CronError> {
        let [month, day, hour, minute, second] =
            [it.month(), it.day(), it.hour(), it.minute(), it.second()].map(|part| part as i8);
        let time = DateTime::new(it.year() as i16, month, day, hour, minute, second, 0);
        time.map(|time| Resolution::Single(Self(time))).map_err(|_| CronError::InvalidDate)
    }

    fn checked_add_seconds(&self, seconds: i64) -> Option<Self> {
        self.0.checked_add(jiff::SignedDuration::from_secs(seconds)).ok().map(Self)
    }

    fn cmp_instant(&self, other: &Self) -> std::cmp::Ordering {
        self.0.cmp(&other.0)
    }
}

impl std::fmt::Debug for Schedule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0.as_str())
    }
}

impl std::fmt::Display for Window {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let zone = self.time_zone.as_ref().map_or("UTC", |zone| &zone.text);
        write!(f, "\"{}\" for {} in {zone}", self.schedule.text, self.duration.text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_schedule_that_is_accepted_comes_and_is_then_found_again(
            text in mutated(&["0 22 * * 5", "0/15 0-6 1,15 JAN-MAR MON-FRI", "0 0 L * *", "0 0 * * 5#2", "@daily"]),
            month in 1..13_i8,
        ) {
            let Ok(schedule) = Schedule::from_text(&text) else { return Ok(()) };
            let time = jiff::civil::date(2030, month, 28).at(23, 30, 0, 0);
            let next = schedule.next_after(time).unwrap();
            prop_assert!(next > time && schedule.last_by(time).is_none_or(|last| last <= time));
            prop_assert_eq!(schedule.last_by(next), Some(next));
        }
    }
}
