//! `towline run`.

use std::time::Duration;

use super::{
    Exit,
    flags::{Global, Source, load_checked},
};
use crate::{
    daemon::{Daemon, Signals},
    model::parse_duration,
    sys::task,
    web,
};

/// Keep the clusters in line with git until stopped
///
/// SIGHUP reloads the config and fetches now. SIGTERM finishes the requests in flight and exits.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline run --repo https://github.com/acme/fleet.git
  towline run --config /etc/towline --listen 0.0.0.0:8080
  towline run --config /etc/towline --webhook-listen 0.0.0.0:8081")]
pub(super) struct Run {
    /// How often to fetch, where a RepoConfig does not say
    #[arg(long, env = "TOWLINE_INTERVAL", value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    interval: Duration,
    /// Where to serve the status page, /metrics, /healthz and /readyz
    #[arg(long, env = "TOWLINE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: String,
    /// Serve the page and /api only under this host name and loopback ones; repeat it, or use commas [default: any]
    #[arg(long, env = "TOWLINE_ALLOW_HOST", value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<web::Host>,
    /// Where to take GitHub's push webhooks, at /webhook [default: nowhere]
    #[arg(long, env = "TOWLINE_WEBHOOK_LISTEN", value_name = "ADDR")]
    webhook_listen: Option<String>,
    #[command(flatten)]
    source: Source,
}

async fn bind(flag: &str, address: &str) -> Result<tokio::net::TcpListener, Exit> {
    let full = if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.into() };
    let refused =
        |error| Exit::Usage(format!("cannot listen on {address}: {error}; give another HOST:PORT with {flag}"));
    let listener = tokio::net::TcpListener::bind(full).await.map_err(refused)?;
    let path = if flag == "--listen" { "" } else { "/webhook" };
    tracing::info!("listening on http://{}{path}", listener.local_addr().map_err(refused)?);
    Ok(listener)
}

impl Run {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let signals = Signals::catch().map_err(|error| Exit::Failed(format!("cannot catch signals: {error}")))?;
        let sources = self.source.sources(global)?;
        let config = load_checked(&sources).await?;
        let has_secret = config.repos.values().any(|repo| repo.spec.webhook_secret_file.is_some());
        let daemon = Daemon::new(sources, config, self.interval, global.work_dir()?);
        if let Some(address) = self.webhook_listen.as_deref().filter(|address| !address.is_empty()) {
            task::spawn(web::webhook::serve(
                bind("--webhook-listen", address).await?,
                daemon.followed_repos.subscribe(),
            ));
            if !has_secret {
                tracing::warn!("every webhook is refused until a RepoConfig has a webhookSecretFile");
            }
        }
        let listener = bind("--listen", &self.listen).await?;
        task::spawn(web::serve(listener, daemon.fleet.members(), daemon.followed_repos.subscribe(), self.allow_host));
        daemon.run(signals).await;
        Ok(())
    }
}
