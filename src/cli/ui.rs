//! `towline ui`.

use std::path::PathBuf;

use tokio::net::TcpListener;

use super::{Exit, flags::Global, output::print};
use crate::{
    config::{self, ConfigSources},
    daemon::Signals,
    model::names::is_loopback,
    web::ui::{self, Clusters, Token},
};

/// The same on every machine, so that an address can be shared.
const USUAL_ADDRESS: &str = "127.0.0.1:8484";

/// Serve the status page on this machine, with manifests, Events, logs and actions
///
/// It needs no running towline, and has the rights of your kubeconfig and no others. Open the address that it prints,
/// and keep its token to yourself.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline ui
  towline ui --context prod --listen 127.0.0.1:9000")]
pub(super) struct Ui {
    /// A loopback address to serve on [default: 127.0.0.1:8484, or a free port if that is taken]
    #[arg(long, env = "TOWLINE_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
    /// A config whose Clusters say how to reach the other clusters [default: the contexts with their names]
    #[arg(long, env = "TOWLINE_CONFIG", value_name = "PATH")]
    config: Option<PathBuf>,
}

async fn bind(address: &str) -> Result<TcpListener, Exit> {
    let open = || {
        Exit::Usage(format!("--listen: {address} is not loopback, and the page has your rights; use 127.0.0.1:PORT"))
    };
    if !is_loopback(address) {
        return Err(open());
    }
    let refused =
        |error| Exit::Usage(format!("cannot listen on {address}: {error}; give another HOST:PORT with --listen"));
    let listener = TcpListener::bind(address).await.map_err(refused)?;
    // `localhost` is whatever this machine says it is.
    if listener.local_addr().map_err(refused)?.ip().is_loopback() { Ok(listener) } else { Err(open()) }
}

impl Ui {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let listener = match bind(self.listen.as_deref().unwrap_or(USUAL_ADDRESS)).await {
            Err(_) if self.listen.is_none() => bind("127.0.0.1:0").await?,
            bound => bound?,
        };
        let address = listener.local_addr().map_err(|error| Exit::Failed(format!("cannot listen: {error}")))?;
        let load = |path| {
            let home = global.home();
            let name = String::new();
            let dirs = Vec::new();
            config::load(&ConfigSources { config: Some(path), repo: None, name, dirs, home, flux: None, argocd: None })
        };
        let clusters = Clusters::new(global.home(), self.config.map(load).transpose()?);
        // A kubeconfig that cannot be used is bad input, unlike a cluster that does not answer.
        let store = global.store().await?;
        clusters.home().await.map_err(Exit::Failed)?;
        let user = store.user().await.unwrap_or_else(|error| {
            tracing::warn!("the page cannot say who you are, since the cluster does not tell: {error}");
            None
        });
        let token = Token::random().map_err(Exit::Failed)?;
        let mut signals = Signals::catch().map_err(|error| Exit::Failed(format!("cannot catch signals: {error}")))?;
        print(&format!("http://{address}/?token={}\n", token.expose()))?;
        let user = user.unwrap_or_else(|| "an unknown user".into());
        tracing::info!("open that address; the page acts as {user} until you press Ctrl-C");
        tokio::select! {
            () = ui::serve(listener, clusters, user, token) => {}
            _ = signals.next() => {}
        }
        Ok(())
    }
}
