//! One leader for each RepoConfig.
//!
//! The leader renews a Lease every `RENEW`, and may write for `TRUST` from the start of each renewal that succeeds. A
//! standby takes over once it has watched the Lease stand still for `DURATION`. No two machines' clocks are compared,
//! and the leader has stopped writing `DURATION - TRUST` before another starts.

mod client;
mod elector;
mod identity;
mod leadership;
mod rules;

use std::time::Duration;

pub(crate) use elector::LeaderElector;
pub(crate) use leadership::Leadership;

const RENEW: Duration = Duration::from_secs(2);
const TRUST: Duration = Duration::from_secs(10);
const DURATION: Duration = Duration::from_secs(15);
