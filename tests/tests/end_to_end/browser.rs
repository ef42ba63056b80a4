//! Drives Chromium through ChromeDriver.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::{isolated, text};

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub fn client() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into()
}

pub struct Browser {
    driver: Child,
    session: String,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let mut driver =
            isolated("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines().map(Result::unwrap);
        let port = lines.find_map(|line| {
            Some(line.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned())
        });
        std::thread::spawn(move || lines.count());
        let profile = TempDir::new().unwrap();
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900";
        let mut flags = Vec::from_iter(flags.split_whitespace().map(str::to_owned));
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        let is_root = isolated("id").arg("-u").output().unwrap().stdout == b"0\n";
        if is_root {
            flags.push("--no-sandbox".to_owned());
        }
        let mut browser = Self {
            driver,
            session: format!("http://127.0.0.1:{}/session", port.unwrap()),
            _profile: profile,
        };
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", text(&session["sessionId"]));
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let mut answer =
            client().post(format!("{}{path}", self.session)).send(body.to_string()).unwrap();
        let text = answer.body_mut().read_to_string().unwrap();
        assert!(answer.status().is_success(), "{path} {body}: {text}");
        serde_json::from_str::<Value>(&text).unwrap()["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    pub fn text(&self, selector: &str) -> String {
        text(&self.evaluate(&format!("document.querySelector({}).innerText", json!(selector))))
            .to_owned()
    }

    fn find(&self, selector: &str) -> Value {
        self.post("/element", json!({"using": "css selector", "value": selector}))
    }

    /// Does something that leads to another page, and gives that page's address.
    pub fn navigating(&self, action: impl FnOnce(&Self)) -> String {
        self.evaluate("window.isOld = true");
        action(self);
        while self.evaluate("!window.isOld && document.readyState == 'complete'") != true {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        text(&self.evaluate("location.href")).to_owned()
    }

    pub fn press(&self, selector: &str, keys: &str) {
        self.post(
            &format!("/element/{}/value", text(&self.find(selector)[ELEMENT])),
            json!({"text": keys}),
        );
    }

    /// From one point to another, in pixels to the right of the element's middle.
    pub fn drag(&self, selector: &str, from: i32, to: i32) {
        let [start, end] = [from, to]
            .map(|x| json!({"type": "pointerMove", "origin": self.find(selector), "x": x, "y": 0}));
        let steps = json!([start, {"type": "pointerDown", "button": 0}, end, {"type": "pointerUp", "button": 0}]);
        self.post(
            "/actions",
            json!({"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]}),
        );
    }

    pub fn prefer(&self, scheme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.post(
            "/goog/cdp/execute",
            json!({"cmd": "Emulation.setEmulatedMedia", "params": features}),
        );
    }

    pub fn resize(&self, width: u32) {
        let metrics =
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.post(
            "/goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics}),
        );
    }

    /// Goes back to a page that `navigating` has left, which must come from the back-forward cache.
    pub fn back(&self) {
        self.post("/back", json!({}));
        assert_eq!(self.evaluate("window.isOld"), true);
    }

    /// Script errors, and requests that failed or were blocked.
    pub fn errors(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"}))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = client().delete(&self.session).call();
        let _ = self.driver.kill().and_then(|()| self.driver.wait());
    }
}
