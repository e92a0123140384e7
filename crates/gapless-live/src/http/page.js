// @ts-check
"use strict";

const VERDICTS = ["complete", "unproven", "gap"];

/** @type {(id: string) => HTMLElement} */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(number: number, noun: string) => string} */
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @type {(bytes: number) => string} */
function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @type {(position: number, dialect: string) => string} */
function show(position, dialect) {
  if (position >= 2 ** 64) return "the end";
  if (dialect !== "postgres") return String(position);
  return [Math.floor(position / 2 ** 32), position % 2 ** 32].map((half) => half.toString(16).toUpperCase()).join("/");
}

/** @type {(id: string, rows: string[][]) => void} */
function fill(id, rows) {
  element(id).replaceChildren(...rows.map((texts) => {
    const row = document.createElement("tr");
    for (const text of texts) {
      Object.assign(row.insertCell(), { textContent: text, className: VERDICTS.includes(text) ? text : "" });
    }
    return row;
  }));
}

/** @type {(text: string, verdict: string) => void} */
function banner(text, verdict) {
  Object.assign(element("verdict"), { textContent: text, className: `banner ${verdict}` });
  document.body.classList.toggle("stale", !verdict);
}

/** @type {(status: any) => void} */
function render(status) {
  const { progress, vitals } = status;
  /** @type {(position: number) => string} */
  const at = (position) => show(position, status.dialect);
  const open = status.findings.filter((finding) => !finding.resolution).length;
  const detail = status.verdict === "complete" ? "every checked change is in the stream, in order"
    : open ? count(open, "open finding") : "every finding is repaired or acknowledged";
  banner(`${status.verdict}: ${detail}.`, open || status.verdict === "complete" ? status.verdict : "resolved");
  document.title = element("title").textContent = `Gapless: ${status.connector}`;

  const start = progress.snapshot_verified ? ", starting at a verified snapshot" : "";
  element("proven").textContent = progress.proven_from === null ? "nothing, as there is no witness"
    : `from ${at(progress.proven_from)} to ${at(progress.proven_through)}${start}`;
  element("checked").textContent = progress.checked_through === null ? "nothing" : at(progress.checked_through);
  element("lag").textContent = (vitals.lag_bytes === null ? "" : `${size(vitals.lag_bytes)} of log, `)
    + `${count(progress.waiting, "change")} on the way, ${count(vitals.lag_records, "record")} to read`;
  element("updated").textContent = new Date(vitals.updated_at).toLocaleString();

  fill("warnings", [
    ...Object.entries(vitals.problems).map(([part, cause]) => [part, cause, "The watcher keeps trying."]),
    ...status.warnings.map((warning) => [warning.kind, warning.summary, warning.advice]),
  ]);
  fill("findings", status.findings.map((finding) => [
    finding.id ? String(finding.id) : "", finding.verdict, `${at(finding.from)} to ${at(finding.to)}`, finding.summary,
    finding.resolution ? `${finding.resolution}. ${finding.note ?? ""}` : `open. ${finding.advice}`,
  ]));
  fill("tables", status.tables.map(({ table, verdict, snapshot_rows, changes }) => {
    const held = status.quarantine.find((quarantine) => quarantine.table === table);
    const quarantined = !held ? "" : held.whole_table ? "whole table" : count(held.keys, "key");
    return [table, verdict, snapshot_rows.toLocaleString("en"), changes.toLocaleString("en"), quarantined];
  }));
  fill("slots", vitals.slots.map(({ name, owner, state, retained_bytes, limit_bytes }) => [
    name, owner, state, size(retained_bytes),
    limit_bytes === null ? "no limit" : `${size(Math.max(0, limit_bytes - retained_bytes))} of ${size(limit_bytes)}`,
  ]));
}

/** @type {() => Promise<void>} */
async function refresh() {
  try {
    render(await (await fetch("summary", { signal: AbortSignal.timeout(5000) })).json());
  } catch {
    banner("The watcher does not answer. What follows is out of date.", "");
  }
  setTimeout(refresh, 1000);
}

refresh();
