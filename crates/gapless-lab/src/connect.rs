//! Kafka Connect's REST API.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use ureq::{Agent, http::Request};

use crate::{wait_for, wait_until};

pub type ConnectorProperties = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Connect {
    url: String,
    agent: Agent,
}

impl Connect {
    pub fn new(url: String) -> Self {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_idle_connections(0)
            .timeout_global(Some(Duration::from_secs(100)))
            .build();
        let agent = config.into();
        Self { url, agent }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.send("GET", "/health", &Value::Null), Ok((200, _)))
    }

    /// Creates or reconfigures a connector, and waits for its task to run.
    pub fn register(&self, name: &str, properties: &ConnectorProperties) -> Result<()> {
        self.call("PUT", name, "/config", &json!(properties))?;
        self.wait_until_running(name)
    }

    /// A clean stop, after which the offset may be changed.
    pub fn stop(&self, name: &str) -> Result<()> {
        self.call("PUT", name, "/stop", &Value::Null)?;
        wait_until("the connector to stop", || {
            let status = self.status(name)?;
            Ok(status["connector"]["state"] == "STOPPED" && status["tasks"] == json!([]))
        })
    }

    pub fn resume(&self, name: &str) -> Result<()> {
        self.call("PUT", name, "/resume", &Value::Null)?;
        self.wait_until_running(name)
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        self.call("DELETE", name, "", &Value::Null).map(drop)
    }

    pub fn status(&self, name: &str) -> Result<Value> {
        self.call("GET", name, "/status", &Value::Null)
    }

    /// Fails with the task's own message if it fails instead.
    pub fn wait_until_running(&self, name: &str) -> Result<()> {
        wait_until("the connector's task to run", || {
            let task = &self.status(name)?["tasks"][0];
            if task["state"] == "FAILED" {
                let trace = task["trace"].as_str().unwrap_or_default();
                let causes = trace.lines().filter(|line| !line.starts_with('\t'));
                let causes: Vec<_> = causes.collect();
                bail!("the connector's task failed: {}", causes.join("\n"));
            }
            Ok(task["state"] == "RUNNING")
        })
    }

    /// The stored offset, such as `{"lsn_proc": 5120, "lsn_commit": 5000, …}`.
    pub fn offset(&self, name: &str) -> Result<Option<Value>> {
        let offsets = self.call("GET", name, "/offsets", &Value::Null)?;
        Ok(offsets.pointer("/offsets/0/offset").cloned())
    }

    /// Makes a stopped connector resume as if its last commit had ended at `lsn`.
    pub fn move_offset(&self, name: &str, lsn: u64) -> Result<()> {
        let mut offsets = self.call("GET", name, "/offsets", &Value::Null)?;
        let offset = offsets
            .pointer_mut("/offsets/0/offset")
            .context("the connector has no stored offset to move")?;
        *offset = json!({
            "lsn": lsn, "lsn_proc": lsn, "lsn_commit": lsn,
            "messageType": "COMMIT", "ts_usec": offset["ts_usec"],
        });
        self.call("PATCH", name, "/offsets", &offsets).map(drop)
    }

    /// Forgets a stopped connector's offset.
    pub fn reset_offset(&self, name: &str) -> Result<()> {
        self.call("DELETE", name, "/offsets", &Value::Null)
            .map(drop)
    }

    /// Retries while the worker rebalances, or has yet to read back a connector's status.
    fn call(&self, method: &str, name: &str, route: &str, body: &Value) -> Result<Value> {
        let path = format!("/connectors/{name}{route}");
        wait_for(&format!("Connect to answer {method} {path}"), || match self
            .send(method, &path, body)?
        {
            (200..300, reply) => Ok(Some(reply)),
            (409, _) => Ok(None),
            (404, _) if route == "/status" => Ok(None),
            (status, reply) => bail!(
                "Connect answered {status} to {method} {path}: {}",
                reply["message"].as_str().unwrap_or_default()
            ),
        })
    }

    fn send(&self, method: &str, path: &str, body: &Value) -> Result<(u16, Value)> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("content-type", "application/json");
        let mut response = match body {
            Value::Null => self.agent.run(request.body(())?),
            body => self.agent.run(request.body(body.to_string())?),
        }
        .with_context(|| format!("Connect did not answer {method} {path}"))?;
        let text = response.body_mut().read_to_string()?;
        let reply = serde_json::from_str(&text).unwrap_or_default();
        Ok((response.status().as_u16(), reply))
    }
}
