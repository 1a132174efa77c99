//! A NodePool's I/O: one watch on nodes, and the patches that its roster asks for.

use std::time::Instant;

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::kinds::{ControllerContext, ControllerEvent, ControllerInput, ControllerMode, ControllerStatus};
use crate::{
    cluster::{Api, Query, Scope, follow},
    document::{NodePool, Spec},
    kinds::node_pool::planner::{
        Answer, Attributes, DesiredAttributes, Pool, PoolMode, PoolPlanner, SeenNode, Warning, taint_id,
    },
    model::{Change, Health, Kind, ObjectId, Resource},
    record::{Event, Subject},
    sys::net::encode,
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

struct NodePoolController {
    planner: PoolPlanner,
    input: ControllerInput,
    view: View,
    told: Option<ControllerStatus>,
}

pub(crate) async fn run(context: ControllerContext) {
    let pool = Pool { name: context.id.name.clone(), record: context.record.clone() };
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
    let controller = NodePoolController {
        planner: PoolPlanner::new(pool.clone()),
        input: ControllerInput::default(),
        view: View::Unlisted,
        told: None,
    };
    let watch =
        follow(context.api.clone(), scope, |node| SeenNode::read(&pool, &node), |change| _ = sender.send(change));
    tokio::select! {
        () = watch => {}
        () = controller.serve(context, changes) => {}
    }
}

impl NodePoolController {
    async fn serve(mut self, mut context: ControllerContext, mut changes: mpsc::UnboundedReceiver<Change<SeenNode>>) {
        let (mut writes, mut alarm) = (FuturesUnordered::new(), None::<Instant>);
        context.input.mark_changed();
        loop {
            let mut is_news = true;
            tokio::select! {
                // Orders come first, so that no write starts after a pause.
                biased;
                open = context.input.changed() => match open {
                    Ok(()) => self.obey(context.input.borrow_and_update().clone()),
                    Err(_) => return,
                },
                Some(first) = writes.next() => {
                    let rest = std::iter::from_fn(|| writes.next().now_or_never().flatten());
                    for (name, answer) in std::iter::once::<(String, Answer)>(first).chain(rest) {
                        if matches!(answer, Answer::Written(_)) {
                            (context.tell)(ControllerEvent::Wrote);
                        }
                        self.planner.answered(&name, answer, Instant::now());
                    }
                }
                Some(change) = changes.recv() => is_news = self.notice(change),
                () = tokio::time::sleep_until(alarm.unwrap_or_else(Instant::now).into()), if alarm.is_some() => {}
            }
            while let Ok(change) = changes.try_recv() {
                is_news |= self.notice(change);
            }
            if is_news {
                let due = self.planner.writes(Instant::now());
                writes.extend(due.into_iter().map(|(name, patch)| write(&context.api, name, patch)));
                alarm = self.planner.wake_at();
                self.report(&*context.tell);
            }
        }
    }

    fn obey(&mut self, input: ControllerInput) {
        let wish = input.render_result.as_ref().and_then(|render_result| match &render_result.document.spec {
            Spec::NodePool(spec) => Some(wish(spec)),
            _ => None,
        });
        let mode = match input.mode {
            ControllerMode::Observe => PoolMode::Observe,
            ControllerMode::Keep => PoolMode::Keep,
            ControllerMode::Remove(removal) => PoolMode::Remove(removal),
        };
        self.planner.direct(wish, mode);
        if input.retries != self.input.retries {
            self.planner.retry();
        }
        self.input = input;
    }

    /// Whether anything may follow from it.
    fn notice(&mut self, change: Change<SeenNode>) -> bool {
        match change {
            Change::Seen(sight) => return self.planner.see(sight),
            Change::Gone(sight) => return self.planner.forget(&sight),
            Change::Listed(sights) => {
                self.planner.list(sights);
                self.view = View::Current;
            }
            Change::Resumed => self.view = View::Current,
            Change::Interrupted if self.view == View::Current => self.view = View::Interrupted,
            Change::Interrupted => {}
            Change::Lost(failure) => self.view = View::Lost(format!("cannot watch nodes: {}", failure.message)),
        }
        true
    }

    fn report(&mut self, tell: &(dyn Fn(ControllerEvent) + Send + Sync)) {
        for Warning { node, uid, note } in self.planner.take_warnings() {
            let subject = Subject { api_version: "v1", kind: NODE, name: node, uid };
            tell(ControllerEvent::Event(Some(subject), Event::warning(CHANGED, note)));
        }
        if let Some(status) = self.status().filter(|status| self.told.as_ref() != Some(status)) {
            tell(ControllerEvent::ControllerStatus(self.told.insert(status).clone()));
        }
    }

    fn status(&self) -> Option<ControllerStatus> {
        let standing = self.planner.standing();
        let details = [
            ("nodes", json!(standing.members)),
            ("readyNodeNum", json!(standing.ready)),
            ("unreadyNodeNum", json!(standing.members.len() - standing.ready)),
        ];
        let kind = Kind::from(NODE);
        let status = ControllerStatus {
            serial: self.input.serial,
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
            View::Interrupted if matches!(self.input.mode, ControllerMode::Remove(_)) => {
                Some(ControllerStatus { is_busy: true, ..status })
            }
            View::Current | View::Interrupted => Some(status),
            View::Lost(why) => Some(ControllerStatus {
                failure: Some(why.clone()),
                health: Health::Progressing(why.as_str().into()),
                members: Err(why.clone()),
                details: self.told.as_ref().map(|told| told.details.clone()).unwrap_or_default(),
                ..status
            }),
        }
    }
}

pub(crate) fn wish(spec: &NodePool) -> DesiredAttributes {
    let attributes = || Attributes {
        labels: spec.labels.clone(),
        annotations: spec.annotations.clone(),
        taints: spec
            .taints
            .iter()
            .map(|taint| (taint_id(&taint.key, taint.effect.name()), taint.value.clone()))
            .collect(),
    };
    DesiredAttributes { node_label: spec.node_label.clone(), attributes: spec.sync_attributes.then(attributes) }
}

async fn write(api: &Api, name: String, patch: Value) -> (String, Answer) {
    let answer = match api.merge(&format!("/api/v1/nodes/{}", encode(&name)), &patch, Query::WRITE).await {
        Ok(node) => Answer::Written(node),
        Err(refusal) if matches!(refusal.code, 404 | 409) => Answer::Outdated,
        Err(refusal) => Answer::Failed(refusal.to_string()),
    };
    (name, answer)
}
