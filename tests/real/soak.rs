//! `gapless watch` under ten minutes of pgbench, while the connector and the broker restart.

use std::collections::BTreeSet;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use gapless_lab::postgres::{fallible_iterator::FallibleIterator, types::PgLsn};
use gapless_lab::{Server, Stack, StackOptions, wait_until};
use serde_json::Value;

const NAME: &str = "bench";
const MINUTES: u32 = 10;
const TRANSACTIONS_PER_SECOND: u32 = 200;

/// pgbench never writes two rows at one LSN, so the LSN names a change.
type Changes = BTreeSet<u64>;

struct Skip {
    /// The source's position once the connector had stopped.
    stopped_at: u64,
    ended_ms: i64,
}

struct Watch(Child);

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.0.kill();
    }
}

#[test]
#[ignore = "needs Docker, and takes twelve minutes"]
fn soak_names_exactly_what_the_topics_lack_in_flat_memory() -> Result<()> {
    let stack = Stack::start(&StackOptions::default())?;
    let mut session = stack.create_database(NAME)?;
    stack.exec(
        Server::Postgres,
        &["pgbench", "-U", "postgres", "--initialize", NAME],
    )?;
    let mut connector = Stack::connector_properties(NAME);
    connector.insert("table.include.list".into(), "public.pgbench_.*".into());
    connector.insert("topic.creation.default.partitions".into(), "3".into());
    connector.insert(
        "topic.creation.default.replication.factor".into(),
        "1".into(),
    );
    stack.connect().register(NAME, &connector)?;

    let folder = tempfile::tempdir()?;
    let mut watch = Watch(
        Command::new(env!("CARGO_BIN_EXE_gapless"))
            .args([
                "watch",
                "--format",
                "json",
                "--listen",
                "127.0.0.1:0",
                "--name",
                NAME,
            ])
            .args([
                "--connect",
                stack.connect().url(),
                "--brokers",
                &stack.bootstrap_servers(),
            ])
            .args(["--database", &stack.database_url(NAME)])
            .current_dir(&folder)
            .stdout(Stdio::piped())
            .spawn()?,
    );
    let output = watch.0.stdout.take().context("no pipe")?;
    let output = std::thread::spawn(|| timed_lines(output));
    wait_until("the witness and the end of the snapshot", || {
        Ok(session
            .query(
                "SELECT FROM pg_stat_replication WHERE state = 'streaming'",
                &[],
            )?
            .len()
            == 2)
    })?;
    session.batch_execute("SELECT pg_create_logical_replication_slot('truth', 'test_decoding')")?;

    let (mut memory_megabytes, mut skips) = (Vec::new(), Vec::new());
    std::thread::scope(|scope| {
        let load = format!(
            "pgbench -U postgres -n -c 8 -R {TRANSACTIONS_PER_SECOND} -T {} {NAME}",
            MINUTES * 60
        );
        let (stack, start) = (&stack, Instant::now());
        let pgbench = scope.spawn(move || stack.exec(Server::Postgres, &["sh", "-c", &load]));
        for minute in 1..=MINUTES {
            sleep(
                (start + Duration::from_secs(60) * minute)
                    .saturating_duration_since(Instant::now()),
            );
            memory_megabytes.push(resident_megabytes(&watch.0)?);
            if minute < MINUTES {
                skips.extend(disturb(stack, minute)?);
            }
        }
        println!("{}", pgbench.join().expect("pgbench's thread ends")?);
        anyhow::Ok(())
    })?;

    let gate = Command::new(env!("CARGO_BIN_EXE_gapless"))
        .args(["gate", "--name", NAME, "--connect", stack.connect().url()])
        .args([
            "--brokers",
            &stack.bootstrap_servers(),
            "--database",
            &stack.database_url(NAME),
        ])
        .current_dir(&folder)
        .output()?;
    assert_eq!(gate.status.code(), Some(1), "{gate:?}");
    Command::new("kill")
        .arg(watch.0.id().to_string())
        .status()?;
    let output = output.join().expect("the reader ends");

    let (arrived, sent_ms) = streamed(&stack)?;
    let committed = committed(&stack)?;
    let lost: Changes = committed.difference(&arrived).copied().collect();
    let (_, last) = output.last().context("no output")?;
    let findings = last["status"]["findings"].as_array().context("no report")?;
    let gaps: Vec<_> = findings
        .iter()
        .filter(|finding| finding["verdict"] == "gap")
        .collect();
    let missing = gaps
        .iter()
        .flat_map(|gap| gap["missing"].as_array().into_iter().flatten());
    let missing: Changes = missing
        .filter_map(|change| change["lsn"].as_u64())
        .collect();
    let delay_ms = |skip: &Skip| {
        let first_record_ms = sent_ms.range(skip.ended_ms..).next()?;
        let reports_it = |(_, line): &&(i64, Value)| {
            let finding = &line["finding"];
            finding["verdict"] == "gap" && finding["to"].as_u64() > Some(skip.stopped_at)
        };
        Some(output.iter().find(reports_it)?.0 - first_record_ms)
    };
    let delays_ms: Vec<_> = skips.iter().map(delay_ms).collect();
    println!(
        "{} changes, {} lost, {} named",
        committed.len(),
        lost.len(),
        missing.len()
    );
    println!("resident megabytes by minute: {memory_megabytes:?}");
    println!("milliseconds from the first record after a skip to its report: {delays_ms:?}");
    for finding in findings {
        println!("{} {}", finding["verdict"], finding["summary"]);
    }

    assert!(
        missing == lost,
        "{:?}",
        missing
            .symmetric_difference(&lost)
            .take(20)
            .collect::<Vec<_>>()
    );
    assert!(
        gaps.iter().all(|gap| gap["missing"][0].is_object()),
        "a gap names nothing"
    );
    assert!(
        delays_ms
            .iter()
            .all(|delay| delay.is_some_and(|ms| ms <= 2000))
    );
    let (first_half, second_half) = memory_megabytes.split_at(memory_megabytes.len() / 2);
    let peak = |half: &[u64]| half.iter().copied().max().unwrap_or_default();
    assert!(peak(second_half) <= peak(first_half) * 5 / 4);
    Ok(())
}

/// Every third minute the offset is moved ahead.
fn disturb(stack: &Stack, minute: u32) -> Result<Option<Skip>> {
    let connect = stack.connect();
    match minute {
        2 | 7 => stack
            .stop(Server::Kafka)
            .and_then(|()| stack.restart(Server::Kafka))?,
        4 => stack
            .kill(Server::Connect)
            .and_then(|()| stack.restart(Server::Connect))?,
        3 | 6 | 9 => {
            connect.stop(NAME)?;
            let stopped_at = source_position(stack)?;
            sleep(Duration::from_secs(1));
            connect.move_offset(NAME, source_position(stack)?)?;
            let skip = Skip {
                stopped_at,
                ended_ms: now_ms(),
            };
            return connect.resume(NAME).map(|()| Some(skip));
        }
        _ => connect.stop(NAME).and_then(|()| connect.resume(NAME))?,
    }
    Ok(None)
}

fn source_position(stack: &Stack) -> Result<u64> {
    let row = stack
        .database(NAME)?
        .query_one("SELECT pg_current_wal_lsn()", &[])?;
    Ok(row.get::<_, PgLsn>(0).into())
}

fn committed(stack: &Stack) -> Result<Changes> {
    let query = "SELECT lsn FROM pg_logical_slot_peek_changes('truth', NULL, NULL) WHERE data LIKE 'table public.pgbench%'";
    let mut session = stack.database(NAME)?;
    let rows = session.query_raw(query, [""; 0])?;
    Ok(rows
        .map(|row| Ok(u64::from(row.get::<_, PgLsn>(0))))
        .collect()?)
}

/// The streamed changes in the topics, and the times at which they were sent.
fn streamed(stack: &Stack) -> Result<(Changes, BTreeSet<i64>)> {
    let (mut changes, mut times_ms) = (Changes::new(), BTreeSet::new());
    stack.broker().read(
        |topic| topic.starts_with("bench.public."),
        |record| {
            let envelope: Value =
                serde_json::from_slice(&record.value.unwrap_or_default()).unwrap_or_default();
            if envelope["op"] != "r" {
                changes.extend(envelope["source"]["lsn"].as_u64());
                times_ms.extend(record.timestamp_ms);
            }
        },
    )?;
    Ok((changes, times_ms))
}

fn timed_lines(output: ChildStdout) -> Vec<(i64, Value)> {
    let values = serde_json::Deserializer::from_reader(std::io::BufReader::new(output)).into_iter();
    values
        .map(|value| (now_ms(), value.expect("the output is JSON")))
        .collect()
}

fn resident_megabytes(process: &Child) -> Result<u64> {
    let ps = Command::new("ps")
        .args(["-o", "rss=", "-p", &process.id().to_string()])
        .output()?;
    Ok(String::from_utf8(ps.stdout)?.trim().parse::<u64>()? / 1024)
}

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_millis() as i64
}
