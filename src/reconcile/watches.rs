//! The watches that one planner asks for.

use std::{collections::BTreeMap, sync::Arc};

use tokio_util::task::AbortOnDropHandle;

use crate::{
    cluster::{self, Connection, Scope},
    model::{Change, Kind, Live, ObjectId, marks::OWNER_LABEL},
    plan::Planner,
    sys::task,
};

pub(super) struct WatchEvent {
    kind: Kind,
    serial: u64,
    change: Change<(ObjectId, Live)>,
}

pub(super) struct Watches {
    connection: Connection,
    send: Arc<dyn Fn(WatchEvent) + Send + Sync>,
    running: BTreeMap<u64, AbortOnDropHandle<()>>,
}

impl Watches {
    /// Whatever is sent must be passed to `handle`, in order.
    pub fn new(connection: &Connection, _repo_config: &str, send: impl Fn(WatchEvent) + Send + Sync + 'static) -> Self {
        Self { connection: connection.clone(), send: Arc::new(send), running: BTreeMap::new() }
    }

    pub fn handle(&mut self, WatchEvent { kind, serial, change }: WatchEvent, planner: &mut Planner) {
        planner.observe(&kind, serial, change);
    }

    /// Call it before the planner is asked what to do, and again afterwards.
    pub fn update(&mut self, planner: &mut Planner) {
        planner.take_interests();
        planner.needs_all_objects();
        let mut old = std::mem::take(&mut self.running);
        for (serial, resource) in planner.watches().filter(|(_, resource)| !resource.kind.is_placeholder()) {
            let start = || {
                let scope = Scope { resource: resource.clone(), namespace: String::new(), labels: OWNER_LABEL.into() };
                let (api, send, kind) = (self.connection.api.clone(), self.send.clone(), resource.kind.clone());
                AbortOnDropHandle::new(task::spawn(async move {
                    let tell = |change| send(WatchEvent { kind: kind.clone(), serial, change });
                    cluster::follow(api, scope, |object| Live::read(&kind, &object), tell).await;
                }))
            };
            let watch = old.remove(&serial).unwrap_or_else(start);
            self.running.insert(serial, watch);
        }
    }
}
