//! Decides whether one node is a member of a pool, and how to patch it.

use super::{
    Attributes, DesiredAttributes, Node, Pool, PoolMode, SeenNode,
    annotation::{OriginalValues, PoolAnnotation},
    edit::Edit,
};
use crate::model::Removal;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Placement {
    #[default]
    Outside,
    Member,
    /// The node's label has been changed to this pool, but the node stays in its old one.
    Withheld,
    /// A member by its label, which a pool of another record or another `nodeLabel` had first.
    Contested,
}

/// What the node's present version does not show.
#[derive(Debug, Default)]
pub(super) struct NodeHistory {
    /// The node's label was seen removed. A new label that comes before the release is written is no hop.
    pub was_unlabelled: bool,
    /// The node's last pool annotation. If someone wipes that, the pool's attributes must not pass for the node's own.
    pub annotation: Option<PoolAnnotation>,
}

#[derive(Debug, Default)]
pub(super) struct Decision {
    pub placement: Placement,
    pub edit: Edit,
    /// The note of the Event that the edit raises.
    pub warning: Option<String>,
}

impl NodeHistory {
    pub fn note(&mut self, pool: &Pool, desired: Option<&DesiredAttributes>, node: &Node) {
        let names_pool = |annotation: &PoolAnnotation| node.labels.get(&annotation.node_label) == Some(&pool.name);
        let annotation = node.annotation_of(pool);
        let is_unlabelled = desired.is_some_and(|desired| !node.labels.contains_key(&desired.node_label));
        self.was_unlabelled =
            annotation.is_some_and(|annotation| !names_pool(annotation)) && (self.was_unlabelled || is_unlabelled);
        self.annotation = annotation
            .cloned()
            .or(self.annotation.take().filter(|annotation| node.annotation.is_none() && names_pool(annotation)));
    }
}

impl Pool {
    /// A node's name, and the patch that keeping the pool would now send it.
    pub fn patch_for(
        &self,
        desired: &DesiredAttributes,
        node: &serde_json::Value,
    ) -> Option<(String, serde_json::Value)> {
        let SeenNode { name, version, node, .. } = SeenNode::whole(node);
        let edit = self.decide(Some(desired), PoolMode::Keep, &node, &NodeHistory::default()).edit;
        edit.changes_attributes().then(|| (name, edit.patch(&node, &version)))
    }

    pub(super) fn decide(
        &self,
        desired: Option<&DesiredAttributes>,
        mode: PoolMode,
        node: &Node,
        history: &NodeHistory,
    ) -> Decision {
        let own = node.annotation_of(self);
        let decision = match desired {
            Some(desired) => self.decide_membership(desired, node, history),
            None => {
                Decision { placement: own.map_or(Placement::Outside, |_| Placement::Member), ..Decision::default() }
            }
        };
        let PoolMode::Remove(removal) = mode else { return decision };
        let taken_back = if removal == Removal::Delete { own } else { None };
        let edit = own.map(|_| Edit::to(node, &Attributes::default(), taken_back, None));
        Decision { placement: decision.placement, edit: edit.unwrap_or_default(), warning: None }
    }

    fn decide_membership(&self, desired: &DesiredAttributes, node: &Node, history: &NodeHistory) -> Decision {
        let label = node.labels.get(&desired.node_label);
        let is_labelled = label == Some(&self.name);
        let idle = |placement| Decision {
            placement: if is_labelled { placement } else { Placement::Outside },
            ..Decision::default()
        };
        let is_hop =
            |annotation: &PoolAnnotation| annotation.node_label == desired.node_label && annotation.name != self.name;
        let (own, wanted) = match (node.annotation_of(self), &node.annotation, &desired.attributes) {
            (None, Some(other), _) if is_hop(other) => return idle(Placement::Withheld),
            (_, _, None) => return idle(Placement::Member),
            (None, Some(_), _) => return idle(Placement::Contested),
            (own, _, Some(wanted)) => (own, wanted),
        };
        let keep = |refused: Option<&String>| {
            let next = self.new_annotation(desired, refused.cloned());
            let edit = Edit::to(node, wanted, own.or(history.annotation.as_ref()), Some(next));
            let is_new_refusal = own.is_some_and(|annotation| annotation.refused.as_ref() != refused);
            let warning = match refused {
                Some(other) if is_new_refusal => Some(self.refusal_message(desired, other)),
                _ => None,
            };
            Decision { placement: Placement::Member, edit, warning }
        };
        let release = |warning| Decision {
            placement: Placement::Outside,
            edit: Edit::to(node, &Attributes::default(), own, None),
            warning,
        };
        match own {
            _ if is_labelled => keep(None),
            None => Decision::default(),
            // It is the document that changed, not the node.
            Some(annotation) if annotation.node_label != desired.node_label => release(None),
            Some(_) if label.is_none() || history.was_unlabelled => {
                release(Some(self.departure_message(desired, None)))
            }
            Some(_) => keep(label),
        }
    }

    fn new_annotation(&self, desired: &DesiredAttributes, refused: Option<String>) -> PoolAnnotation {
        let name = self.name.clone();
        let record = self.record.clone();
        let node_label = desired.node_label.clone();
        PoolAnnotation {
            name,
            record,
            node_label,
            labels: OriginalValues::new(),
            annotations: OriginalValues::new(),
            taints: OriginalValues::new(),
            refused,
        }
    }

    fn refusal_message(&self, desired: &DesiredAttributes, other: &str) -> String {
        let pool = &self.name;
        let label = &desired.node_label;
        format!(
            "The node stays in pool {pool}: it may not hop to `{other}`. To move it, remove the label {label} first."
        )
    }

    pub(super) fn departure_message(&self, desired: &DesiredAttributes, other: Option<&String>) -> String {
        let how = other.map_or("was removed".into(), |other| format!("was changed to `{other}`"));
        format!("The node has left pool {}: its label {} {how}.", self.name, desired.node_label)
    }
}
