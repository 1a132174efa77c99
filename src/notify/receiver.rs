//! One receiver: what it wants, where it is, and one request to it. No error holds its URL, which is a secret.

use std::{collections::BTreeSet, time::Duration};

use aws_lc_rs::hmac;
use http::header;
use regex::Regex;
use serde_json::Value;
use url::Url;

use super::news::News;
use crate::{
    cluster::Api,
    config::NotifySpec,
    model::{Alert, EventKind, RecordName, Service, decode_base64, json::text, wildcard},
    sys::{credential_file, net},
};

const DEADLINE: Duration = Duration::from_secs(30);
const LONGEST_ANSWER: usize = 64 << 10;
const SLACK_MESSAGE_ERRORS: [&str; 4] = ["invalid_blocks", "invalid_blocks_format", "msg_too_long", "no_text"];
const ALERTS_PATH: &str = "/api/v2/alerts";

pub(super) struct Receiver {
    /// For the log and the metrics.
    pub name: String,
    pub service: Service,
    events: BTreeSet<EventKind>,
    origin: Origin,
}

enum Origin {
    Config(NotifySpec),
    Repository { alert: Box<Alert>, included: Vec<Regex>, excluded: Vec<Regex>, home: Api },
}

pub(super) struct Failure {
    pub why: String,
    pub retry_after: Option<Duration>,
    /// The message itself is refused, so that sending it again cannot help.
    pub is_final: bool,
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self { why, retry_after: None, is_final: false }
    }
}

impl Receiver {
    pub fn of_config(index: usize, spec: &NotifySpec) -> Self {
        Self {
            name: format!("notify[{index}]"),
            service: spec.service,
            events: spec.events.clone().unwrap_or(EventKind::USUAL.into()),
            origin: Origin::Config(spec.clone()),
        }
    }

    /// `home` reads its Secret.
    pub fn of_alert(alert: &Alert, home: &Api) -> Self {
        let compile = |patterns: &[String]| patterns.iter().filter_map(|it| wildcard::compile(it)).collect();
        let included = compile(&alert.included);
        let excluded = compile(&alert.excluded);
        let origin = Origin::Repository { alert: alert.clone().into(), included, excluded, home: home.clone() };
        Self { name: alert.name.clone(), service: alert.service, events: alert.events.clone(), origin }
    }

    pub fn alert(&self) -> Option<&Alert> {
        match &self.origin {
            Origin::Config(_) => None,
            Origin::Repository { alert, .. } => Some(alert),
        }
    }

    pub fn covers(&self, record: &RecordName) -> bool {
        self.alert()
            .is_none_or(|alert| record.document().map_or(alert.has_repository, |id| alert.documents.contains(&id)))
    }

    pub fn wants(&self, news: &News) -> bool {
        let passes = match &self.origin {
            Origin::Config(_) => true,
            Origin::Repository { included, excluded, .. } => {
                let matches = |pattern: &Regex| pattern.is_match(&news.cause);
                (included.is_empty() || included.iter().any(matches)) && !excluded.iter().any(matches)
            }
        };
        passes && self.events.contains(&news.kind) && self.covers(&news.record)
    }

    /// The URL, and the secret that goes with it. They are read for each request, so that a rotation holds at once.
    async fn address(&self) -> Result<(String, Option<String>), String> {
        let (alert, home) = match &self.origin {
            Origin::Repository { alert, home, .. } => (alert, home),
            Origin::Config(NotifySpec { url_file, secret_file, .. }) => {
                let read = |field: &str, path: &std::path::Path| match credential_file::read(path) {
                    Ok(text) if text.trim().is_empty() => Err(format!("its {field} is empty")),
                    read => read.map_err(|error| format!("cannot read its {field}: {error}")),
                };
                return Ok((
                    read("urlFile", url_file)?,
                    secret_file.as_deref().map(|it| read("secretFile", it)).transpose()?,
                ));
            }
        };
        let Some(id) = &alert.secret else { return Ok((alert.address.clone(), None)) };
        let path = format!("/api/v1/namespaces/{}/secrets/{}", net::encode(&id.namespace), net::encode(&id.name));
        let secret = Box::pin(home.find(&path)).await.map_err(|error| format!("cannot read {id}: {error}"))?;
        let secret = secret.ok_or_else(|| format!("{id} is missing; create it"))?;
        let key = |name: &str| String::from_utf8(decode_base64(secret["data"][name].as_str()?)?).ok();
        if alert.is_signed && key("token").is_none() {
            return Err(format!("{id} has no `token` to sign with; add one"));
        }
        Ok((key("address").unwrap_or(alert.address.clone()), key("token")))
    }

    pub async fn post(&self, payload: &Value) -> Result<(), Failure> {
        let late = |_| Err(format!("it gave no answer in {} s", DEADLINE.as_secs()).into());
        tokio::time::timeout(DEADLINE, self.exchange(payload)).await.unwrap_or_else(late)
    }

    async fn exchange(&self, payload: &Value) -> Result<(), Failure> {
        let (address, secret) = self.address().await?;
        let url = endpoint(self.service, &address)?;
        let body = payload.to_string();
        let mut request =
            net::client_for_post(&url)?.post(url.clone()).header(header::CONTENT_TYPE, "application/json");
        match (secret.as_deref().map(str::trim), self.service) {
            (Some(secret), Service::Webhook) if self.alert().is_none_or(|alert| alert.is_signed) => {
                let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body.as_bytes());
                request = request.header("x-signature", format!("sha256={}", hex::encode(signature)));
            }
            (Some(token), Service::Slack | Service::Alertmanager) => request = request.bearer_auth(token),
            _ => {}
        }
        let response = request.body(body).send().await.map_err(|error| unreachable(&url, error))?;
        let status = response.status();
        let headers = response.headers().clone();
        let answer = net::body(response, LONGEST_ANSWER).await.ok().flatten().unwrap_or_default();
        let answer = String::from_utf8_lossy(&answer);
        // Slack's Web API and Teams' connectors refuse with a 200.
        let refusal = serde_json::from_str::<Value>(&answer)
            .ok()
            .filter(|it| self.service == Service::Slack && it["ok"] == false);
        let why = match status.as_u16() {
            300..=399 => "it redirects; give the URL that it redirects to".into(),
            200..=299 if answer.contains("HTTP error 429") => "it limits the rate of messages".into(),
            200..=299 => match &refusal {
                None => return Ok(()),
                Some(refusal) => {
                    format!("it refused: {}", text(&refusal["error"]).replace(|c: char| !c.is_ascii_lowercase(), " "))
                }
            },
            401 | 403 | 404 | 410 => format!("it answered HTTP {status}; check that its URL is current"),
            _ => format!("it answered HTTP {status}"),
        };
        let is_about_message = refusal.is_some_and(|it| SLACK_MESSAGE_ERRORS.contains(&text(&it["error"])));
        let is_final = is_about_message || matches!(status.as_u16(), 400 | 413 | 422);
        let retry_after = net::retry_after(&headers).or_else(|| net::rate_limit(status, &headers, ""));
        Err(Failure { why, retry_after, is_final })
    }
}

fn unreachable(url: &Url, error: reqwest::Error) -> String {
    // An error about a certificate names the host, which may be the secret.
    let why = net::describe(&error.without_url());
    format!("it cannot be reached: {}", why.replace(url.host_str().unwrap_or("?"), "its host"))
}

fn endpoint(service: Service, address: &str) -> Result<Url, String> {
    let url = Url::parse(address.trim()).ok().filter(|url| matches!(url.scheme(), "https" | "http"));
    let mut url = url.ok_or("its address is no URL that starts with https:// or http://")?;
    let path = url.path().trim_end_matches('/').to_owned();
    match service {
        Service::Alertmanager => {
            let base = path.strip_suffix(ALERTS_PATH).or(path.strip_suffix("/api/v1/alerts")).unwrap_or(&path);
            url.set_path(&format!("{base}{ALERTS_PATH}"));
        }
        // Flux sends to Discord in Slack's format, so its users' addresses may end so.
        Service::Discord => url.set_path(path.strip_suffix("/slack").unwrap_or(&path)),
        Service::Slack | Service::Teams | Service::Webhook => {}
    }
    Ok(url)
}
