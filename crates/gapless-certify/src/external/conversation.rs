//! Questions and answers with one process, and what to tell its author when it breaks the protocol.

use std::time::{Duration, Instant};

use gapless_debezium::write_line;
use serde::Serialize;
use serde_json::Value;

use super::Program;
use super::process::{MAX_LINE_BYTES, Process, Silence};
use crate::protocol::{Reply, Request};

const MAX_ANSWER_LINES: usize = 20_000;
const MAX_ANSWER_BYTES: usize = 4 * MAX_LINE_BYTES;
const EXCERPT_CHARACTERS: usize = 300;
const STDERR_LINES: usize = 12;
const TIME_TO_LEAVE: Duration = Duration::from_secs(1);

/// A breach of the protocol, with the likely mistake.
pub struct Mistake {
    pub problem: String,
    pub help: String,
}

pub fn mistake<T>(problem: impl Into<String>, help: impl Into<String>) -> Result<T, Mistake> {
    Err(Mistake {
        problem: problem.into(),
        help: help.into(),
    })
}

pub struct Conversation {
    process: Process,
    timeout: Duration,
    /// Evidence waits here for the next question, so that it takes one write.
    unsent: Vec<u8>,
    last_sent: Vec<u8>,
    last_heard: Vec<u8>,
    asked: u64,
}

impl Conversation {
    pub fn open(program: &Program) -> std::io::Result<Self> {
        Ok(Self {
            process: Process::spawn(&program.name, &program.arguments)?,
            timeout: program.timeout,
            unsent: Vec::new(),
            last_sent: Vec::new(),
            last_heard: Vec::new(),
            asked: 0,
        })
    }

    pub fn tell(&mut self, message: &impl Serialize) {
        write_line(&mut self.unsent, message).expect("every message has a JSON form");
    }

    /// Hands each line before the answer to `hear`. An error is ready to be shown, and the process is then gone.
    pub fn ask(&mut self, hear: impl FnMut(Reply) -> Result<(), Mistake>) -> Result<(), String> {
        self.asked += 1;
        let mut lines = self.unsent.trim_ascii_end().rsplit(|byte| *byte == b'\n');
        self.last_sent = lines.next().unwrap_or_default().to_vec();
        self.last_heard.clear();
        self.tell(&Request::Ask(self.asked));
        self.process.send(std::mem::take(&mut self.unsent));
        self.listen(hear).map_err(|mistake| self.explain(mistake))
    }

    fn listen(
        &mut self,
        mut hear: impl FnMut(Reply) -> Result<(), Mistake>,
    ) -> Result<(), Mistake> {
        let deadline = Instant::now() + self.timeout;
        let mut bytes = 0;
        for _ in 0..MAX_ANSWER_LINES {
            self.last_heard = match self.process.next_line(deadline) {
                Ok(line) => line,
                Err(silence) => return self.unanswered(silence),
            };
            bytes += self.last_heard.len();
            if bytes > MAX_ANSWER_BYTES {
                break;
            }
            match parse(&self.last_heard)? {
                Some(Reply::Answer(number)) if number == self.asked => return Ok(()),
                Some(Reply::Answer(number)) => {
                    return mistake(
                        format!("gave answer {number} to question {}", self.asked),
                        "answer each `ask` once, with its own number, and answer nothing else",
                    );
                }
                Some(reply) => hear(reply)?,
                None => {}
            }
        }
        mistake(
            format!(
                "flooded its output: {MAX_ANSWER_LINES} lines or {} MB, and no answer",
                MAX_ANSWER_BYTES >> 20
            ),
            format!(
                "look for a loop that prints; the harness waits for {{\"answer\": {}}}",
                self.asked
            ),
        )
    }

    fn unanswered(&self, silence: Silence) -> Result<(), Mistake> {
        let asked = self.asked;
        match silence {
            Silence::TimedOut => mistake(
                format!("did not answer question {asked} within {:?}", self.timeout),
                format!(
                    "on {{\"ask\": {asked}}}, print {{\"answer\": {asked}}} with a line feed and flush standard output. \
                     Read line by line, not to the end of input. If it is only slow, raise --timeout"
                ),
            ),
            Silence::Exited(status) if status.success() => mistake(
                format!("exited before it answered question {asked}"),
                "keep reading until standard input closes; one more `ask` follows `end`",
            ),
            Silence::Exited(status) => mistake(
                format!("crashed ({status}) before it answered question {asked}"),
                if asked == 1 {
                    "check that the command runs by itself, and that it passes over messages that it does not know"
                } else {
                    "the usual causes: a tombstone's `payload` is null; heartbeats and markers have no `source`"
                },
            ),
            Silence::ClosedOutput => mistake(
                format!("closed its output before it answered question {asked}"),
                "keep standard output open until standard input closes",
            ),
        }
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// After the last answer. A validator that lingers is ended without blame.
    pub fn close(&mut self) -> Result<(), String> {
        self.process.close_input();
        self.see_off().map_err(|mistake| self.explain(mistake))
    }

    fn see_off(&mut self) -> Result<(), Mistake> {
        let deadline = Instant::now() + TIME_TO_LEAVE;
        loop {
            match self.process.next_line(deadline) {
                Ok(line) if line.trim_ascii().is_empty() => {}
                Ok(line) => {
                    self.last_heard = line;
                    return mistake(
                        "wrote a line after its last answer, where it counts for nothing",
                        "say findings and the verdict on `end`, before the answer; write logs to standard error",
                    );
                }
                Err(Silence::Exited(status)) if !status.success() => {
                    return mistake(
                        format!("crashed ({status}) after its last answer"),
                        "exit with 0 when standard input closes, whatever the verdict",
                    );
                }
                Err(_) => return Ok(()),
            }
        }
    }

    /// Ends the process.
    pub fn explain(&mut self, Mistake { problem, help }: Mistake) -> String {
        let mut lines = vec![format!("the validator {}", excerpt(problem.as_bytes()))];
        let mut field = |label: &str, text: String| {
            if !text.is_empty() {
                lines.push(format!("  {label:<11}{text}"));
            }
        };
        field("last sent", excerpt(&self.last_sent));
        field("it wrote", excerpt(&self.last_heard));
        let stderr = self.process.last_words();
        let tail = stderr
            .lines()
            .skip(stderr.lines().count().saturating_sub(STDERR_LINES));
        for (index, line) in tail.enumerate() {
            field(
                if index == 0 { "stderr" } else { "" },
                excerpt(line.as_bytes()),
            );
        }
        field("help", help);
        lines.join("\n")
    }
}

/// The start of a line, safe for a terminal.
fn excerpt(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(line.trim_ascii_end());
    let end = text
        .char_indices()
        .nth(EXCERPT_CHARACTERS)
        .map(|(index, _)| index);
    let shown = end.map_or(text.to_string(), |end| format!("{}…", &text[..end]));
    shown
        .replace('\t', " ")
        .replace(char::is_control, "\u{fffd}")
}

/// None for a blank line.
fn parse(line: &[u8]) -> Result<Option<Reply>, Mistake> {
    if line.len() == MAX_LINE_BYTES && !line.ends_with(b"\n") {
        return mistake(
            format!(
                "flooded its output: a line of more than {} MB",
                MAX_LINE_BYTES >> 20
            ),
            "end each message with a line feed",
        );
    }
    // PowerShell and .NET begin their output with a byte order mark.
    let line = line
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(line)
        .trim_ascii();
    if line.is_empty() {
        return Ok(None);
    }
    let error = match serde_json::from_slice(line) {
        Ok(reply) => return Ok(Some(reply)),
        Err(error) => error,
    };
    let Ok(value) = serde_json::from_slice::<Value>(line) else {
        let help = match line {
            [b'{'] => "print each message on one line, without indentation",
            [b'{', b'\'', ..] => "that looks like a Python dict: print `json.dumps(message)`",
            [b'{', ..] => "print one whole JSON object on each line",
            _ => "standard output is for the protocol alone: write logs to standard error",
        };
        return mistake("wrote a line that is not JSON", help);
    };
    let help = match value
        .as_object()
        .map(|object| object.iter().collect::<Vec<_>>())
        .as_deref()
    {
        Some([(key, body)]) if *key == "hello" && body.get("connector").is_some() => {
            "it echoes its input: write only what it finds, and the answers"
        }
        Some([(key, _)]) if *key == "hello" => "its `hello` has only `name`, `wants` and `offers`",
        Some([(key, _)]) if *key == "finding" => {
            r#"the least is {"finding": {"verdict": "gap", "from": 100, "to": 200}}, with LSNs as whole numbers"#
        }
        Some([_]) => "docs/certifying.md lists the messages and their fields",
        _ => {
            let help = r#"each line is an object with one key, such as {"answer": 1}"#;
            return mistake("wrote a line that is no message of the protocol", help);
        }
    };
    mistake(
        format!("wrote a line that the protocol does not allow: {error}"),
        help,
    )
}
