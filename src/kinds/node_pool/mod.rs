//! A NodePool, which keeps labels, annotations and taints on nodes.

pub(crate) mod controller;
mod diff;
pub(crate) mod planner;

use futures::future::BoxFuture;

use super::{
    ControllerContext,
    behavior::{Behavior, DiffContext, Differences},
    objects::placeholder,
};
use crate::{
    cluster::{Api, ApiError, each_metadata},
    model::{RecordName, Resource},
    render::{RenderContext, Rendered},
};

pub(super) struct NodePoolKind;

impl Behavior for NodePoolKind {
    fn objects(&self, context: &RenderContext) -> Rendered {
        Ok(vec![placeholder(context.document)?])
    }

    fn run_controller(&self, context: ControllerContext) -> BoxFuture<'static, ()> {
        Box::pin(controller::run(context))
    }

    fn diff<'a>(&self, context: &'a DiffContext<'a>) -> BoxFuture<'a, Differences> {
        Box::pin(diff::diff(context))
    }

    fn marked_records<'a>(&self, api: &'a Api, _is_home: bool) -> BoxFuture<'a, Result<Vec<RecordName>, ApiError>> {
        Box::pin(async move {
            let mut records = Vec::new();
            let nodes = Resource {
                kind: "Node".into(),
                version: "v1".into(),
                plural: "nodes".into(),
                namespaced: false,
                has_status: true,
            };
            each_metadata(api, &nodes, "", |node| records.extend(planner::record_of(node))).await?;
            Ok(records)
        })
    }
}
