//! The objects that one shared watch has seen, and the changes that each subscriber has yet to take. It does no I/O.
//!
//! A subscriber believes its first list, and an index lags the server. So each subscriber names a moment, `since`, and
//! gets its list only once the index is known to hold everything that was written before that moment.

use std::{collections::BTreeMap, time::Instant};

use super::list::ListSummary;
use crate::model::{Cause, Change, Failure};

/// What an index keeps of one object.
pub(crate) trait Indexed: Clone + Send + 'static {
    type Key: Ord + Send;

    fn key(&self) -> Self::Key;
    /// The resourceVersion, if it is a number.
    fn version(&self) -> Option<u64>;
}

/// Picks the changes that one subscriber gets.
pub(crate) trait Filter: Send + 'static {
    type Item: Indexed;

    /// `before` is the object as the index had it, and `None` in a list. `exists` is false for a deletion.
    fn admits(&mut self, before: Option<&Self::Item>, item: &Self::Item, exists: bool) -> bool;

    /// A resumed watch may still lag. If that could do harm, the subscriber gets a checked list in place of `Resumed`.
    fn needs_list_after_resume(&self) -> bool {
        false
    }
}

type Key<F> = <<F as Filter>::Item as Indexed>::Key;

struct Subscriber<F: Filter> {
    filter: F,
    /// Until the subscriber has had its first list, the moment that the list must cover.
    awaits: Option<Instant>,
    queue: Vec<Change<F::Item>>,
    /// Called when the queue stops being empty.
    wake: Box<dyn Fn() + Send>,
}

impl<F: Filter> Subscriber<F> {
    fn push(&mut self, change: Change<F::Item>) {
        self.queue.push(change);
        if self.queue.len() == 1 {
            (self.wake)();
        }
    }

    fn push_list(&mut self, items: &BTreeMap<Key<F>, Box<F::Item>>) {
        let list =
            items.values().map(Box::as_ref).filter(|item| self.filter.admits(None, item, true)).cloned().collect();
        self.awaits = None;
        self.push(Change::Listed(list));
    }
}

enum WatchState {
    /// The watch has not listed yet, or was interrupted.
    Behind,
    Current,
    Lost(Failure),
}

/// What the watch's task must do for the subscribers that await their first list.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Need {
    Nothing,
    /// Compare the index with the server, and pass the result to `expect`.
    Check,
    /// The kind was missing, and a subscriber has come since that may know better.
    Restart,
}

pub(super) struct Index<F: Filter> {
    /// Boxed, since a tree's nodes are rarely full.
    items: BTreeMap<Key<F>, Box<F::Item>>,
    /// The highest version in the last list and the events since.
    version: u64,
    state: WatchState,
    /// The index holds everything that was written before this moment, whenever the watch is current.
    covers: Instant,
    /// A list that the index has yet to catch up with, and when that list was asked for.
    expected: Option<(ListSummary, Instant)>,
    subscribers: BTreeMap<u64, Subscriber<F>>,
    last_subscriber: u64,
}

impl<F: Filter> Index<F> {
    pub fn new(now: Instant) -> Self {
        Self {
            items: BTreeMap::new(),
            version: 0,
            state: WatchState::Behind,
            covers: now,
            expected: None,
            subscribers: BTreeMap::new(),
            last_subscriber: 0,
        }
    }

    pub fn subscribe(&mut self, filter: F, since: Instant, wake: Box<dyn Fn() + Send>) -> u64 {
        let mut subscriber = Subscriber { filter, awaits: Some(since), queue: Vec::new(), wake };
        if let WatchState::Lost(failure) = &self.state {
            subscriber.push(Change::Lost(failure.clone()));
        }
        self.last_subscriber += 1;
        self.subscribers.insert(self.last_subscriber, subscriber);
        self.serve_waiting();
        self.last_subscriber
    }

    pub fn unsubscribe(&mut self, id: u64) {
        self.subscribers.remove(&id);
    }

    pub fn take_changes(&mut self, id: u64) -> Vec<Change<F::Item>> {
        self.subscribers.get_mut(&id).map(|subscriber| std::mem::take(&mut subscriber.queue)).unwrap_or_default()
    }

    pub fn edit_filter(&mut self, id: u64, edit: impl FnOnce(&mut F)) {
        if let Some(subscriber) = self.subscribers.get_mut(&id) {
            edit(&mut subscriber.filter);
        }
    }

    /// The object goes behind the changes that are queued already, so that no older list can undo it.
    pub fn queue_object(&mut self, id: u64, key: &Key<F>) {
        let Some(subscriber) = self.subscribers.get_mut(&id) else { return };
        if subscriber.awaits.is_none()
            && let Some(item) = self.items.get(key).map(Box::as_ref)
            && subscriber.filter.admits(None, item, true)
        {
            subscriber.push(Change::Seen(item.clone()));
        }
    }

    /// The watch begins again with a list, which is asked for after `now`.
    pub fn restart(&mut self, now: Instant) {
        self.handle(Change::Interrupted);
        self.covers = now;
        self.expected = None;
    }

    pub fn handle(&mut self, change: Change<F::Item>) {
        match change {
            Change::Seen(item) => self.see(item, true),
            Change::Gone(item) => self.see(item, false),
            Change::Listed(items) => {
                self.state = WatchState::Current;
                self.version = items.iter().filter_map(Indexed::version).max().unwrap_or(0);
                self.items = items.into_iter().map(|item| (item.key(), Box::new(item))).collect();
                for subscriber in self.subscribers.values_mut().filter(|it| it.awaits.is_none()) {
                    subscriber.push_list(&self.items);
                }
            }
            Change::Resumed => {
                self.state = WatchState::Current;
                for subscriber in self.subscribers.values_mut().filter(|it| it.awaits.is_none()) {
                    if subscriber.filter.needs_list_after_resume() {
                        subscriber.awaits = Some(Instant::now());
                    } else {
                        subscriber.push(Change::Resumed);
                    }
                }
            }
            Change::Interrupted if matches!(self.state, WatchState::Current) => {
                self.state = WatchState::Behind;
                for subscriber in self.subscribers.values_mut().filter(|it| it.awaits.is_none()) {
                    subscriber.push(Change::Interrupted);
                }
            }
            Change::Interrupted => {}
            Change::Lost(failure) => {
                for subscriber in self.subscribers.values_mut() {
                    subscriber.push(Change::Lost(failure.clone()));
                }
                self.state = WatchState::Lost(failure);
            }
        }
        self.serve_waiting();
    }

    fn see(&mut self, item: F::Item, exists: bool) {
        let key = item.key();
        self.version = self.version.max(item.version().unwrap_or(0));
        let before = self.items.get(&key).map(Box::as_ref);
        for subscriber in self.subscribers.values_mut().filter(|it| it.awaits.is_none()) {
            if subscriber.filter.admits(before, &item, exists) {
                subscriber.push(if exists { Change::Seen(item.clone()) } else { Change::Gone(item.clone()) });
            }
        }
        if exists {
            self.items.insert(key, Box::new(item));
        } else {
            self.items.remove(&key);
        }
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn need(&self) -> Need {
        let is_uncovered = |subscriber: &Subscriber<F>| subscriber.awaits.is_some_and(|since| since > self.covers);
        if !self.subscribers.values().any(is_uncovered) {
            return Need::Nothing;
        }
        match &self.state {
            WatchState::Current => Need::Check,
            WatchState::Lost(failure) if failure.cause == Cause::Missing => Need::Restart,
            WatchState::Lost(_) | WatchState::Behind => Need::Nothing,
        }
    }

    /// Once the index has caught up with this list, it covers the moment at which the list was asked for.
    pub fn expect(&mut self, list: ListSummary, asked_at: Instant) {
        self.expected = Some((list, asked_at));
        self.serve_waiting();
    }

    pub fn is_catching_up(&self) -> bool {
        self.expected.is_some()
    }

    /// Events come in order. So once the list's newest item has come, only deletions can be missing, and the count
    /// shows those.
    fn has_caught_up_with(&self, list: ListSummary) -> bool {
        self.version >= list.version || (self.version >= list.newest_item && self.items.len() == list.count)
    }

    fn serve_waiting(&mut self) {
        if !matches!(self.state, WatchState::Current) {
            return;
        }
        if let Some((list, asked_at)) = self.expected
            && self.has_caught_up_with(list)
        {
            self.covers = asked_at;
            self.expected = None;
        }
        for subscriber in self.subscribers.values_mut() {
            if subscriber.awaits.is_some_and(|since| since <= self.covers) {
                subscriber.push_list(&self.items);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    type Item = (&'static str, u64);

    impl Indexed for Item {
        type Key = &'static str;

        fn key(&self) -> &'static str {
            self.0
        }
        fn version(&self) -> Option<u64> {
            Some(self.1)
        }
    }

    struct Names(Vec<&'static str>);

    impl Filter for Names {
        type Item = Item;

        fn admits(&mut self, _: Option<&Item>, item: &Item, _: bool) -> bool {
            self.0.contains(&item.0)
        }
    }

    /// An index that has listed `a` and `b`, and a subscriber to `a` that needs what was written `late` seconds after.
    fn subscribed(late: u64) -> (Index<Names>, u64, Instant) {
        let start = Instant::now();
        let mut index = Index::new(start);
        index.handle(Change::Listed(vec![("a", 1), ("b", 2)]));
        let since = start + Duration::from_secs(late);
        let id = index.subscribe(Names(vec!["a"]), since, Box::new(|| {}));
        (index, id, since)
    }

    fn changes(index: &mut Index<Names>, id: u64) -> String {
        format!("{:?}", index.take_changes(id)).replace('"', "")
    }

    #[test]
    fn an_object_that_is_newly_wanted_comes_after_a_list_that_lacked_it() {
        let (mut index, id, _) = subscribed(0);
        index.edit_filter(id, |names| names.0.push("b"));
        index.queue_object(id, &"b");
        assert_eq!(changes(&mut index, id), "[Listed([(a, 1)]), Seen((b, 2))]");
    }

    #[test]
    fn a_first_list_waits_for_a_write_that_the_index_lacks() {
        let (mut index, id, since) = subscribed(1);
        assert_eq!(index.need(), Need::Check);
        index.expect(ListSummary { version: 9, newest_item: 5, count: 2 }, since);
        assert_eq!(changes(&mut index, id), "[]");
        index.handle(Change::Seen(("a", 5)));
        assert_eq!(changes(&mut index, id), "[Listed([(a, 5)])]");
        assert_eq!(index.need(), Need::Nothing);
    }

    #[test]
    fn a_first_list_waits_for_a_deletion_that_the_index_lacks() {
        let (mut index, id, since) = subscribed(1);
        index.expect(ListSummary { version: 9, newest_item: 2, count: 1 }, since);
        assert_eq!(changes(&mut index, id), "[]");
        index.handle(Change::Gone(("a", 5)));
        assert_eq!(changes(&mut index, id), "[Listed([])]");
    }

    #[test]
    fn a_subscriber_that_joins_a_lost_watch_gets_the_failure_and_then_a_list() {
        let (mut index, early, since) = subscribed(0);
        index.handle(Change::Lost(Failure { cause: Cause::Transient, message: "down".into() }));
        let late = index.subscribe(Names(vec!["b"]), since, Box::new(|| {}));
        index.handle(Change::Resumed);
        assert!(matches!(index.take_changes(late)[..], [Change::Lost(_), Change::Listed(_)]));
        assert!(matches!(index.take_changes(early)[..], [Change::Listed(_), Change::Lost(_), Change::Resumed]));
    }
}
