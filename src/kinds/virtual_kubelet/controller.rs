//! Watches the node that a virtual kubelet registers. It writes nothing: the node is Liqo's.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::kinds::{ControllerContext, ControllerEvent, ControllerInput, ControllerMode, ControllerStatus};
use crate::{
    cluster::{Api, Scope, follow_named},
    document::Spec,
    model::{Change, Health, Membership, Resource, health::condition},
};

struct NodeWatch {
    node: String,
    /// `None` before the first list.
    health: watch::Receiver<Option<Health>>,
    _task: AbortOnDropHandle<()>,
}

pub(crate) async fn run(mut context: ControllerContext) {
    let mut node_watch = None::<NodeWatch>;
    loop {
        let input = context.input.borrow_and_update().clone();
        let node = node_name(&input);
        if node_watch.as_ref().map(|node_watch| &node_watch.node) != node.as_ref() {
            node_watch = node.map(|node| NodeWatch::start(context.api.clone(), node));
        }
        let health = match &mut node_watch {
            Some(node_watch) => node_watch.health.borrow_and_update().clone(),
            None => Some(Health::Progressing("its document is gone or cannot be read".into())),
        };
        if let Some(health) = health {
            let details = node_watch.iter().map(|node_watch| ("nodeName".into(), node_watch.node.as_str().into()));
            (context.send)(ControllerEvent::ControllerStatus(status(input.serial, health, details.collect())));
        }
        let health_changed =
            futures::future::OptionFuture::from(node_watch.as_mut().map(|node_watch| node_watch.health.changed()));
        tokio::select! {
            changed = context.input.changed() => if changed.is_err() { return },
            Some(Ok(())) = health_changed => {}
        }
    }
}

fn node_name(input: &ControllerInput) -> Option<String> {
    match &input.render_result.as_ref()?.document.spec {
        Spec::VirtualKubelet(spec) if !matches!(input.mode, ControllerMode::Remove(_)) => Some(spec.node_name()),
        _ => None,
    }
}

fn status(serial: u64, health: Health, details: BTreeMap<String, Value>) -> ControllerStatus {
    let members = Ok(Membership::default());
    ControllerStatus { serial, is_busy: false, failure: None, health, members, details, conditions: Vec::new() }
}

impl NodeWatch {
    fn start(api: Api, node: String) -> Self {
        let (sender, health) = watch::channel(None);
        let name = Arc::<str>::from(&*node);
        let version = "v1".into();
        let plural = "nodes".into();
        let resource = Resource { kind: "Node".into(), version, plural, namespaced: false, has_status: true };
        let scope = Scope { resource, namespace: String::new(), labels: String::new() };
        let task = crate::sys::task::spawn(async move {
            let is_ready = |node: Value| condition(&node["status"], "Ready")["status"] == "True";
            let send = |change| {
                // A heartbeat changes nothing, and so wakes nobody.
                if let new @ Some(_) = health_after(&name, change) {
                    sender.send_if_modified(|old| std::mem::replace(old, new.clone()) != new);
                }
            };
            follow_named(api, scope, Some(&name), is_ready, send).await;
        });
        Self { node, health, _task: AbortOnDropHandle::new(task) }
    }
}

/// `None` if the change says nothing of the node.
fn health_after(node: &str, change: Change<bool>) -> Option<Health> {
    let is_ready = match change {
        Change::Listed(nodes) => nodes.first().copied(),
        Change::Seen(is_ready) => Some(is_ready),
        Change::Gone(_) => None,
        Change::Interrupted | Change::Resumed => return None,
        Change::Lost(failure) => {
            return Some(Health::Progressing(format!("cannot read the node {node}: {}", failure.message).into()));
        }
    };
    Some(match is_ready {
        Some(true) => Health::Ready,
        Some(false) => Health::Progressing(format!("the node {node} is not Ready").into()),
        None => Health::Progressing(format!("the node {node} has not registered").into()),
    })
}
