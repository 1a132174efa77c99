//! Whether change windows are open, and when they next are, with no clock.
//!
//! A window is active while the clock of its time zone reads from one of its starts up to that start plus its duration.
//! So it ends at the same local time in a week in which the clocks change, and 24h each day leaves no gap.

use std::time::Duration;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::model::{Window, WindowKind};

/// How often a search may look at a window. Lists that shut each other out would keep it going for ever.
const MOST_LOOKS: usize = 4000;
/// A search that has come this far finds no time that is of use to anyone.
const HORIZON: Duration = Duration::from_secs(50 * 366 * 24 * 3600);

/// Why one list of windows is closed.
#[derive(Debug)]
pub(crate) struct Closed<'a> {
    /// An active `deny`, or else the `allow` that comes next.
    pub by: &'a Window,
    pub is_strict: bool,
    /// It does not open before this.
    pub until: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    At(Timestamp),
    /// The search was given up at this time.
    NotBefore(Timestamp),
}

/// Whether the window is active, and a later time before which that does not change.
fn look(window: &Window, now: Timestamp) -> (bool, Timestamp) {
    let zone = window.time_zone.as_ref().map_or(TimeZone::UTC, |zone| zone.value.clone());
    let clock = zone.to_datetime(now);
    let schedule = &window.schedule.value;
    let end = schedule.last_by(clock).map(|start| start.checked_add(window.duration.value).unwrap_or(DateTime::MAX));
    let end = end.filter(|end| *end > clock);
    let change = end.or_else(|| schedule.next_after(clock)).unwrap_or(DateTime::MAX);
    let until = now.checked_add(clock.duration_until(change)).unwrap_or(Timestamp::MAX);
    // That holds only while the clock is not set.
    let transition = zone.following(now).next().map_or(Timestamp::MAX, |transition| transition.timestamp());
    (end.is_some(), until.min(transition))
}

/// A list is open if no `deny` is active, and one `allow` is or it has none.
pub(crate) fn closed(windows: &[Window], now: Timestamp) -> Option<Closed<'_>> {
    let mut denying = Vec::new();
    let mut to_come = Vec::new();
    let mut is_allowed = false;
    for window in windows {
        match (window.kind, look(window, now)) {
            (WindowKind::Deny, (true, until)) => denying.push((until, window)),
            (WindowKind::Deny, (false, _)) => {}
            (WindowKind::Allow, (true, _)) => is_allowed = true,
            (WindowKind::Allow, (false, until)) => to_come.push((until, window)),
        }
    }
    if is_allowed {
        to_come.clear();
    }
    let next_allow = to_come.iter().min_by_key(|(until, _)| *until);
    let until = denying.iter().chain(next_allow).map(|(until, _)| *until).max()?;
    // As in Argo CD, an active `deny` alone says whether a person may go ahead.
    let causes = if denying.is_empty() { &to_come } else { &denying };
    let strict = denying.iter().find(|(_, window)| window.strict);
    let (_, by) = strict.or(denying.first()).or(next_allow)?;
    Some(Closed { by, is_strict: causes.iter().any(|(_, window)| window.strict), until })
}

/// The first time from `now` on at which all the lists are open.
pub(crate) fn next_opening(lists: &[Vec<Window>], now: Timestamp) -> Opening {
    let count = lists.iter().map(Vec::len).sum::<usize>().max(1);
    let horizon = now.checked_add(HORIZON).unwrap_or(Timestamp::MAX);
    let mut time = now;
    for _ in 0..(MOST_LOOKS / count).max(2) {
        match lists.iter().filter_map(|windows| closed(windows, time)).map(|closed| closed.until).max() {
            None => return Opening::At(time),
            Some(until) if until >= horizon => return Opening::NotBefore(horizon),
            Some(until) => time = until,
        }
    }
    Opening::NotBefore(time)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn window(kind: &str, schedule: &str, duration: &str) -> Window {
        let written = json!({"kind": kind, "schedule": schedule, "duration": duration, "timeZone": "Europe/Rome"});
        serde_json::from_value(written).unwrap()
    }

    fn time(text: &str) -> Timestamp {
        text.parse().unwrap()
    }

    #[track_caller]
    fn assert_opens(windows: &[Window], from: &str, at: &str) {
        assert_eq!(next_opening(&[windows.to_vec()], time(from)), Opening::At(time(at)));
    }

    // In Rome, 02:00 became 03:00 on 29 March 2026, and 03:00 became 02:00 on 25 October.
    #[test]
    fn a_weekend_begins_and_ends_by_the_local_clock_when_the_clocks_change() {
        let weekend = [window("deny", "0 22 * * 5", "58h")];
        assert_opens(&weekend, "2026-03-27T21:59:59.9+01", "2026-03-27T21:59:59.9+01");
        assert_opens(&weekend, "2026-03-27T22:00+01", "2026-03-30T08:00+02");
        assert_opens(&weekend, "2026-10-23T22:00:00.5+02", "2026-10-26T08:00+01");
        let morning = [window("allow", "0 9 * * *", "1h")];
        assert_opens(&morning, "2026-03-28T10:00+01", "2026-03-29T09:00+02");
        assert_opens(&morning, "2026-10-24T10:00+02", "2026-10-25T09:00+01");
        assert_opens(&morning, "2026-10-25T08:59:59.5+01", "2026-10-25T09:00+01");
    }

    #[test]
    fn a_skipped_hour_is_in_no_window_and_a_repeated_one_counts_twice() {
        assert_opens(&[window("allow", "30 2 * * *", "1h")], "2026-03-29T01:00+01", "2026-03-29T03:00+02");
        let short = [window("allow", "15 2 * * *", "30m")];
        assert_opens(&short, "2026-03-29T01:00+01", "2026-03-30T02:15+02");
        assert_opens(&short, "2026-10-25T01:00+02", "2026-10-25T02:15+02");
        assert_opens(&short, "2026-10-25T02:50+02", "2026-10-25T02:15+01");
        assert_opens(&[window("deny", "0 0 * * SUN", "24h")], "2026-10-25T00:00+02", "2026-10-26T00:00+01");
    }

    #[test]
    fn the_opening_is_the_first_minute_that_is_open() {
        let windows = [
            window("allow", "0/20 1-3 * * *", "15m"),
            window("allow", "0 6 * * *", "1h"),
            window("deny", "50 1 * * 0", "45m"),
        ];
        for start in ["2026-03-28T22:00Z", "2026-10-24T22:00Z"] {
            let mut expected = None;
            for minute in (0..480).rev() {
                let now = time(start) + Duration::from_secs(60 * minute);
                if closed(&windows, now).is_none() {
                    expected = Some(Opening::At(now));
                }
                assert!(expected.is_none_or(|it| it == next_opening(&[windows.to_vec()], now)), "{now}");
            }
            assert!(expected.is_some());
        }
    }

    #[test]
    fn a_deny_beats_an_allow_and_each_list_must_allow() {
        let day = window("allow", "0 9 * * *", "8h");
        let lunch = window("deny", "0 12 * * *", "1h");
        let both = [day.clone(), lunch.clone()];
        assert_eq!(closed(&both, time("2026-06-01T12:30+02")).unwrap().by, &lunch);
        assert_eq!(closed(&both, time("2026-06-01T17:00+02")).unwrap().by, &day);
        let lists = [vec![day], vec![window("allow", "0 0 * * 3", "24h")]];
        assert_eq!(next_opening(&lists, time("2026-06-01T10:00+02")), Opening::At(time("2026-06-03T09:00+02")));
    }

    #[test]
    fn the_search_ends_for_windows_that_never_open() {
        let now = time("2026-06-01T10:00Z");
        for lists in [
            vec![vec![window("deny", "* * * * *", "1m")]],
            vec![vec![window("deny", "0 0 * * *", "24h")]],
            vec![vec![window("allow", "0 9 29 2 *", "1h")], vec![window("allow", "0 11 * * *", "1h")]],
        ] {
            assert!(matches!(next_opening(&lists, now), Opening::NotBefore(end) if end > now), "{lists:?}");
        }
        assert_opens(&[window("allow", "0 0 29 2 *", "1h")], "2026-06-01T10:00Z", "2028-02-29T00:00+01");
    }
}
