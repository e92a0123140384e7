//! Ends the processes that a validator started and that left its process group, as a daemon does.
//!
//! Only Linux lets a program adopt them. Elsewhere, the group is all that is ended.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

/// The exit code of a shell's job that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

/// While this lives, orphans become this program's children. They end when it is dropped, or on Ctrl-C.
pub struct Orphanage {
    /// A shell can hand on children of its own, such as the `tee` in `> >(tee log)`.
    inherited: BTreeSet<i32>,
}

impl Orphanage {
    pub fn open() -> anyhow::Result<Self> {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let inherited = children();
        let spared = inherited.clone();
        crate::signals::on_stop(move || {
            // The validators' deaths are not their own failures, so nothing more is printed.
            let _silence = (std::io::stdout().lock(), std::io::stderr().lock());
            end_children(&spared);
            std::process::exit(INTERRUPTED);
        })?;
        Ok(Self { inherited })
    }
}

impl Drop for Orphanage {
    fn drop(&mut self) {
        end_children(&self.inherited);
    }
}

fn children() -> BTreeSet<i32> {
    let threads = fs::read_dir("/proc/self/task")
        .into_iter()
        .flatten()
        .flatten();
    let lists: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    lists
        .split_whitespace()
        .filter_map(|id| id.parse().ok())
        .collect()
}

/// Each round orphans the next generation.
fn end_children(spared: &BTreeSet<i32>) {
    loop {
        let ids = &children() - spared;
        let killed: Vec<Pid> = ids
            .into_iter()
            .filter_map(Pid::from_raw)
            .filter(|id| kill_process(*id, Signal::KILL).is_ok())
            .collect();
        if killed.is_empty() {
            return;
        }
        for id in killed {
            // It fails only if the child was reaped already.
            let _ = waitpid(Some(id), WaitOptions::empty());
        }
    }
}
