//! Which clusters there are: those of the config, and those of the Secrets that it names.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
};

use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Api, Connection, ConnectionState, Member, Members,
    connect::settings,
    connector::Connector,
    fleet_secrets::{SecretCluster, SecretNews, follow_secrets, list_secrets},
    secret_kubeconfig::server_of,
};
use crate::{
    config::{ClusterConfig, ClusterSecretsSpec, ClusterSpec},
    model::{ClusterName, HOME, Labels, Window, lock},
    sys::task,
};

#[derive(Default)]
pub(crate) struct Fleet(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    members: watch::Sender<Members>,
    configured: BTreeMap<ClusterName, ClusterConfig>,
    /// By the name of each ClusterSecrets.
    followers: BTreeMap<String, Follower>,
    connectors: BTreeMap<ClusterName, RunningConnector>,
}

struct Follower {
    spec: ClusterSecretsSpec,
    /// By each Secret's id.
    found: BTreeMap<String, SecretCluster>,
    _task: AbortOnDropHandle<()>,
}

struct RunningConnector {
    spec: watch::Sender<Result<ClusterSpec, String>>,
    reload: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

/// What one name stands for.
struct Definition<'a> {
    labels: &'a Labels,
    windows: &'a [Window],
    spec: Result<ClusterSpec, String>,
}

impl Fleet {
    /// Whether the home cluster's kubeconfig is usable. Another's only makes that cluster unreachable.
    pub async fn check(clusters: &BTreeMap<ClusterName, ClusterConfig>) -> Result<(), String> {
        settings(&clusters[HOME].spec).await.map(drop)
    }

    pub fn members(&self) -> watch::Receiver<Members> {
        lock(&self.0).members.subscribe()
    }

    pub fn configure(
        &self,
        clusters: &BTreeMap<ClusterName, ClusterConfig>,
        secrets: &BTreeMap<String, ClusterSecretsSpec>,
    ) {
        let mut state = lock(&self.0);
        let fleet = Arc::downgrade(&self.0);
        state.configured.clone_from(clusters);
        // The clusters of a changed or renamed ClusterSecrets stay until the new selection is listed.
        let outdated = state.followers.extract_if(.., |name, follower| secrets.get(name) != Some(&follower.spec));
        let inherited: BTreeMap<_, _> = outdated.flat_map(|(_, follower)| follower.found).collect();
        for (name, spec) in secrets {
            if state.followers.contains_key(name) {
                continue;
            }
            let found = inherited.clone();
            let task = task::spawn(follow(fleet.clone(), name.clone(), spec.clone(), state.members.subscribe()));
            state
                .followers
                .insert(name.clone(), Follower { spec: spec.clone(), found, _task: AbortOnDropHandle::new(task) });
        }
        state.update(&fleet, None);
    }

    /// Reads the kubeconfigs that `changed` picks again, and tries the clusters that are down now.
    pub fn reload(&self, changed: impl Fn(&ClusterSpec) -> bool) {
        let state = lock(&self.0);
        let members = state.members.borrow();
        for (name, connector) in &state.connectors {
            if connector.spec.borrow().as_ref().is_ok_and(&changed) || members.get(name).is_some_and(Member::is_down) {
                connector.reload.notify_one();
            }
        }
    }
}

/// With `only`, that of one name. A Cluster of the config outranks a Secret.
fn definitions<'a>(
    configured: &'a BTreeMap<ClusterName, ClusterConfig>,
    followers: &'a BTreeMap<String, Follower>,
    only: Option<&ClusterName>,
) -> BTreeMap<&'a ClusterName, Definition<'a>> {
    let is_asked = |name: &ClusterName| only.is_none_or(|only| only == name);
    let mut all = BTreeMap::new();
    let mut first_ids = BTreeMap::new();
    let secrets = followers.values().flat_map(|follower| follower.found.values());
    for SecretCluster { id, name, labels, kubeconfig } in secrets.filter(|secret| is_asked(&secret.name)) {
        let first = *first_ids.entry(name).or_insert(id);
        let inline = match first == id {
            true => kubeconfig.clone(),
            false => Err(format!("both {first} and {id} define it; remove one")),
        };
        let spec = inline.map(|inline| ClusterSpec { inline: Some(inline), ..ClusterSpec::default() });
        all.insert(name, Definition { labels, windows: &[], spec });
    }
    for (name, ClusterConfig { labels, spec, windows }) in configured.iter().filter(|(name, _)| is_asked(name)) {
        all.insert(name, Definition { labels, windows, spec: Ok(spec.clone()) });
    }
    all
}

/// Whether a connection can stay while the new spec is tried, as when a Secret's credentials are rotated. If the Secret
/// names another server, its labels are that one's too, and must not reach the old cluster.
fn is_rotation(old: &Result<ClusterSpec, String>, new: &Result<ClusterSpec, String>) -> bool {
    let server = |spec: &Result<ClusterSpec, String>| server_of(spec.as_ref().ok()?.inline.as_ref()?);
    old == new || server(old).is_some_and(|old| Some(old) == server(new))
}

impl State {
    /// Brings the members and their connectors in line with the definitions, or with that of one name.
    fn update(&mut self, fleet: &Weak<Mutex<Self>>, only: Option<&ClusterName>) {
        let wanted = definitions(&self.configured, &self.followers, only);
        self.connectors.retain(|name, running| {
            only.is_some_and(|only| only != name)
                || wanted.get(name).is_some_and(|new| is_rotation(&running.spec.borrow(), &new.spec))
        });
        self.members.send_if_modified(|members| {
            let count = members.len();
            members.retain(|name, _| only.is_some_and(|only| only != name) || self.connectors.contains_key(name));
            let mut has_changed = members.len() < count;
            for (&name, Definition { labels, windows, .. }) in &wanted {
                let known = members.get(name);
                if known.is_none_or(|member| member.labels != **labels || member.windows != *windows) {
                    let state = known.map_or(ConnectionState::Connecting, |member| member.state.clone());
                    members
                        .insert(name.clone(), Member { labels: (*labels).clone(), windows: windows.to_vec(), state });
                    has_changed = true;
                }
            }
            has_changed
        });
        for (name, Definition { spec, .. }) in wanted {
            if let Some(running) = self.connectors.get(name) {
                running.spec.send_if_modified(|old| std::mem::replace(old, spec.clone()) != spec);
                continue;
            }
            let spec = watch::Sender::new(spec);
            let reload = Arc::<Notify>::default();
            let connector = Connector {
                name: name.clone(),
                spec: spec.subscribe(),
                members: self.members.clone(),
                reload: reload.clone(),
            };
            let fleet = fleet.clone();
            let task = task::spawn(connector.run(move |home| list_all_secrets(fleet.clone(), home)));
            self.connectors
                .insert(name.clone(), RunningConnector { spec, reload, _task: AbortOnDropHandle::new(task) });
        }
    }
}

fn take_news(fleet: &Weak<Mutex<State>>, follower: &str, news: SecretNews) {
    let Some(state) = fleet.upgrade() else { return };
    let mut state = lock(&state);
    let Some(Follower { found, .. }) = state.followers.get_mut(follower) else { return };
    let changed = match news {
        SecretNews::All(all) => {
            *found = all;
            return state.update(fleet, None);
        }
        SecretNews::One((id, Some(cluster))) => Some(found.entry(id).insert_entry(cluster).get().name.clone()),
        SecretNews::One((id, None)) => found.remove(&id).map(|cluster| cluster.name),
    };
    if let Some(name) = changed {
        state.update(fleet, Some(&name));
    }
}

/// Nothing is done until they are known: a rollout would go ahead without the clusters of its first stage.
async fn list_all_secrets(fleet: Weak<Mutex<State>>, home: Api) -> Result<(), String> {
    let specs = |state: Arc<Mutex<State>>| {
        Vec::from_iter(lock(&state).followers.iter().map(|(name, follower)| (name.clone(), follower.spec.clone())))
    };
    for (name, spec) in fleet.upgrade().map(specs).unwrap_or_default() {
        let news = list_secrets(&home, &spec).await;
        take_news(&fleet, &name, news.map_err(|error| format!("cannot list the ClusterSecrets {name}: {error}"))?);
    }
    Ok(())
}

/// Follows the Secrets in whichever cluster `home` is.
async fn follow(
    fleet: Weak<Mutex<State>>,
    name: String,
    spec: ClusterSecretsSpec,
    mut members: watch::Receiver<Members>,
) {
    let home_of = |all: &Members| all.get(HOME).and_then(Member::connection).cloned();
    loop {
        let up = members.wait_for(|all| home_of(all).is_some()).await.ok().and_then(|all| home_of(&all));
        let Some(home) = up else { return };
        let has_moved = |all: &Members| !home_of(all).as_ref().is_some_and(|it| Connection::is(it, &home));
        tokio::select! {
            () = Box::pin(follow_secrets(home.api.clone(), &spec, |news| take_news(&fleet, &name, news))) => {}
            _ = members.wait_for(has_moved) => {}
        }
    }
}
