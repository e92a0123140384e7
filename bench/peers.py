"""What people use today on a dump. `peers.py NAME DUMP` prints the seconds that the work took, without start-up."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import duckdb  # type: ignore[import-not-found, unused-ignore]
import msgspec  # type: ignore[import-not-found, unused-ignore]

COUNT_QUERY = """
WITH records AS (
    SELECT json_extract_string(payload, ['$.transaction.id', '$.transaction.total_order', '$.id', '$.event_count']) AS field
    FROM read_json(?, format = 'newline_delimited', columns = {payload: 'VARCHAR'})
), transactions AS (
    SELECT count(DISTINCT field[2]::BIGINT) AS seen, max(field[4]::BIGINT) AS expected
    FROM records GROUP BY split_part(coalesce(field[1], field[3]), ':', 1)
)
SELECT count(*) FILTER (seen <> expected) FROM transactions
"""


def duckdb_counts(dump: str) -> int:
    """The transactions whose distinct `total_order` values differ in number from their END's count."""
    return int(duckdb.execute(COUNT_QUERY, [dump]).fetchall()[0][0])


def msgspec_rule(dump: str) -> int:
    """The changes that `lsn > last + 1` calls a gap."""
    source = msgspec.defstruct("Source", [("lsn", int)])
    decode_value: Callable[[str], Any] = msgspec.json.Decoder(
        msgspec.defstruct("Value", [("source", source | None, None)])
    ).decode
    decode_line: Callable[[bytes], Any] = msgspec.json.Decoder(
        msgspec.defstruct(
            "Line", [("topic", str), ("partition", int), ("payload", str)]
        )
    ).decode
    last: dict[tuple[str, int], int] = {}
    gaps = 0
    with open(dump, "rb") as lines:
        for line in lines:
            record = decode_line(line)
            if block := decode_value(record.payload).source:
                gaps += is_gap(last, (record.topic, record.partition), block.lsn)
    return gaps


def standard_rule(dump: str) -> int:
    """The same rule with the standard library."""
    last: dict[tuple[str, int], int] = {}
    gaps = 0
    with open(dump, "rb") as lines:
        for line in lines:
            record = json.loads(line)
            if block := json.loads(record["payload"]).get("source"):
                gaps += is_gap(
                    last, (record["topic"], record["partition"]), block["lsn"]
                )
    return gaps


def is_gap(
    last: dict[tuple[str, int], int], partition: tuple[str, int], lsn: int
) -> bool:
    jumped = lsn > last.get(partition, lsn) + 1
    last[partition] = lsn
    return jumped


if __name__ == "__main__":
    peer = {
        "duckdb": duckdb_counts,
        "msgspec": msgspec_rule,
        "standard": standard_rule,
    }[sys.argv[1]]
    start, start_cpu = time.perf_counter(), time.process_time()
    alarms = peer(sys.argv[2])
    print(
        json.dumps(
            {
                "seconds": time.perf_counter() - start,
                "cpu_seconds": time.process_time() - start_cpu,
                "alarms": alarms,
            }
        )
    )
