//! The read-only status server: metrics, health, JSON, Server-Sent Events and the live page.

mod metrics;

use std::io::Write;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use tiny_http::{Header, Method, Request, Response, Server};

use crate::threads::{Stop, Threads, is_due};
use crate::watch::Latest;
use crate::{StateFile, Status, Watcher};

pub(crate) const STYLE: &str = include_str!("style.css");
const POLICY: &str = "default-src 'self'; frame-ancestors 'none'";
/// Each answer has a thread, so that a slow client delays no other.
const MOST_CLIENTS: usize = 64;
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A comment this often shows whether an event stream's client is still there.
const PING_INTERVAL: Duration = Duration::from_secs(10);
/// Checkpoints come each second, and less often only when they are slow.
const STALE_SECONDS: i64 = 60;

/// Serves until it is dropped.
pub struct StatusServer {
    _threads: Threads,
}

struct Site {
    latest: Latest,
    state: PathBuf,
    on_loopback: bool,
}

impl StatusServer {
    pub fn start(listener: &TcpListener, watcher: &Watcher) -> Result<Self> {
        let address: SocketAddr = listener.local_addr()?;
        let server =
            Server::from_listener(listener.try_clone()?, None).map_err(|error| anyhow!(error))?;
        let site = Arc::new(Site {
            latest: watcher.latest.clone(),
            state: watcher.state.clone(),
            on_loopback: address.ip().is_loopback(),
        });
        let threads = Threads::new();
        threads.spawn("http", move |stop| {
            while !stop.is_asked() {
                let Ok(Some(request)) = server.recv_timeout(POLL_INTERVAL) else {
                    continue;
                };
                if Arc::strong_count(&site) > MOST_CLIENTS {
                    let _ = request.respond(Response::empty(503));
                    continue;
                }
                let (site, stop) = (site.clone(), stop.clone());
                let _ = std::thread::Builder::new().spawn(move || site.answer(request, &stop));
            }
        })?;
        Ok(Self { _threads: threads })
    }
}

impl Site {
    fn answer(&self, request: Request, stop: &Stop) -> Result<()> {
        const TEXT: &str = "text/plain; charset=utf-8";
        const JSON: &str = "application/json";
        let status = self.latest.get();
        let (code, content_type, body) = match request.url().split('?').next().unwrap_or_default() {
            _ if self.on_loopback && !header(&request, "host").is_none_or(names_loopback) => {
                (403, TEXT, "Ask for localhost or 127.0.0.1.\n".into())
            }
            _ if ![Method::Get, Method::Head].contains(request.method()) => {
                (405, TEXT, "This server is read-only.\n".into())
            }
            "/events" if *request.method() == Method::Get => {
                return stream_findings(request, &self.state, stop);
            }
            "/" => (
                200,
                "text/html; charset=utf-8",
                include_str!("page.html").into(),
            ),
            "/page.js" => (
                200,
                "text/javascript; charset=utf-8",
                include_str!("page.js").into(),
            ),
            "/style.css" => (200, "text/css", STYLE.into()),
            "/status" => (200, JSON, serde_json::to_string(&*status)?),
            "/summary" => (200, JSON, summary(&status).to_string()),
            "/quarantine" => (200, JSON, serde_json::to_string(&status.quarantine)?),
            "/metrics" => (200, "text/plain; version=0.0.4", metrics::render(&status)),
            "/health" => {
                let healthy = is_healthy(&status);
                (
                    if healthy { 200 } else { 503 },
                    JSON,
                    json!({"healthy": healthy, "problems": status.vitals.problems}).to_string(),
                )
            }
            _ => (
                404,
                TEXT,
                "Try /, /status, /quarantine, /events, /metrics or /health.\n".into(),
            ),
        };
        let mut response = Response::from_string(body).with_status_code(code);
        for (name, value) in [
            ("content-type", content_type),
            ("cache-control", "no-store"),
            ("content-security-policy", POLICY),
        ] {
            response.add_header(
                Header::from_bytes(name, value).map_err(|()| anyhow!("invalid header"))?,
            );
        }
        Ok(request.respond(response)?)
    }
}

/// What the page shows: the status without its keys, of which there can be a million.
fn summary(status: &Status) -> Value {
    let report = &status.report;
    let findings = report.findings.iter().map(|one| {
        json!({
            "id": one.id, "verdict": one.verdict, "from": one.from, "to": one.to,
            "summary": one.summary, "advice": one.advice, "resolution": one.resolution, "note": one.note,
        })
    });
    let quarantine = status.quarantine.iter().map(|one| {
        json!({"table": one.table, "whole_table": one.whole_table, "keys": one.keys.len() + one.lost_deletes.len()})
    });
    json!({
        "connector": status.connector, "verdict": report.verdict, "dialect": report.dialect,
        "progress": report.progress, "tables": report.tables, "warnings": report.warnings,
        "findings": Value::from_iter(findings), "quarantine": Value::from_iter(quarantine), "vitals": status.vitals,
    })
}

/// Whether the watcher works and reaches its servers, whatever its verdict.
fn is_healthy(status: &Status) -> bool {
    status.vitals.problems.is_empty()
        && (chrono::Utc::now() - status.vitals.updated_at).num_seconds() < STALE_SECONDS
}

fn header<'a>(request: &'a Request, name: &'static str) -> Option<&'a str> {
    request
        .headers()
        .iter()
        .find(|header| header.field.equiv(name))
        .map(|header| header.value.as_str())
}

/// Findings hold row keys. A web page whose own name was pointed at loopback must not get them.
fn names_loopback(host: &str) -> bool {
    let name = host
        .rsplit_once(':')
        .filter(|_| !host.ends_with(']'))
        .map_or(host, |(name, _)| name);
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

fn stream_findings(request: Request, state: &Path, stop: &Stop) -> Result<()> {
    let mut sequence = header(&request, "last-event-id")
        .and_then(|id| id.trim().parse().ok())
        .unwrap_or(0);
    let (state, mut writer, mut pinged) = (
        StateFile::open(state)?,
        request.into_writer(),
        Instant::now(),
    );
    write!(
        writer,
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncache-control: no-store\r\ntransfer-encoding: chunked\r\n\r\n"
    )?;
    let mut send =
        |text: &str| write!(writer, "{:x}\r\n{text}\r\n", text.len()).and_then(|()| writer.flush());
    send("retry: 1000\n\n")?;
    loop {
        for announcement in state.announcements_after(sequence)? {
            sequence = announcement.sequence;
            send(&format!(
                "id: {sequence}\nevent: finding\ndata: {}\n\n",
                serde_json::to_string(&announcement)?
            ))?;
        }
        if is_due(&mut pinged, PING_INTERVAL) {
            send(":\n\n")?;
        }
        if !stop.sleep(POLL_INTERVAL) {
            return Ok(send("")?);
        }
    }
}
