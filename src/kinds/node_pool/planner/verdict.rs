//! Where one node stands with a pool, and what is to be done about it.

use super::{Attributes, Node, SeenNode, edit::Edit, memo::PoolAnnotation};
use crate::model::{RecordName, Removal};

#[derive(Clone, Debug)]
pub(crate) struct Pool {
    pub name: String,
    pub record: RecordName,
}

/// What the document says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DesiredAttributes {
    pub node_label: String,
    /// `None` if the pool only reports.
    pub attributes: Option<Attributes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PoolMode {
    Observe,
    Keep,
    Remove(Removal),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Placement {
    #[default]
    Outside,
    Member,
    /// Its label has been changed to this pool, but it stays in its old one.
    Withheld,
    /// A member by its label, which a pool of another record or another `nodeLabel` had first.
    Contested,
}

/// What the node's present version does not show.
#[derive(Debug, Default)]
pub(super) struct Past {
    /// Its label was seen removed. A new one that comes before the release is written is no hop.
    pub was_unlabelled: bool,
    /// Its last memo. If someone wipes that, the pool's attributes must not pass for the node's own.
    pub memo: Option<PoolAnnotation>,
}

#[derive(Debug, Default)]
pub(super) struct Verdict {
    pub place: Placement,
    pub edit: Edit,
    /// The note of the Event that the edit raises.
    pub warning: Option<String>,
}

impl Past {
    pub fn note(&mut self, pool: &Pool, wish: Option<&DesiredAttributes>, node: &Node) {
        let names_pool = |memo: &PoolAnnotation| node.labels.get(&memo.node_label) == Some(&pool.name);
        let memo = node.memo_of(pool);
        let is_unlabelled = wish.is_some_and(|wish| !node.labels.contains_key(&wish.node_label));
        self.was_unlabelled = memo.is_some_and(|memo| !names_pool(memo)) && (self.was_unlabelled || is_unlabelled);
        self.memo = memo.cloned().or(self.memo.take().filter(|memo| node.memo.is_none() && names_pool(memo)));
    }
}

impl Pool {
    /// A node's name, and the patch that keeping the pool would now send it.
    pub fn patch_for(&self, wish: &DesiredAttributes, node: &serde_json::Value) -> Option<(String, serde_json::Value)> {
        let SeenNode { name, version, node, .. } = SeenNode::whole(node);
        let edit = self.judge(Some(wish), PoolMode::Keep, &node, &Past::default()).edit;
        edit.changes_attributes().then(|| (name, edit.patch(&node, &version)))
    }

    pub(super) fn judge(&self, wish: Option<&DesiredAttributes>, mode: PoolMode, node: &Node, past: &Past) -> Verdict {
        let own = node.memo_of(self);
        let verdict = match wish {
            Some(wish) => self.by_wish(wish, node, past),
            None => Verdict { place: own.map_or(Placement::Outside, |_| Placement::Member), ..Verdict::default() },
        };
        let PoolMode::Remove(removal) = mode else { return verdict };
        let taken_back = own.filter(|_| removal == Removal::Delete);
        let edit = own.map(|_| Edit::to(node, &Attributes::default(), taken_back, None));
        Verdict { place: verdict.place, edit: edit.unwrap_or_default(), warning: None }
    }

    fn by_wish(&self, wish: &DesiredAttributes, node: &Node, past: &Past) -> Verdict {
        let label = node.labels.get(&wish.node_label);
        let is_labelled = label == Some(&self.name);
        let idle =
            |place| Verdict { place: if is_labelled { place } else { Placement::Outside }, ..Verdict::default() };
        let is_hop = |memo: &PoolAnnotation| memo.node_label == wish.node_label && memo.name != self.name;
        let (own, wanted) = match (node.memo_of(self), &node.memo, &wish.attributes) {
            (None, Some(other), _) if is_hop(other) => return idle(Placement::Withheld),
            (_, _, None) => return idle(Placement::Member),
            (None, Some(_), _) => return idle(Placement::Contested),
            (own, _, Some(wanted)) => (own, wanted),
        };
        let keep = |refused: Option<&String>| {
            let next = self.memo(wish, refused.cloned());
            let edit = Edit::to(node, wanted, own.or(past.memo.as_ref()), Some(next));
            let news = refused.filter(|_| own.is_some_and(|memo| memo.refused.as_ref() != refused));
            Verdict { place: Placement::Member, edit, warning: news.map(|other| self.refusal(wish, other)) }
        };
        let release = |warning| Verdict {
            place: Placement::Outside,
            edit: Edit::to(node, &Attributes::default(), own, None),
            warning,
        };
        match own {
            _ if is_labelled => keep(None),
            None => Verdict::default(),
            // It is the document that changed, not the node.
            Some(memo) if memo.node_label != wish.node_label => release(None),
            Some(_) if label.is_none() || past.was_unlabelled => release(Some(self.removal_reason(wish, None))),
            Some(_) => keep(label),
        }
    }

    fn memo(&self, wish: &DesiredAttributes, refused: Option<String>) -> PoolAnnotation {
        let (name, record, node_label) = (self.name.clone(), self.record.clone(), wish.node_label.clone());
        let [labels, annotations, taints] = Default::default();
        PoolAnnotation { name, record, node_label, labels, annotations, taints, refused }
    }

    fn refusal(&self, wish: &DesiredAttributes, other: &str) -> String {
        let (pool, label) = (&self.name, &wish.node_label);
        format!(
            "The node stays in pool {pool}: it may not hop to `{other}`. To move it, remove the label {label} first."
        )
    }

    pub(super) fn removal_reason(&self, wish: &DesiredAttributes, other: Option<&String>) -> String {
        let how = other.map_or("was removed".into(), |other| format!("was changed to `{other}`"));
        format!("The node has left pool {}: its label {} {how}.", self.name, wish.node_label)
    }
}
