//! A running `towline ui`.

use std::ops::Deref;
use std::process::Command;

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};

use super::{PATIENCE, Process, Value, World, wait_for};

/// Derefs to its [`Process`].
pub struct Ui {
    process: Process,
    client: Client,
    /// As printed, with the token.
    pub url: String,
    /// `http://127.0.0.1:PORT`.
    pub origin: String,
    pub token: String,
}

impl World {
    /// With the test's own user, who is an administrator.
    #[track_caller]
    pub fn ui(&self) -> Ui {
        Ui::start(&mut self.command(&["ui"]))
    }
}

impl Ui {
    /// Adds `--listen` to a `towline ui` command, and waits for the address that it prints.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let process = Process::spawn(command.args(["--listen", "127.0.0.1:0"]));
        let url = wait_for("towline ui to print its address", || {
            assert_eq!(process.code(), None, "towline ui has exited");
            process.stdout().strip_suffix('\n').map(String::from)
        });
        let (origin, token) = url.split_once("/?token=").unwrap();
        let client = Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap();
        Self { process, client, origin: origin.into(), token: token.into(), url }
    }

    /// It has no token yet.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.origin))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, Value) {
        Self::answer(self.request(Method::GET, path).bearer_auth(&self.token))
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> (u16, Value) {
        Self::answer(self.request(Method::POST, path).bearer_auth(&self.token).json(body))
    }

    /// The status, and the body as JSON or else as a string.
    #[track_caller]
    pub fn answer(request: RequestBuilder) -> (u16, Value) {
        let reply = request.send().unwrap();
        let (status, text) = (reply.status().as_u16(), reply.text().unwrap());
        (status, serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }
}

impl Deref for Ui {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
