//! A validator's process. No read or write waits past its deadline, and nothing in its group outlives it.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpgid};

pub const MAX_LINE_BYTES: usize = 32 << 20;
/// Enough for a usual answer to pass without a switch of threads for each line.
const LINES_AHEAD: usize = 6;
const STDERR_TAIL_BYTES: usize = 2000;
/// How often a silent process is checked for death: a grandchild can hold its output open.
const PULSE: Duration = Duration::from_millis(50);

/// Leads the process group, and ends it when its input closes. That happens however this program dies.
const WATCHDOG: &str = "trap '' HUP INT TERM; read _; kill -s KILL 0";

/// Why no line came.
pub enum Silence {
    TimedOut,
    Exited(ExitStatus),
    ClosedOutput,
}

pub struct Process {
    child: Child,
    watchdog: Child,
    input: Option<Sender<Vec<u8>>>,
    lines: Receiver<Vec<u8>>,
    stderr_tail: Arc<Mutex<VecDeque<u8>>>,
    stderr_reader: JoinHandle<()>,
}

impl Process {
    pub fn spawn(program: &OsString, arguments: &[OsString]) -> io::Result<Self> {
        let mut watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let spawned = Command::new(program)
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(Pid::from_child(&watchdog).as_raw_nonzero().get())
            .spawn();
        // `wait` closes the watchdog's input first.
        let mut child = spawned.inspect_err(|_| drop(watchdog.wait()))?;
        let stderr_tail = Arc::default();
        Ok(Self {
            input: Some(feed(child.stdin.take().expect("it is piped"))),
            lines: read_lines(child.stdout.take().expect("it is piped")),
            stderr_reader: keep_tail(
                child.stderr.take().expect("it is piped"),
                Arc::clone(&stderr_tail),
            ),
            stderr_tail,
            child,
            watchdog,
        })
    }

    /// Never blocks. If the process no longer reads, the wait for its answer says why.
    pub fn send(&self, bytes: Vec<u8>) {
        if let Some(input) = &self.input {
            let _ = input.send(bytes);
        }
    }

    /// The next line, with its line feed if it has one. A longer line than the limit comes in pieces.
    pub fn next_line(&mut self, deadline: Instant) -> Result<Vec<u8>, Silence> {
        let mut exited = None;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            match self.lines.recv_timeout(left.min(PULSE)) {
                Ok(line) => return Ok(line),
                Err(RecvTimeoutError::Disconnected) => {
                    let status = self.exit_status(left.min(Duration::from_secs(2)));
                    return Err(status.map_or(Silence::ClosedOutput, Silence::Exited));
                }
                // One more round lets its last lines through.
                Err(RecvTimeoutError::Timeout) => match exited {
                    Some(status) => return Err(Silence::Exited(status)),
                    None => exited = self.exit_status(Duration::ZERO),
                },
            }
        }
        Err(Silence::TimedOut)
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }

    fn exit_status(&mut self, patience: Duration) -> Option<ExitStatus> {
        wait_for(patience, || self.child.try_wait().ok().flatten())
    }

    /// Ends the process, and gives the last of what it wrote to standard error.
    pub fn last_words(&mut self) -> String {
        self.kill();
        wait_for(Duration::from_millis(500), || {
            self.stderr_reader.is_finished().then_some(())
        });
        let mut tail = self.stderr_tail.lock().expect("its reader does not panic");
        String::from_utf8_lossy(tail.make_contiguous()).into_owned()
    }

    /// The group's id stays ours until `drop` has waited for the watchdog.
    pub fn kill(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.watchdog), Signal::KILL);
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let _ = self.watchdog.wait();
        // A program that adopts orphans would otherwise collect a zombie for each grandchild.
        while waitpgid(Pid::from_child(&self.watchdog), WaitOptions::empty()).is_ok() {}
    }
}

fn wait_for<T>(patience: Duration, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match look() {
            None if start.elapsed() < patience => thread::sleep(Duration::from_millis(1)),
            seen => return seen,
        }
    }
}

fn feed(mut stdin: impl Write + Send + 'static) -> Sender<Vec<u8>> {
    let (sender, batches) = mpsc::channel::<Vec<u8>>();
    thread::spawn(move || batches.iter().try_for_each(|batch| stdin.write_all(&batch)));
    sender
}

fn read_lines(stdout: impl Read + Send + 'static) -> Receiver<Vec<u8>> {
    let (sender, lines) = mpsc::sync_channel(LINES_AHEAD);
    thread::spawn(move || {
        let mut stdout = BufReader::new(stdout);
        loop {
            let mut line = Vec::new();
            let read = stdout
                .by_ref()
                .take(MAX_LINE_BYTES as u64)
                .read_until(b'\n', &mut line);
            if !matches!(read, Ok(1..)) || sender.send(line).is_err() {
                return;
            }
        }
    });
    lines
}

fn keep_tail(
    mut stderr: impl Read + Send + 'static,
    tail: Arc<Mutex<VecDeque<u8>>>,
) -> JoinHandle<()> {
    thread::spawn(move || {
        let mut chunk = [0; 8192];
        while let (Ok(length @ 1..), Ok(mut tail)) = (stderr.read(&mut chunk), tail.lock()) {
            tail.extend(&chunk[..length]);
            let excess = tail.len().saturating_sub(STDERR_TAIL_BYTES);
            tail.drain(..excess);
        }
    })
}
