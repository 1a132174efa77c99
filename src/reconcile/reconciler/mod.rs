//! The reconciler: it passes each event to its part, and then takes one step through all parts in order.

mod state;
mod step;

pub(super) use state::{Message, Reconciler};
