//! Headless Chromium, driven over its DevTools pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

pub struct Browser {
    process: Child,
    answers: BufReader<ChildStdout>,
    session: Option<String>,
    events: Vec<Value>,
}

impl Browser {
    /// `CHROMIUM` names the program. Downloads go to `folder`.
    pub fn open(folder: &Path) -> Self {
        // Chromium reads descriptor 3 and writes 4. It will not start as root with its sandbox on.
        let script = r#"[ "$(id -u)" = 0 ] && root=--no-sandbox
            exec "${CHROMIUM:-chromium}" $root --headless --disable-gpu --disable-quic --no-first-run --disable-sync \
            --disable-background-networking --disable-component-update --remote-debugging-pipe --user-data-dir="$1" \
            3<&0 4>&1 >/dev/null 2>&1"#;
        let mut command = Command::new("sh");
        command.args(["-c", script, "sh"]).arg(folder.join("profile"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut browser = Self {
            answers: BufReader::new(process.stdout.take().unwrap()),
            process,
            session: None,
            events: Vec::new(),
        };
        browser.call(
            "Browser.setDownloadBehavior",
            json!({"behavior": "allow", "downloadPath": folder, "eventsEnabled": true}),
        );
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].clone();
        let attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = attached["sessionId"].as_str().map(String::from);
        ["Page.enable", "Network.enable", "Runtime.enable"]
            .into_iter()
            .for_each(|method| drop(browser.call(method, json!({}))));
        browser
    }

    fn until(&mut self, is_awaited: impl Fn(&Value) -> bool) -> Value {
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium stopped; install it, or set CHROMIUM");
            let message: Value = serde_json::from_slice(&bytes).unwrap();
            assert_ne!(message["method"], "Runtime.exceptionThrown", "{message}");
            self.events.push(message.clone());
            if is_awaited(&message) {
                return message;
            }
        }
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
        let mut request = json!({"id": 1, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            request["sessionId"] = json!(session);
        }
        write!(self.process.stdin.as_mut().unwrap(), "{request}\0").unwrap();
        let answer = self.until(|message| message["id"] == 1);
        assert!(answer["error"].is_null() && answer["result"]["exceptionDetails"].is_null(), "{answer}");
        answer["result"].clone()
    }

    /// Waits for an event among those from number `since` on.
    fn wait(&mut self, since: usize, is_awaited: impl Fn(&Value) -> bool) {
        if !self.events[since..].iter().any(&is_awaited) {
            self.until(is_awaited);
        }
    }

    pub fn visit(&mut self, page: &Path) {
        let since = self.events.len();
        self.call("Page.navigate", json!({"url": format!("file://{}", page.display())}));
        self.wait(since, |event| event["method"] == "Page.loadEventFired");
    }

    pub fn evaluate(&mut self, script: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": script, "returnByValue": true, "userGesture": true}))["result"]["value"].clone()
    }

    pub fn click(&mut self, selector: &str) {
        self.evaluate(&format!("document.querySelector({selector:?}).click()"));
    }

    /// Types into a box and leaves it.
    pub fn fill(&mut self, selector: &str, text: &str) {
        self.evaluate(&format!("{{ const box = document.querySelector({selector:?}); box.value = {text:?}; box.dispatchEvent(new Event('change')) }}"));
    }

    pub fn download(&mut self, selector: &str) {
        let since = self.events.len();
        self.click(selector);
        self.wait(since, |event| {
            event["method"] == "Browser.downloadProgress" && event["params"]["state"] == "completed"
        });
    }

    /// The address of everything that the page has asked for.
    pub fn requests(&self) -> Vec<&str> {
        let sent = self.events.iter().filter(|event| event["method"] == "Network.requestWillBeSent");
        sent.filter_map(|event| event["params"]["request"]["url"].as_str()).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium quits when its pipe closes.
        drop(self.process.stdin.take());
        let _ = self.process.wait();
    }
}
