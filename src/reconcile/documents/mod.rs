//! A RepoConfig's documents: reading them from a commit, and rendering each for its clusters.

mod adopt;
mod argocd;
mod argocd_state;
mod bootstrap_objects;
mod children;
mod chosen;
mod cluster_render;
mod cluster_watches;
mod definers;
mod earlier_definition;
mod entry;
mod invalidate;
mod links;
mod own_source;
mod pinned;
mod reader;
mod reading;
mod recall;
mod remembered;
mod rendering;
mod seed;
mod state;
mod tree;
mod tree_state;

pub(super) use argocd_state::ArgoCdFacts;
pub(super) use entry::DocumentEntry;
pub(super) use recall::Recalled;
pub(super) use rendering::RenderTarget;
pub(super) use seed::Seed;
pub(super) use state::{ClusterLabels, DocumentEvent, Documents};
