//! Answers that many renders share.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use tokio::sync::OnceCell;

use crate::model::lock;

/// Keeps each answer until it is forgotten. An answer is looked up once, however many tasks ask at a time.
pub(crate) struct Memo<K, V>(Mutex<BTreeMap<K, Arc<OnceCell<V>>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord, V: Clone> Memo<K, V> {
    pub async fn get_or_look_up(&self, key: K, look_up: impl Future<Output = V>) -> V {
        let cell = lock(&self.0).entry(key).or_default().clone();
        cell.get_or_init(|| look_up).await.clone()
    }

    /// Never waits: a lookup that is under way gives `None`.
    pub fn get(&self, key: &K) -> Option<V> {
        lock(&self.0).get(key)?.get().cloned()
    }

    pub fn forget(&self, key: &K) {
        lock(&self.0).remove(key);
    }

    pub fn forget_all(&self) {
        lock(&self.0).clear();
    }

    /// Also forgets the lookups that are under way. Tasks that already wait for one still get its answer.
    pub fn retain(&self, keep: impl Fn(&V) -> bool) {
        lock(&self.0).retain(|_, cell| cell.get().is_some_and(&keep));
    }
}
