//! Doing a read once for all callers that ask at about the same time.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{sync::OnceCell, time::Instant};

use crate::model::lock;

/// Between two batches, for callers to gather.
const PAUSE: Duration = Duration::from_millis(250);

/// Runs one batch at a time. A caller never joins a batch that has begun, so no answer is older than its question.
pub(super) struct Batcher<Question, Answer> {
    open: Mutex<Option<Arc<Batch<Question, Answer>>>>,
    /// When the last batch ended. The running batch holds the lock.
    last_end: tokio::sync::Mutex<Option<Instant>>,
}

struct Batch<Question, Answer> {
    questions: Mutex<Vec<Question>>,
    answer: OnceCell<Arc<Answer>>,
}

impl<Question, Answer> Default for Batcher<Question, Answer> {
    fn default() -> Self {
        Self { open: Mutex::default(), last_end: tokio::sync::Mutex::default() }
    }
}

impl<Question: Clone, Answer> Batcher<Question, Answer> {
    /// One caller's `work` answers the whole batch. If that caller is cancelled, another's `work` starts over.
    pub async fn ask<Work: Future<Output = Answer>>(
        &self,
        question: Question,
        work: impl FnOnce(Vec<Question>) -> Work,
    ) -> Arc<Answer> {
        let batch = self.join(question);
        let run = || async {
            let mut last_end = self.last_end.lock().await;
            if let Some(end) = *last_end {
                tokio::time::sleep_until(end + PAUSE).await;
            }
            lock(&self.open).take_if(|open| Arc::ptr_eq(open, &batch));
            let questions = lock(&batch.questions).clone();
            let answer = work(questions).await;
            *last_end = Some(Instant::now());
            Arc::new(answer)
        };
        batch.answer.get_or_init(run).await.clone()
    }

    fn join(&self, question: Question) -> Arc<Batch<Question, Answer>> {
        let mut open = lock(&self.open);
        let batch =
            open.get_or_insert_with(|| Arc::new(Batch { questions: Mutex::default(), answer: OnceCell::new() }));
        lock(&batch.questions).push(question);
        batch.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn callers_that_come_during_a_batch_share_the_next() {
        let batcher = Batcher::default();
        let echo = |questions: Vec<u8>| async {
            tokio::task::yield_now().await;
            questions
        };
        let answers = futures::future::join_all([1, 2, 3].map(|question| batcher.ask(question, echo))).await;
        assert_eq!(answers, [vec![1], vec![2, 3], vec![2, 3]].map(Arc::new));
    }
}
