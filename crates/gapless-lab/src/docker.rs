//! What the stack needs of Docker beyond testcontainers' blocking interface.

use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, anyhow};
use testcontainers::bollard::{
    Docker,
    query_parameters::{InspectImageOptions, KillContainerOptions},
};
use testcontainers::core::client::docker_client_instance;
use tokio::runtime::{Builder, Runtime};

/// The label on every container of a stack; its value is the stack's name.
pub const STACK_LABEL: &str = "gapless.stack";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .expect("a thread can be started")
});

pub struct Engine(Docker);

impl Engine {
    pub fn connect() -> Result<Self> {
        let ping = async {
            let docker = docker_client_instance().await?;
            tokio::time::timeout(Duration::from_secs(10), docker.ping()).await??;
            anyhow::Ok(Self(docker))
        };
        RUNTIME.block_on(ping).map_err(|cause| {
            anyhow!(
                "no Docker engine answers ({})\n\
                 The real stack runs in containers. Start Docker, or point DOCKER_HOST at an engine \
                 on this machine that you may use. Without --real, scenarios need no Docker.",
                cause.root_cause()
            )
        })
    }

    pub fn has_image(&self, name: &str) -> bool {
        let options: Option<InspectImageOptions> = None;
        RUNTIME
            .block_on(self.0.inspect_image(name, options))
            .is_ok()
    }

    /// SIGKILL, with no signal before it that a server could act on.
    pub fn kill(&self, container_id: &str) -> Result<()> {
        let options: Option<KillContainerOptions> = None;
        Ok(RUNTIME.block_on(self.0.kill_container(container_id, options))?)
    }
}

/// Removes a stack if this process ends without dropping it: on Ctrl-C, an abort or SIGKILL.
///
/// A shell waits for the end of a pipe that only this process holds. It tries twice, as a container
/// may have been half created.
pub struct Janitor(Option<Child>);

const SWEEP: &str = r#"
trap '' INT HUP TERM
read -r _
for _ in 1 2; do
    docker rm --force --volumes $(docker ps --all --quiet --filter "label=$1=$2")
    docker network rm "$2"
    sleep 2
done"#;

impl Janitor {
    pub fn watch(stack_name: &str) -> Self {
        let shell = Command::new("sh")
            .args(["-c", SWEEP, "gapless-janitor", STACK_LABEL, stack_name])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        Self(shell.ok())
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        if let Some(mut shell) = self.0.take() {
            // Waiting closes the pipe, so it also sweeps up after a start that failed half-way.
            std::thread::spawn(move || shell.wait());
        }
    }
}
