//! A tree of objects as text. What is healthy is folded, and a cause is said once, where it arises.

use super::{output::one_line, screen::Screen};
use crate::{
    model::names::counted,
    record::State,
    tree::{Node, NodeState, Tree},
};

const MOST_ROOTS: usize = 20;
const MOST_CHILDREN: usize = 3;

pub(super) fn tree_text(tree: &Tree, screen: Screen) -> String {
    let mut text = level(&tree.objects, tree.more, tree.ready_pods, None, 2, screen);
    for gap in &tree.gaps {
        text += &screen.indented(&format!("Not shown: {}", one_line(gap)), 2);
    }
    text
}

fn level(
    nodes: &[Node],
    more: usize,
    ready_pods: usize,
    parent: Option<&Node>,
    depth: usize,
    screen: Screen,
) -> String {
    let most = if parent.is_some() { MOST_CHILDREN } else { MOST_ROOTS };
    let others: Vec<_> = nodes.iter().filter(|node| !node.is_ready_pod()).collect();
    let (shown, rest) = others.split_at(others.len().min(most));
    let mut text: String = shown.iter().map(|node| lines(node, parent, depth, screen)).collect();
    let hidden = (nodes.len() + more).saturating_sub(ready_pods + shown.len());
    if hidden > 0 {
        // The worst come first, so what the tree left out is no worse than its last node.
        let is_ready = |node: &Node| node.worst() == NodeState::Ready;
        let all_ready = rest.iter().all(|node| is_ready(node)) && nodes.last().is_some_and(is_ready);
        text += &screen.indented(&format!("and {hidden} more{}", if all_ready { ", ready" } else { "" }), depth);
    }
    if ready_pods > 0 {
        text += &screen.indented(&counted(ready_pods, "healthy Pod"), depth);
    }
    text
}

fn lines(node: &Node, parent: Option<&Node>, depth: usize, screen: Screen) -> String {
    let (word, colour) = match node.state {
        NodeState::Ready => ("ready", State::Ready),
        NodeState::Held => ("held", State::Removed),
        NodeState::Progressing => ("progressing", State::Progressing),
        NodeState::Failing => ("failing", State::Failed),
    };
    let is_folded =
        node.children.iter().all(|child| child.worst() == NodeState::Ready) && node.state <= NodeState::Held;
    let is_cause_below = !is_folded && node.children.iter().any(|child| child.cause == node.cause);
    let mut line = node.kind.name().to_owned();
    if !node.namespace.is_empty() && parent.is_none() {
        line += &format!("/{}", node.namespace);
    }
    line += &format!("/{}: ", node.name);
    let mut facts = vec![word.to_owned()];
    // The cause of a Pod, or of a ReplicaSet that is refused, says all that its message does.
    if !node.message.is_empty() && (node.cause.is_empty() || is_cause_below || !repeats(node)) {
        facts.push(node.message.clone());
    }
    if is_folded && pods_below(node) > 0 {
        facts.push(counted(pods_below(node), "healthy Pod"));
    }
    let head = screen.indented(&one_line(&(line + &facts.join(", "))), depth);
    // A name has no space, so the word that follows the first is the state.
    let after_name = head[depth..].find(char::is_whitespace).map_or(0, |at| depth + at);
    let mut text = head[..after_name].to_owned() + &head[after_name..].replacen(word, &screen.tint(colour, word), 1);
    if !node.cause.is_empty() && !is_cause_below {
        text += &screen.indented(&one_line(&node.cause), depth + 4);
    }
    if !is_folded {
        text += &level(&node.children, node.more, node.ready_pods, Some(node), depth + 2, screen);
    }
    text
}

fn repeats(node: &Node) -> bool {
    let detail = node.cause.split_once(": ").map_or(&*node.cause, |(_, detail)| detail);
    let start = &detail[..detail.floor_char_boundary(40)];
    node.kind.as_str() == crate::tree::POD || node.message.contains(start)
}

fn pods_below(node: &Node) -> usize {
    node.ready_pods + node.children.iter().map(pods_below).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(kind: &str, name: &str, state: NodeState, message: &str, cause: &str, children: Vec<Node>) -> Node {
        Node {
            kind: kind.into(),
            namespace: "shop".into(),
            name: name.into(),
            state,
            message: message.into(),
            cause: cause.into(),
            containers: Vec::new(),
            ready_pods: children.iter().filter(|child| child.is_ready_pod()).count(),
            children,
            more: 0,
        }
    }

    fn ready(kind: &str, name: &str, children: Vec<Node>) -> Node {
        node(kind, name, NodeState::Ready, "", "", children)
    }

    #[test]
    fn what_is_healthy_is_folded_and_a_cause_is_said_where_it_arises() {
        let cause = "container api: exited\u{1b}[2J\nwith code 1";
        let mut pods = vec![node("Pod", "api-1", NodeState::Failing, "a container keeps crashing", cause, vec![]); 5];
        pods.extend(vec![ready("Pod", "api-2", vec![]); 2]);
        let objects = vec![
            node("StatefulSet.apps", "api", NodeState::Progressing, "2 of 7 pods are ready", cause, pods),
            ready("Deployment.apps", "db", vec![ready("ReplicaSet.apps", "db-1", vec![ready("Pod", "db", vec![])])]),
        ];
        let tree = Tree { objects, more: 4, gaps: vec!["cannot list secrets: forbidden".into()], ready_pods: 0 };
        let pod = "    Pod/api-1: failing\n        container api: exited [2J with code 1\n";
        let expected = format!(
            "  StatefulSet/shop/api: progressing, 2 of 7 pods are ready\n{}    and 2 more\n    2 healthy Pods\n  \
             Deployment/shop/db: ready, 1 healthy Pod\n  and 4 more, ready\n  Not shown: cannot list secrets: forbidden\n",
            pod.repeat(3)
        );
        assert_eq!(tree_text(&tree, Screen::default()), expected);
        let narrow = tree_text(&tree, Screen { width: Some(40), ..Screen::default() });
        assert!(narrow.lines().all(|line| line.len() <= 40), "{narrow}");
    }

    #[test]
    fn the_state_is_coloured_and_not_a_name_like_it() {
        let tree = Tree { objects: vec![ready("Service", "ready", vec![])], ..Tree::default() };
        let text = tree_text(&tree, Screen { has_colour: true, ..Screen::default() });
        assert_eq!(text, "  Service/shop/ready: \u{1b}[32mready\u{1b}[0m\n");
    }
}
