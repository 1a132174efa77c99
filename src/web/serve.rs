//! Serving routes to clients that may be slow, silent or many.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    task::JoinHandle,
    time::{sleep, timeout},
};

use crate::sys::task;

/// The time allowed for a request's headers, and so also for an idle connection.
const HEADER_DEADLINE: Duration = Duration::from_secs(5);
/// The limit for each listener. Two of them leave most of the usual 1,024 file descriptors to the real work.
const MOST_CONNECTIONS: usize = 128;
const BUFFER: usize = 64 << 10;
const LINGER: Duration = Duration::from_secs(2);

/// At the limit, a new connection takes the place of an old one: making it wait would let idlers lock it out.
pub(super) async fn serve(listener: TcpListener, routes: Router) {
    let mut open: Vec<(IpAddr, JoinHandle<()>)> = Vec::new();
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        open.retain(|(_, task)| !task.is_finished());
        if open.len() >= MOST_CONNECTIONS {
            let (_, task) = open.remove(connection_to_evict(&open.iter().map(|(peer, _)| *peer).collect::<Vec<_>>()));
            task.abort();
            // Its socket is closed only once it has ended.
            task.await.ok();
        }
        open.push((peer.ip(), task::spawn(serve_connection(stream, routes.clone()))));
    }
}

/// The oldest connection of the peer that has the most.
fn connection_to_evict(oldest_first: &[IpAddr]) -> usize {
    let mut counts = BTreeMap::<_, usize>::new();
    for peer in oldest_first {
        *counts.entry(peer).or_default() += 1;
    }
    (0..oldest_first.len()).rev().max_by_key(|&index| counts[&oldest_first[index]]).unwrap_or(0)
}

async fn serve_connection(mut stream: TcpStream, routes: Router) {
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_DEADLINE)
        .max_buf_size(BUFFER)
        .serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(routes))
        .await;
    if let Err(error) = served {
        tracing::debug!("an HTTP connection ended: {error}");
    }
    // Closing with a refused body unread would reset the connection, and the client might never see the answer.
    if stream.shutdown().await.is_ok() {
        timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_greediest_peer_loses_its_oldest_connection() {
        let peers = |hosts: &[u8]| hosts.iter().map(|&host| IpAddr::from([127, 0, 0, host])).collect::<Vec<_>>();
        assert_eq!(connection_to_evict(&peers(&[1, 2, 3, 2])), 1);
        assert_eq!(connection_to_evict(&peers(&[3, 2, 1])), 0);
    }
}
