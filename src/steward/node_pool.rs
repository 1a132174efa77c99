//! A NodePool's I/O: one watch on nodes, and the patches that its roster asks for.

use std::time::Instant;

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::post::{Bulletin, Duty, Orders, Post, Word};
use crate::{
    cluster::{Api, Query, Scope, follow},
    document::{NodePool, Spec},
    model::{Change, Health, Kind, ObjectId, Resource},
    net::encode,
    plan::pool::{Aim, Answer, Attributes, Pool, Roster, Sight, Warning, Wish, taint_id},
    record::{Event, Subject},
};

const NODE: &str = "Node";
const CHANGED: &str = "NodePoolChanged";

/// How far the watch can be trusted.
#[derive(PartialEq)]
enum View {
    Unlisted,
    Current,
    Interrupted,
    Lost(String),
}

struct Steward {
    roster: Roster,
    orders: Orders,
    view: View,
    told: Option<Bulletin>,
}

pub(super) async fn run(post: Post) {
    let pool = Pool { name: post.id.name.clone(), record: post.record.clone() };
    let (sender, changes) = mpsc::unbounded_channel();
    let resource = Resource {
        kind: Kind::from(NODE),
        version: "v1".into(),
        plural: "nodes".into(),
        namespaced: false,
        has_status: true,
    };
    // No selector: a node that has lost its label must still be found by its annotation.
    let scope = Scope { resource, namespace: String::new(), labels: String::new() };
    let steward =
        Steward { roster: Roster::new(pool.clone()), orders: Orders::default(), view: View::Unlisted, told: None };
    let watch = follow(post.api.clone(), scope, |node| Sight::read(&pool, &node), |change| _ = sender.send(change));
    tokio::select! {
        () = watch => {}
        () = steward.serve(post, changes) => {}
    }
}

impl Steward {
    async fn serve(mut self, mut post: Post, mut changes: mpsc::UnboundedReceiver<Change<Sight>>) {
        let (mut writes, mut alarm) = (FuturesUnordered::new(), None::<Instant>);
        post.orders.mark_changed();
        loop {
            let mut is_news = true;
            tokio::select! {
                // Orders come first, so that no write starts after a pause.
                biased;
                open = post.orders.changed() => match open {
                    Ok(()) => self.obey(post.orders.borrow_and_update().clone()),
                    Err(_) => return,
                },
                Some(first) = writes.next() => {
                    let rest = std::iter::from_fn(|| writes.next().now_or_never().flatten());
                    for (name, answer) in std::iter::once::<(String, Answer)>(first).chain(rest) {
                        if matches!(answer, Answer::Written(_)) {
                            (post.tell)(Word::Wrote);
                        }
                        self.roster.answered(&name, answer, Instant::now());
                    }
                }
                Some(change) = changes.recv() => is_news = self.notice(change),
                () = tokio::time::sleep_until(alarm.unwrap_or_else(Instant::now).into()), if alarm.is_some() => {}
            }
            while let Ok(change) = changes.try_recv() {
                is_news |= self.notice(change);
            }
            if is_news {
                let due = self.roster.writes(Instant::now());
                writes.extend(due.into_iter().map(|(name, patch)| write(&post.api, name, patch)));
                alarm = self.roster.wake_at();
                self.report(&*post.tell);
            }
        }
    }

    fn obey(&mut self, orders: Orders) {
        let wish = orders.rendition.as_ref().and_then(|rendition| match &rendition.document.spec {
            Spec::NodePool(spec) => Some(wish(spec)),
            _ => None,
        });
        let aim = match orders.duty {
            Duty::Observe => Aim::Observe,
            Duty::Keep => Aim::Keep,
            Duty::Remove(removal) => Aim::Remove(removal),
        };
        self.roster.direct(wish, aim);
        if orders.retries != self.orders.retries {
            self.roster.retry();
        }
        self.orders = orders;
    }

    /// Whether anything may follow from it.
    fn notice(&mut self, change: Change<Sight>) -> bool {
        match change {
            Change::Seen(sight) => return self.roster.see(sight),
            Change::Gone(sight) => return self.roster.forget(&sight),
            Change::Listed(sights) => {
                self.roster.list(sights);
                self.view = View::Current;
            }
            Change::Interrupted if self.view == View::Current => self.view = View::Interrupted,
            Change::Interrupted => {}
            Change::Lost(failure) => self.view = View::Lost(format!("cannot watch nodes: {}", failure.message)),
        }
        true
    }

    fn report(&mut self, tell: &(dyn Fn(Word) + Send + Sync)) {
        for Warning { node, uid, note } in self.roster.take_warnings() {
            let subject = Subject { api_version: "v1", kind: NODE, name: node, uid };
            tell(Word::Event(Some(subject), Event::warning(CHANGED, note)));
        }
        if let Some(bulletin) = self.bulletin().filter(|bulletin| self.told.as_ref() != Some(bulletin)) {
            tell(Word::Bulletin(self.told.insert(bulletin).clone()));
        }
    }

    fn bulletin(&self) -> Option<Bulletin> {
        let standing = self.roster.standing();
        let details = [
            ("nodes", json!(standing.members)),
            ("readyNodeNum", json!(standing.ready)),
            ("unreadyNodeNum", json!(standing.members.len() - standing.ready)),
        ];
        let kind = Kind::from(NODE);
        let bulletin = Bulletin {
            serial: self.orders.serial,
            is_busy: standing.is_busy,
            failure: standing.failure,
            health: standing.health,
            members: Ok(standing.marked.iter().map(|name| ObjectId::new(kind.clone(), "", name)).collect()),
            details: details.into_iter().map(|(key, value)| (key.into(), value)).collect(),
            conditions: standing.withheld.map(|message| ("NodesWithheld", CHANGED, message)).into_iter().collect(),
        };
        match &self.view {
            View::Unlisted => None,
            // A removal is not done on the word of a list that may be old.
            View::Interrupted if matches!(self.orders.duty, Duty::Remove(_)) => {
                Some(Bulletin { is_busy: true, ..bulletin })
            }
            View::Current | View::Interrupted => Some(bulletin),
            View::Lost(why) => Some(Bulletin {
                failure: Some(why.clone()),
                health: Health::Progressing(why.as_str().into()),
                members: Err(why.clone()),
                details: self.told.as_ref().map(|told| told.details.clone()).unwrap_or_default(),
                ..bulletin
            }),
        }
    }
}

pub(super) fn wish(spec: &NodePool) -> Wish {
    let attributes = || Attributes {
        labels: spec.labels.clone(),
        annotations: spec.annotations.clone(),
        taints: spec
            .taints
            .iter()
            .map(|taint| (taint_id(&taint.key, taint.effect.name()), taint.value.clone()))
            .collect(),
    };
    Wish { node_label: spec.node_label.clone(), attributes: spec.sync_attributes.then(attributes) }
}

async fn write(api: &Api, name: String, patch: Value) -> (String, Answer) {
    let answer = match api.merge(&format!("/api/v1/nodes/{}", encode(&name)), &patch, Query::WRITE).await {
        Ok(node) => Answer::Written(node),
        Err(refusal) if matches!(refusal.code, 404 | 409) => Answer::Outdated,
        Err(refusal) => Answer::Failed(refusal.to_string()),
    };
    (name, answer)
}
