//! Plain values that every other module shares.

mod annotation;
mod api_resources;
mod backoff;
mod chart;
mod chart_version;
mod destination;
mod diagnostic;
mod difference;
mod digest;
mod duration;
mod encoding;
mod fence;
pub(crate) mod foreign_marks;
#[cfg(test)]
pub(crate) mod fuzz;
pub(crate) mod health;
mod health_exprs;
mod hook;
mod id;
mod inventory;
pub(crate) mod json;
mod live;
mod lock;
pub(crate) mod marks;
mod member_kind;
pub(crate) mod names;
mod object;
mod policy;
mod references;
mod release;
pub(crate) mod release_secret;
mod repo_url;
mod request;
mod secrets;
mod selector;
mod version;
mod wanted;

pub(crate) use api_resources::{ApiResources, Capabilities, Resource, ServedKind};
pub(crate) use backoff::Backoff;
pub(crate) use chart::{Chart, ChartRange};
pub(crate) use chart_version::{VersionRange, is_exact};
pub(crate) use destination::{Destination, Escapes, has_variables};
pub(crate) use diagnostic::{Diagnostic, Position, explain, summarise};
pub(crate) use difference::{Action, Difference};
pub(crate) use digest::Digest;
pub(crate) use duration::{Period, parse_duration};
pub(crate) use encoding::{decode_base64, encode_base64};
pub(crate) use fence::{Fence, Timepoint};
pub(crate) use health::Health;
pub(crate) use health_exprs::{Expression, HealthExprs};
pub(crate) use hook::{Hook, Occasion, Phase};
pub(crate) use id::{ClusterName, DocumentId, DocumentKind, HOME, Kind, ObjectId, RecordName};
pub(crate) use inventory::{Hold, HoldReason, HookRun, InstallState, Inventory, JobResult, JobRun};
pub(crate) use live::{Cause, Change, Failure, HookMarks, Live, Membership, Owner, managers};
pub(crate) use lock::lock;
pub(crate) use marks::PruneMode;
pub(crate) use member_kind::MemberKind;
pub(crate) use names::Labels;
pub(crate) use object::{Object, Origin, Role};
pub(crate) use policy::{CheckedObject, HealthReading, HealthTarget, HealthWatch, Policy};
pub(crate) use references::references;
pub(crate) use release::{Release, ReleaseMark, ReleaseStatus, ReleaseSummary, Storage, Tests, split_release_id};
pub(crate) use repo_url::{GitRef, RepoList, RepoUrl, Scheme};
pub(crate) use request::{
    Apply, Create, HookApply, Installed, Outcome, Probe, ReleaseAction, ReleaseOutcome, ReleaseRequest, Removal,
    Remove, Request,
};
pub(crate) use secrets::{IDENTITY, Secrets, is_encrypted, scalar, was_decrypted};
pub(crate) use selector::Selector;
pub(crate) use version::{AppliedVersion, Version};
pub(crate) use wanted::Wanted;
