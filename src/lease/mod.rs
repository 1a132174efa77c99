//! One leader for each RepoConfig.
//!
//! The leader renews a Lease every `RENEW_INTERVAL`, and may write for `RENEW_DEADLINE` from the start of each renewal
//! that succeeds. A standby takes over once it has seen no renewal for `LEASE_DURATION`. No two machines' clocks are
//! compared, and the leader has stopped writing `LEASE_DURATION - RENEW_DEADLINE` before another starts.

mod client;
mod elector;
mod identity;
mod leadership;
mod replica;
mod rules;

pub(crate) use elector::LeaderElector;
pub(crate) use leadership::Leadership;
pub(crate) use replica::Replica;
