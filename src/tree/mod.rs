//! One document's objects on one cluster, down to their Pods, with the health of each and the cause.
//!
//! `search` decides what to list, `read` lists it, and `build` makes the tree. Only `read` does I/O.

mod build;
mod item;
mod read;
mod search;
#[cfg(test)]
mod tests;

pub(crate) use read::read;
use serde::Serialize;

use crate::model::Kind;

pub(crate) const POD: &str = "Pod";

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Tree {
    /// The worst first.
    pub objects: Vec<Node>,
    /// How many were left out.
    pub more: usize,
    /// What could not be read, in sentences.
    pub gaps: Vec<String>,
    /// How many of its objects are ready Pods, with those that were left out.
    #[serde(skip)]
    pub ready_pods: usize,
}

/// It has nothing of the object's content.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Node {
    pub kind: Kind,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
    pub state: NodeState,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Its own, or that of its worst descendant. A ready object has none.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cause: String,
    /// Of a Pod, with the init containers last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<String>,
    /// These three are as in `Tree`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Node>,
    pub more: usize,
    #[serde(skip)]
    pub ready_pods: usize,
}

/// The worst is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum NodeState {
    Ready,
    Held,
    Progressing,
    Failing,
}

impl Node {
    /// The worst state of itself and its descendants.
    pub fn worst(&self) -> NodeState {
        self.children.iter().map(Self::worst).fold(self.state, Ord::max)
    }

    pub fn is_ready_pod(&self) -> bool {
        self.kind.as_str() == POD && self.worst() == NodeState::Ready
    }
}
