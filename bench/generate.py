"""Writes a healthy dump in the form of `kcat -J`, and its source log, as Debezium's Postgres connector would."""

import argparse
import functools
import io
import json
import random
import sys
from collections import Counter
from pathlib import Path
from typing import Any, BinaryIO, TextIO

Json = dict[str, Any]

SNAPSHOT_ROWS = 1000
FIRST_LSN = 315_429_312
START_MS = 1_798_909_808_000
HEADERS = (
    '"headers":["__debezium.context.connectorLogicalName","shop","__debezium.context.taskId","0",'
    '"__debezium.context.connectorName","postgresql","__debezium.context.runId","01a2d761-4f48-7ca8-9f9f-0701e327f0fc"],'
)
compact = json.JSONEncoder(separators=(",", ":")).encode


@functools.lru_cache(maxsize=100_000)
def partition_hash(key: bytes) -> int:
    """Kafka's murmur2."""
    multiplier, mask = 0x5BD1E995, 0xFFFFFFFF
    whole = len(key) & ~3
    state = 0x9747B28C ^ len(key)
    for start in range(0, whole, 4):
        word = int.from_bytes(key[start : start + 4], "little") * multiplier & mask
        state = (state * multiplier ^ (word ^ word >> 24) * multiplier) & mask
    if whole < len(key):
        state = (state ^ int.from_bytes(key[whole:], "little")) * multiplier & mask
    state = (state ^ state >> 13) * multiplier & mask
    return (state ^ state >> 15) & 0x7FFFFFFF


def connect_schema(value: Any, name: str) -> Json:
    if isinstance(value, dict):
        fields = [
            connect_schema(inner, f"{name}.{field}") | {"field": field}
            for field, inner in value.items()
        ]
        return {"type": "struct", "fields": fields, "optional": True, "name": name}
    if isinstance(value, list):
        return {
            "type": "array",
            "items": connect_schema(value[0], name),
            "optional": True,
        }
    return {"type": "int64" if isinstance(value, int) else "string", "optional": True}


def avro_schema(value: Any, name: str) -> Any:
    if isinstance(value, dict):
        fields = [
            {"name": field, "type": ["null", avro_schema(inner, f"{name}_{field}")]}
            for field, inner in value.items()
        ]
        return {"type": "record", "name": name, "fields": fields}
    if isinstance(value, list):
        return {"type": "array", "items": avro_schema(value[0], name)}
    return "long" if isinstance(value, int) else "string"


class Converter:
    """Serialises keys and values. The first value of each kind gives that kind's schema."""

    def __init__(self, form: str) -> None:
        self.form = form
        self.prefixes: dict[str, bytes] = {}
        self.schemas: dict[str, Any] = {}

    def __call__(self, kind: str, value: Json, nullable: Json | None = None) -> bytes:
        """`nullable` has examples of the members that may be null."""
        if self.form == "json":
            return compact(value).encode()
        if self.form == "schemas":
            if kind not in self.prefixes:
                self.prefixes[kind] = (
                    b'{"schema":%s,"payload":'
                    % compact(connect_schema(value | (nullable or {}), kind)).encode()
                )
            return self.prefixes[kind] + compact(value).encode() + b"}"
        import fastavro  # type: ignore[import-not-found, unused-ignore]

        if kind not in self.prefixes:
            self.schemas[kind] = fastavro.parse_schema(
                avro_schema(value | (nullable or {}), kind)
            )
            self.prefixes[kind] = len(self.schemas).to_bytes(5, "big")
        datum = io.BytesIO()
        fastavro.schemaless_writer(datum, self.schemas[kind], value)
        return self.prefixes[kind] + datum.getvalue()


def quoted(content: bytes) -> bytes:
    """kcat escapes what JSON demands, and prints every other byte as it is."""
    return json.dumps(content.decode("latin-1"), ensure_ascii=False).encode("latin-1")


class Pipeline:
    def __init__(
        self, options: argparse.Namespace, dump: BinaryIO, source_log: TextIO
    ) -> None:
        self.options, self.dump, self.source_log = options, dump, source_log
        self.random = random.Random(1)
        self.convert = Converter(options.form)
        self.tables = [f"orders_{number}" for number in range(options.tables)]
        self.next_id = dict.fromkeys(self.tables, SNAPSHOT_ROWS // options.tables)
        self.padding = {
            f"note_{number}": "lorem ipsum dolor sit amet"
            for number in range(options.extra_columns)
        }
        self.offsets: Counter[tuple[str, int]] = Counter()
        self.records, self.xid, self.lsn = 0, 203_000, FIRST_LSN
        self.previous_commit = "null"

    def send(
        self, topic: str, partitions: int, headers: str, key: bytes, value: bytes
    ) -> None:
        partition = partition_hash(key) % partitions if partitions > 1 else 0
        place = f'"topic":"{topic}","partition":{partition},"offset":{self.offsets[topic, partition]}'
        start = f'{{{place},"tstype":"create","ts":{START_MS + self.records // 64},"broker":1,{headers}'
        self.dump.write(
            b'%s"key":%s,"payload":%s}\n' % (start.encode(), quoted(key), quoted(value))
        )
        self.offsets[topic, partition] += 1
        self.records += 1

    def send_row(
        self, table: str, op: str, row_id: int, snapshot: str, transaction: Json | None
    ) -> None:
        commit_ms = START_MS + self.xid
        source = {
            "version": "3.6.3.Final", "connector": "postgresql", "name": "shop", "ts_ms": commit_ms, "snapshot": snapshot,
            "db": "shop", "sequence": f'[{self.previous_commit},"{self.lsn}"]', "ts_us": commit_ms * 1000 + 254,
            "ts_ns": commit_ms * 1_000_000 + 254_000, "schema": "public", "table": table, "txId": self.xid,
            "lsn": self.lsn, "xmin": None, "origin": None, "origin_lsn": None,
        }  # fmt: skip
        status = self.random.choice(["pending", "paid", "shipped"])
        row = {
            "id": row_id,
            "owner": self.random.randrange(5000),
            "status": status,
            "total_cents": self.random.randrange(50_000),
        }
        sent_ms = commit_ms + 19
        envelope = {
            "before": None, "after": row | self.padding, "source": source, "transaction": transaction, "op": op,
            "ts_ms": sent_ms, "ts_us": sent_ms * 1000 + 249, "ts_ns": sent_ms * 1_000_000 + 249_328,
        }  # fmt: skip
        nullable = {
            "before": envelope["after"],
            "transaction": {"id": "", "total_order": 1, "data_collection_order": 1},
        }
        key, value = (
            self.convert("Key", {"id": row_id}),
            self.convert("Envelope", envelope, nullable),
        )
        self.send(f"shop.public.{table}", self.options.partitions, HEADERS, key, value)

    def send_marker(self, status: str, counts: Counter[str] | None) -> None:
        marker_id = f"{self.xid}:{self.lsn}"
        marker = {
            "status": status,
            "id": marker_id,
            "event_count": counts and counts.total(),
            "data_collections": counts
            and [
                {"data_collection": f"public.{table}", "event_count": count}
                for table, count in counts.items()
            ],
            "ts_ms": START_MS + self.xid,
        }
        nullable = {
            "event_count": 1,
            "data_collections": [{"data_collection": "", "event_count": 1}],
        }
        self.send(
            "shop.transaction",
            1,
            "",
            self.convert("Id", {"id": marker_id}),
            self.convert("Marker", marker, nullable),
        )

    def log(self, **line: Any) -> None:
        self.source_log.write(compact(line) + "\n")

    def snapshot(self) -> None:
        self.log(
            type="start",
            lsn=self.lsn,
            rows={f"public.{table}": rows for table, rows in self.next_id.items()},
        )
        rows = [
            (table, row_id)
            for table, count in self.next_id.items()
            for row_id in range(count)
        ]
        for index, (table, row_id) in enumerate(rows):
            markers = {
                "last": index == len(rows) - 1,
                "first": index == 0,
                "last_in_data_collection": row_id == self.next_id[table] - 1,
                "first_in_data_collection": row_id == 0,
            }
            self.send_row(
                table,
                "r",
                row_id,
                next((name for name, fits in markers.items() if fits), "true"),
                None,
            )

    def transaction(self, size: int) -> None:
        self.xid += 1
        self.lsn += 56
        self.send_marker("BEGIN", None)
        counts: Counter[str] = Counter()
        for order in range(1, size + 1):
            table = self.random.choice(self.tables)
            op = self.random.choice("cu")
            row_id = (
                self.next_id[table]
                if op == "c"
                else self.random.randrange(self.next_id[table])
            )
            self.next_id[table] += op == "c"
            counts[table] += 1
            block = {
                "id": f"{self.xid}:{self.lsn}",
                "total_order": order,
                "data_collection_order": counts[table],
            }
            self.send_row(table, op, row_id, "false", block)
            self.log(
                type="change",
                xid=self.xid,
                lsn=self.lsn,
                table=f"public.{table}",
                op=op,
                key={"id": row_id},
            )
            self.lsn += 8 * self.random.randrange(12, 30)
        self.send_marker("END", counts)
        self.log(type="commit", xid=self.xid, lsn=self.lsn)
        self.previous_commit = f'"{self.lsn}"'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder",
        type=Path,
        help="gets source.jsonl and schemas.json; the dump goes to standard output",
    )
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--form", choices=["json", "schemas", "avro"], default="json")
    parser.add_argument("--tables", type=int, default=4)
    parser.add_argument("--partitions", type=int, default=3)
    parser.add_argument("--extra-columns", type=int, default=0)
    parser.add_argument("--one-transaction", action="store_true")
    options = parser.parse_args()
    with (options.folder / "source.jsonl").open("w") as source_log:
        pipeline = Pipeline(options, sys.stdout.buffer, source_log)
        pipeline.snapshot()
        while (left := options.records - pipeline.records) > 0:
            pipeline.transaction(
                left if options.one_transaction else pipeline.random.randint(1, 10)
            )
    schemas = [
        {name: part for name, part in schema.items() if not name.startswith("__")}
        for schema in pipeline.convert.schemas.values()
    ]
    (options.folder / "schemas.json").write_text(json.dumps(schemas))


if __name__ == "__main__":
    main()
