//! A NodePool's I/O: one watch on nodes, and the patches that its planner asks for.

use std::time::Instant;

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::kinds::{ControllerContext, ControllerEvent, ControllerInput, ControllerMode, ControllerStatus};
use crate::{
    cluster::{Api, Query, Scope, follow},
    document::{NodePool, Spec},
    kinds::node_pool::planner::{
        Attributes, DesiredAttributes, PatchResult, Pool, PoolMode, PoolPlanner, SeenNode, Warning, taint_id,
    },
    model::{Change, Health, Kind, ObjectId, Resource},
    record::{Event, Subject},
    sys::net::encode,
};

const NODE: &str = "Node";
const CHANGED: &str = "NodePoolChanged";

/// How far the watch can be trusted.
#[derive(PartialEq)]
enum WatchState {
    Unlisted,
    Current,
    Interrupted,
    Lost(String),
}

struct NodePoolController {
    planner: PoolPlanner,
    input: ControllerInput,
    watch_state: WatchState,
    last_status: Option<ControllerStatus>,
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
        watch_state: WatchState::Unlisted,
        last_status: None,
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
        let mut writes = FuturesUnordered::new();
        let mut wake_at: Option<Instant> = None;
        context.input.mark_changed();
        loop {
            let mut has_changed = true;
            tokio::select! {
                // Input comes first, so that no write starts after a pause.
                biased;
                open = context.input.changed() => match open {
                    Ok(()) => self.take_input(context.input.borrow_and_update().clone()),
                    Err(_) => return,
                },
                Some(first) = writes.next() => {
                    let rest = std::iter::from_fn(|| writes.next().now_or_never().flatten());
                    for (name, result) in std::iter::once::<(String, PatchResult)>(first).chain(rest) {
                        if matches!(result, PatchResult::Written(_)) {
                            (context.send)(ControllerEvent::Wrote);
                        }
                        self.planner.finish_write(&name, result, Instant::now());
                    }
                }
                Some(change) = changes.recv() => has_changed = self.handle(change),
                () = tokio::time::sleep_until(wake_at.unwrap_or_else(Instant::now).into()), if wake_at.is_some() => {}
            }
            while let Ok(change) = changes.try_recv() {
                has_changed |= self.handle(change);
            }
            if has_changed {
                let due = self.planner.writes(Instant::now());
                writes.extend(due.into_iter().map(|(name, patch)| write(&context.api, name, patch)));
                wake_at = self.planner.wake_at();
                self.report(&*context.send);
            }
        }
    }

    fn take_input(&mut self, input: ControllerInput) {
        let desired = input.render_result.as_ref().and_then(|render_result| match &render_result.document.spec {
            Spec::NodePool(spec) => Some(desired_attributes(spec)),
            _ => None,
        });
        let mode = match input.mode {
            ControllerMode::Observe => PoolMode::Observe,
            ControllerMode::Keep => PoolMode::Keep,
            ControllerMode::Remove(removal) => PoolMode::Remove(removal),
        };
        self.planner.set_desired(desired, mode);
        if input.retries != self.input.retries {
            self.planner.retry();
        }
        self.input = input;
    }

    /// Passes a watch event to the planner. True if it may call for a write or a new status.
    fn handle(&mut self, change: Change<SeenNode>) -> bool {
        match change {
            Change::Seen(seen) => return self.planner.see(seen),
            Change::Gone(seen) => return self.planner.forget(&seen),
            Change::Listed(listed) => {
                self.planner.list(listed);
                self.watch_state = WatchState::Current;
            }
            Change::Interrupted if self.watch_state == WatchState::Current => {
                self.watch_state = WatchState::Interrupted
            }
            Change::Resumed => self.watch_state = WatchState::Current,
            Change::Interrupted => {}
            Change::Lost(failure) => {
                self.watch_state = WatchState::Lost(format!("cannot watch nodes: {}", failure.message))
            }
        }
        true
    }

    fn report(&mut self, send: &(dyn Fn(ControllerEvent) + Send + Sync)) {
        for Warning { node, uid, note } in self.planner.take_warnings() {
            let subject = Subject { api_version: "v1", kind: NODE, name: node, uid };
            send(ControllerEvent::Event(Some(subject), Event::warning(CHANGED, note)));
        }
        if let Some(status) = self.status().filter(|status| self.last_status.as_ref() != Some(status)) {
            send(ControllerEvent::ControllerStatus(self.last_status.insert(status).clone()));
        }
    }

    fn status(&self) -> Option<ControllerStatus> {
        let pool = self.planner.status();
        let details = [
            ("nodes", json!(pool.members)),
            ("readyNodeNum", json!(pool.ready)),
            ("unreadyNodeNum", json!(pool.members.len() - pool.ready)),
        ];
        let kind = Kind::from(NODE);
        let status = ControllerStatus {
            serial: self.input.serial,
            is_busy: pool.is_busy,
            failure: pool.failure,
            health: pool.health,
            members: Ok(pool.marked.iter().map(|name| ObjectId::new(kind.clone(), "", name)).collect()),
            details: details.into_iter().map(|(key, value)| (key.into(), value)).collect(),
            conditions: pool.withheld.map(|message| ("NodesWithheld", CHANGED, message)).into_iter().collect(),
        };
        match &self.watch_state {
            WatchState::Unlisted => None,
            // A removal is not reported as done from a list that may be old.
            WatchState::Interrupted if matches!(self.input.mode, ControllerMode::Remove(_)) => {
                Some(ControllerStatus { is_busy: true, ..status })
            }
            WatchState::Current | WatchState::Interrupted => Some(status),
            WatchState::Lost(why) => Some(ControllerStatus {
                failure: Some(why.clone()),
                health: Health::Progressing(why.as_str().into()),
                members: Err(why.clone()),
                details: self.last_status.as_ref().map(|last_status| last_status.details.clone()).unwrap_or_default(),
                ..status
            }),
        }
    }
}

pub(crate) fn desired_attributes(spec: &NodePool) -> DesiredAttributes {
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

async fn write(api: &Api, name: String, patch: Value) -> (String, PatchResult) {
    let result = match api.merge(&format!("/api/v1/nodes/{}", encode(&name)), &patch, Query::WRITE).await {
        Ok(node) => PatchResult::Written(node),
        Err(error) if matches!(error.code, 404 | 409) => PatchResult::Outdated,
        Err(error) => PatchResult::Failed(error.to_string()),
    };
    (name, result)
}
