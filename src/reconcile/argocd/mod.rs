//! What Argo CD keeps in the home cluster and a translation needs: projects, settings, logins and clusters.

mod reading;
mod state;

pub(super) use state::{ArgoCd, ArgoCdEvent};
