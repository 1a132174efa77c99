//! The HTTP client for one API server.
//!
//! Open connections are most of what a cluster costs in memory, and kube's own client has no settings for them. So
//! that is used only for what it alone can do: proxies, and a client certificate from an exec plugin.

use std::time::Duration;

use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::{Body, ConfigExt};
use tower::{BoxError, ServiceBuilder};

/// Longer than the heartbeat's interval, so that one connection stays.
const IDLE_LIFE: Duration = Duration::from_secs(20);
/// A connection's buffer grows to this with a large answer, and stays so for as long as a watch then lasts.
const LARGEST_BUFFER: usize = 16 << 10;

/// It blocks while it runs any exec plugin.
pub(super) fn build(mut config: kube::Config) -> kube::Result<kube::Client> {
    let login = config.auth_layer()?;
    if config.auth_info.exec.is_some() && login.is_none() {
        return config.try_into();
    }
    // The plugin has given a token. kube would run it twice more, only to see whether it gives a certificate.
    config.auth_info.exec = None;
    let namespace = config.default_namespace.clone();
    if config.proxy_url.is_some() {
        let anonymous = kube::Client::try_from(config)?;
        let send = tower::service_fn(move |request: http::Request<Body>| {
            let client = anonymous.clone();
            async move { client.send(request).await.map_err(BoxError::from) }
        });
        return Ok(kube::Client::new(ServiceBuilder::new().option_layer(login).service(send), namespace));
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    let http: legacy::Client<_, Body> = legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_LIFE)
        .http1_max_buf_size(LARGEST_BUFFER)
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let layers = ServiceBuilder::new().layer(config.base_uri_layer()).option_layer(login);
    let service = layers.layer(config.extra_headers_layer()?).map_err(BoxError::from).service(http);
    Ok(kube::Client::new(service, namespace))
}
