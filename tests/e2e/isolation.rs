//! A server that hangs delays only the renders that need it.

use std::{
    io::ErrorKind,
    net::{TcpListener, TcpStream},
};

use crate::{
    fleet::{EVERYWHERE, configure, point},
    harness::*,
    helm,
};

/// A server that takes connections and never answers.
struct HungServer {
    listener: TcpListener,
    connections: Vec<TcpStream>,
}

impl HungServer {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { listener, connections: Vec::new() }
    }

    /// How many clients have connected so far.
    fn connections(&mut self) -> usize {
        while let Ok((connection, _)) = self.listener.accept() {
            connection.set_nonblocking(true).unwrap();
            self.connections.push(connection);
        }
        self.connections.len()
    }

    fn has_a_client_given_up(&mut self) -> bool {
        self.connections.iter_mut().any(|connection| {
            let drained = std::io::copy(connection, &mut std::io::sink());
            !drained.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        })
    }
}

fn deploy(w: &World, daemon: &Daemon, value: &str) {
    w.repo.write("chart/values.yaml", format!("value: {value}\n")).commit();
    daemon.hup();
    w.wait("ConfigMap/web-web", |object| object["data"]["value"] == value);
}

#[test]
fn a_hung_cluster_delays_no_other_clusters_chart() {
    let w = helm::world();
    let edge = Cluster::new();
    point(&w, "edge", &edge, &w.user);
    configure(&w, json!({}), &[("edge", "")]);
    let commit = w.repo.write("sync.yaml", manifest_sync("web", "chart") + EVERYWHERE).commit();
    let daemon = w.daemon();
    w.wait_ready(&commit);

    edge.freeze();
    for value in ["one", "two", "three"] {
        deploy(&w, &daemon, value);
    }
    // Had home waited for the lookup of the edge's capabilities, that lookup would have failed by now.
    let record = w.record(crate::pruning::WEB).to_string();
    assert!(!record.contains("cannot read the version and APIs"), "{record}");

    edge.thaw();
    edge.within(&w.name).wait("ConfigMap/web-web", |object| object["data"]["value"] == "three");
}

#[test]
fn a_hung_chart_repository_delays_no_other_chart_and_is_asked_once_for_its_index() {
    let w = helm::world();
    let mut server = HungServer::new();
    let repo = format!("http://{}", server.listener.local_addr().unwrap());
    // There are more of these than renders may run at once.
    for name in ["a", "b", "c", "d", "e"] {
        let helm = format!("  helm: {{repo: '{repo}', chart: {name}, version: 1.0.0}}\n");
        w.repo.write(&format!("{name}.yaml"), manifest_sync(name, "none").replace("  sourcePath: none\n", &helm));
    }
    w.repo.commit();
    let daemon = w.daemon();
    wait_for("a pull", || server.connections() >= 1);

    deploy(&w, &daemon, "new");
    assert!(!server.has_a_client_given_up(), "the local chart waited for a pull to time out");
    assert_eq!(server.connections(), 1);
}
