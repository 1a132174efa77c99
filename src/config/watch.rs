//! Noticing that files may have changed.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use tokio::sync::Notify;

/// An editor saves in several steps.
const DEBOUNCE: Duration = Duration::from_millis(100);

/// Not the opening of a file, or each reload would cause the next. Where the system tells when a write has ended, not
/// each write either: a log in the same folder would cause reloads without end.
const EVENTS: EventKindMask = if cfg!(target_os = "linux") {
    EventKindMask::CORE.difference(EventKindMask::MODIFY_DATA).union(EventKindMask::ACCESS_CLOSE)
} else {
    EventKindMask::CORE
};

pub(crate) struct Watcher {
    inner: RecommendedWatcher,
    folders: BTreeSet<PathBuf>,
    changed: Arc<Notify>,
}

impl Watcher {
    /// Only changes to paths that are `relevant` count.
    pub fn new(relevant: impl Fn(&Path) -> bool + Send + 'static) -> notify::Result<Self> {
        let changed = Arc::new(Notify::new());
        let signal = changed.clone();
        let handler = move |event: notify::Result<notify::Event>| {
            // An error, or an event with no path, means that events were lost.
            if event.ok().is_none_or(|event| event.paths.is_empty() || event.paths.iter().any(|path| relevant(path))) {
                signal.notify_one();
            }
        };
        let inner = RecommendedWatcher::new(handler, notify::Config::default().with_event_kinds(EVENTS))?;
        Ok(Self { inner, folders: BTreeSet::new(), changed })
    }

    pub fn watch_tree(&mut self, folder: &Path) -> notify::Result<()> {
        self.inner.watch(folder, RecursiveMode::Recursive)
    }

    /// Watches the folders around these paths and around their targets: a watch on a file ends when it is replaced.
    pub fn watch_files(&mut self, paths: &[PathBuf]) {
        let forms = paths.iter().flat_map(|path| [std::path::absolute(path), path.canonicalize()]).flatten();
        let folders: BTreeSet<_> =
            forms.filter_map(|path| if path.is_dir() { Some(path) } else { path.parent().map(Into::into) }).collect();
        for folder in self.folders.difference(&folders) {
            // It fails for a folder that is gone, whose watch has ended anyway.
            self.inner.unwatch(folder).ok();
        }
        for folder in &folders {
            if let Err(error) = self.inner.watch(folder, RecursiveMode::NonRecursive)
                && !self.folders.contains(folder)
            {
                tracing::warn!("cannot watch {} ({error}); send SIGHUP after changing it", folder.display());
            }
        }
        self.folders = folders;
    }

    /// Waits for a change. Cancelling the wait loses none.
    pub async fn changed(&self) {
        self.changed.notified().await;
        let again = NotifyOnDrop(Some(&self.changed));
        tokio::time::sleep(DEBOUNCE).await;
        again.cancel();
    }
}

struct NotifyOnDrop<'a>(Option<&'a Notify>);

impl NotifyOnDrop<'_> {
    fn cancel(mut self) {
        self.0 = None;
    }
}

impl Drop for NotifyOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(changed) = self.0 {
            changed.notify_one();
        }
    }
}
