//! A ReplicaSet, which keeps a number of Pods or virtual machines.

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
    model::{MemberKind, RecordName},
    render::{RenderContext, Rendered},
};

pub(super) struct ReplicaSetKind;

impl Behavior for ReplicaSetKind {
    fn objects(&self, context: &RenderContext) -> Rendered {
        Ok(vec![placeholder(context.document)?])
    }

    fn run_controller(&self, context: ControllerContext) -> BoxFuture<'static, ()> {
        Box::pin(controller::run(context))
    }

    fn diff<'a>(&self, context: &'a DiffContext<'a>) -> BoxFuture<'a, Differences> {
        Box::pin(diff::diff(context))
    }

    fn marked_records<'a>(&self, api: &'a Api, is_home: bool) -> BoxFuture<'a, Result<Vec<RecordName>, ApiError>> {
        Box::pin(async move {
            let mut records = Vec::new();
            // Members are only ever in the home cluster.
            if is_home {
                for kind in MemberKind::ALL {
                    each_metadata(api, &kind.resource(), "", |member| records.extend(controller::record_of(member)))
                        .await?;
                }
            }
            Ok(records)
        })
    }
}
