//! Calls to Kafka Connect that return once they have taken effect.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use gapless_live::connect::{self, Connector};
use serde_json::{Value, json};

use crate::wait_until;

pub type ConnectorProperties = BTreeMap<String, String>;

/// The stack's worker. Every method takes a connector's name.
#[derive(Clone)]
pub struct Connect {
    url: String,
    client: connect::Connect,
}

impl Connect {
    pub(crate) fn new(url: &str) -> Self {
        let client = connect::Connect::new(url).expect("the stack's own address is a URL");
        Self {
            url: url.to_owned(),
            client,
        }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn connector(&self, name: &str) -> Connector {
        self.client.connector(name)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.client.connector_names().is_ok()
    }

    /// Creates or reconfigures a connector, and waits for its task to run.
    pub fn register(&self, name: &str, properties: &ConnectorProperties) -> Result<()> {
        self.connector(name).put_config(properties)?;
        self.wait_until_running(name)
    }

    /// A clean stop, after which the offset may be changed.
    pub fn stop(&self, name: &str) -> Result<()> {
        let connector = self.connector(name);
        connector.stop()?;
        wait_until("the connector to stop", || {
            Ok(connector.status()?.is_some_and(|status| {
                status.connector.state == "STOPPED" && status.tasks.is_empty()
            }))
        })
    }

    pub fn resume(&self, name: &str) -> Result<()> {
        self.connector(name).resume()?;
        self.wait_until_running(name)
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        self.connector(name).delete()
    }

    pub fn wait_until_running(&self, name: &str) -> Result<()> {
        wait_until("the connector's task to run", || self.task_runs(name))
    }

    /// A task that has failed is an error, with its own message.
    pub fn task_runs(&self, name: &str) -> Result<bool> {
        let Some(task) = self
            .connector(name)
            .status()?
            .and_then(|mut status| status.tasks.pop())
        else {
            return Ok(false);
        };
        if task.state == "FAILED" {
            let trace = task.trace.unwrap_or_default();
            let causes: Vec<_> = trace
                .lines()
                .filter(|line| !line.starts_with('\t'))
                .collect();
            bail!("the connector's task failed: {}", causes.join("\n"));
        }
        Ok(task.state == "RUNNING")
    }

    /// The stored offset, such as `{"lsn_proc": 5120, "lsn_commit": 5000, …}`.
    pub fn offset(&self, name: &str) -> Result<Option<Value>> {
        self.connector(name).offset(&self.topic_prefix(name)?)
    }

    /// Makes a stopped connector resume as if its last commit had ended at `lsn`.
    pub fn move_offset(&self, name: &str, lsn: u64) -> Result<()> {
        let offset = json!({"lsn": lsn, "lsn_proc": lsn, "lsn_commit": lsn, "messageType": "COMMIT", "ts_usec": 0});
        self.connector(name)
            .set_offset(&self.topic_prefix(name)?, &offset)
    }

    /// Forgets a stopped connector's offset.
    pub fn reset_offset(&self, name: &str) -> Result<()> {
        self.connector(name).reset_offsets()
    }

    fn topic_prefix(&self, name: &str) -> Result<String> {
        let prefix = self
            .connector(name)
            .config()?
            .and_then(|mut config| config.remove("topic.prefix"));
        prefix.with_context(|| format!("there is no Debezium connector named `{name}`"))
    }
}
