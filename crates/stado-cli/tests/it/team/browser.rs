//! Headless Chromium, by WebDriver. For a test with a network of its own, and so the usual port.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::call;
use crate::support::wait_until;

const DRIVER: &str = "http://127.0.0.1:9515";

pub struct Browser {
    driver: Child,
    session: String,
    _profile: TempDir,
}

impl Browser {
    pub fn new() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut driver = Command::new("chromedriver");
        driver.arg("--port=9515").env("HOME", profile.path()).env("TMPDIR", profile.path());
        let driver = driver.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        wait_until("the driver listens", || {
            call("GET", &format!("{DRIVER}/status"), None, None).is_some()
        });
        let mut args =
            vec!["--headless", "--disable-gpu", "--no-proxy-server", "--hide-scrollbars"];
        args.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({"capabilities": {"alwaysMatch": {
            "acceptInsecureCerts": true,
            "goog:chromeOptions": {"args": args},
            "goog:loggingPrefs": {"browser": "ALL"},
        }}});
        let made = call("POST", &format!("{DRIVER}/session"), None, Some(&wanted)).unwrap();
        assert_eq!(made.status, 200, "{}", made.text);
        let session =
            format!("{DRIVER}/session/{}", made.json()["value"]["sessionId"].as_str().unwrap());
        Self { driver, session, _profile: profile }
    }

    pub fn open(&self, url: &str) {
        self.post("url", &json!({"url": url}));
    }

    pub fn resize(&self, width: u32, height: u32) {
        let params =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.post(
            "goog/cdp/execute",
            &json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params}),
        );
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits until what a person sees in the element contains `part`.
    #[track_caller]
    pub fn wait_for(&self, selector: &str, part: &str) {
        let script = format!("document.querySelector('{selector}')?.innerText");
        let mut last = Value::Null;
        wait_until(&format!("{selector} shows `{part}`"), || {
            let text = self.evaluate(&script);
            if text != last {
                println!("{selector}: {text}");
            }
            last = text;
            last.as_str().is_some_and(|text| text.contains(part))
        });
    }

    pub fn click(&self, selector: &str) {
        self.post(&format!("element/{}/click", self.element(selector)), &json!({}));
    }

    pub fn type_into(&self, selector: &str, text: &str) {
        self.post(&format!("element/{}/value", self.element(selector)), &json!({"text": text}));
    }

    /// The console's messages since the last call.
    pub fn console_messages(&self) -> Value {
        self.post("se/log", &json!({"type": "browser"}))
    }

    pub fn screenshot(&self, to: &Path) {
        let shot = call("GET", &format!("{}/screenshot", self.session), None, None).unwrap().json();
        std::fs::write(to, BASE64_STANDARD.decode(shot["value"].as_str().unwrap()).unwrap())
            .unwrap();
    }

    fn element(&self, selector: &str) -> String {
        let found = self.post("element", &json!({"using": "css selector", "value": selector}));
        found.as_object().unwrap().values().next().unwrap().as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn post(&self, path: &str, body: &Value) -> Value {
        let answer = call("POST", &format!("{}/{path}", self.session), None, Some(body)).unwrap();
        assert_eq!(answer.status, 200, "{}", answer.text);
        answer.json()["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        call("DELETE", &self.session, None, None);
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
