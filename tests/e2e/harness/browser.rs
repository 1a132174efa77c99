//! Headless Chromium, driven by the DevTools protocol over a pipe. It can reach only 127.0.0.1.

use std::cell::{Cell, RefCell};
use std::io::{BufRead, BufReader, Write};
use std::os::{fd::OwnedFd, unix::net::UnixStream};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use tempfile::TempDir;

use super::{PATIENCE, Process, Value, command, json, scratch, tool, wait_for};

const FLAGS: [&str; 12] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-lcd-text",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    pipe: RefCell<BufReader<UnixStream>>,
    calls: Cell<u64>,
    session: Option<Value>,
    /// Exceptions, and what the Content-Security-Policy refused.
    errors: RefCell<Vec<Value>>,
    _process: Process,
    _profile: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let ((ours, theirs), profile) = (UnixStream::pair().unwrap(), scratch());
        ours.set_read_timeout(Some(PATIENCE)).unwrap();
        // SAFETY: it takes nothing and cannot fail.
        let is_root = unsafe { libc::geteuid() } == 0;
        let process = Process::spawn(
            command("sh")
                .args(["-c", r#"exec "$0" "$@" 3<&0 4<&0 </dev/null"#])
                .arg(tool("chromium").canonicalize().unwrap())
                .args(FLAGS)
                // It does not start as root with its sandbox.
                .args(is_root.then_some("--no-sandbox"))
                .args([&format!("--user-data-dir={}", profile.path().display()), "about:blank"])
                .stdin(OwnedFd::from(theirs)),
        );
        let (pipe, (calls, session, errors)) = (BufReader::new(ours).into(), Default::default());
        let mut browser = Self { pipe, calls, session, errors, _process: process, _profile: profile };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = Some(attached["sessionId"].take());
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser.screen(1280, 800, "light");
        browser.call("Page.navigate", json!({"url": url}));
        browser
    }

    #[track_caller]
    fn call(&self, method: &str, params: Value) -> Value {
        let (id, mut pipe) = (self.calls.replace(self.calls.get() + 1), self.pipe.borrow_mut());
        let mut request = json!({"id": id, "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        pipe.get_mut().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            pipe.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has exited");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == id {
                assert!(message["error"].is_null(), "{request}: {message}");
                return message["result"].take();
            }
            let entry = &message["params"]["entry"];
            if message["method"] == "Runtime.exceptionThrown"
                || (entry["level"] == "error" && entry["source"] != "network")
            {
                self.errors.borrow_mut().push(message);
            }
        }
    }

    /// The value of a script, in which `$` and `$$` find one element and all.
    #[track_caller]
    pub fn eval(&self, script: &str) -> Value {
        let params = json!({"expression": script, "returnByValue": true, "includeCommandLineAPI": true});
        let mut answer = self.call("Runtime.evaluate", params);
        assert!(answer["exceptionDetails"].is_null(), "{script}: {answer:#}");
        answer["result"]["value"].take()
    }

    /// The visible text of each element that matches.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        serde_json::from_value(self.eval(&format!("$$({selector:?}).map((node) => node.innerText)"))).unwrap()
    }

    #[track_caller]
    pub fn wait_text(&self, selector: &str, parts: &[&str]) {
        wait_for(&format!("{parts:?} in {selector}"), || {
            self.assert_quiet();
            let text = self.texts(selector).join("\n");
            if parts.iter().all(|part| text.contains(part)) { Ok(()) } else { Err(text) }
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        let at = self.eval(&format!(
            "$({selector:?}).scrollIntoView({{block: 'nearest'}}); $({selector:?}).getBoundingClientRect().toJSON()"
        ));
        let [x, y] = ["x", "y"].map(|axis| at[axis].as_f64().unwrap() + 5.0);
        for kind in ["mousePressed", "mouseReleased"] {
            self.call(
                "Input.dispatchMouseEvent",
                json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1}),
            );
        }
    }

    /// One character, or a name such as `Enter`.
    pub fn press(&self, key: &str) {
        let text = if key == "Enter" {
            "\r"
        } else if key.len() == 1 {
            key
        } else {
            ""
        };
        self.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": key, "text": text}));
        self.call("Input.dispatchKeyEvent", json!({"type": "keyUp", "key": key}));
    }

    /// `scheme` is `light` or `dark`.
    pub fn screen(&self, width: u32, height: u32, scheme: &str) {
        let size = json!({
            "width": width, "height": height, "screenWidth": width, "screenHeight": height,
            "deviceScaleFactor": 1.5, "mobile": width < 600,
        });
        self.call("Emulation.setDeviceMetricsOverride", size);
        self.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    /// Writes `target/tmp/shots/NAME.png`.
    pub fn shoot(&self, name: &str) {
        let image = self.call("Page.captureScreenshot", json!({"optimizeForSpeed": true}));
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("shots");
        std::fs::create_dir_all(&folder).unwrap();
        let bytes = BASE64_STANDARD.decode(image["data"].as_str().unwrap()).unwrap();
        std::fs::write(folder.join(format!("{name}.png")), bytes).unwrap();
    }

    #[track_caller]
    pub fn assert_quiet(&self) {
        assert!(self.errors.borrow().is_empty(), "the console says: {:#}", json!(*self.errors.borrow()));
    }
}
