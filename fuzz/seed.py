"""Cuts the captures and recordings into small first inputs for the fuzz targets."""

import gzip
import hashlib
import json
from pathlib import Path
from typing import Any

TESTS = Path("tests")


def save(target: str, content: bytes) -> None:
    (Path("fuzz/corpus") / target / hashlib.sha1(content).hexdigest()).write_bytes(
        content
    )


def parse(line: bytes) -> Any:
    """Latin-1 keeps the bytes of Avro as they are."""
    return json.loads(line.decode("latin-1"))


schemas = (TESTS / "recordings/postgres/schemas.jsonl").read_bytes().splitlines()
for path in [*TESTS.glob("recordings/*/*"), *TESTS.glob("captures/[fou]*/*.jsonl")]:
    lines = path.read_bytes().splitlines(keepends=True)
    for start in range(0, len(lines), 12):
        save("files", b"".join(lines[start : start + 5]))
    save("files", gzip.compress(lines[0], mtime=0))
    records = [parse(line) for line in lines[::3] if line.startswith(b'{"topic"')]
    save("files", json.dumps(records[:2], indent=1).encode())
    for record in records:
        key, value = (
            (record[part] or "").encode("latin-1") for part in ("key", "payload")
        )
        if path.name == "avro-four-byte-id.jsonl" and value:
            key, value = schemas[value[4] - 1], value[5:]
        save("values", key + b"\n" + value)
for path in TESTS.glob("captures/*/expected.json"):
    config = json.loads(path.read_text())["connector"]
    save("files", json.dumps(config).encode())
    save(
        "files", "".join(f"{name}={value}\n" for name, value in config.items()).encode()
    )
for message in (
    b"BEGIN 7",
    b'table public."a b": TRUNCATE: cascade',
    b"old-key: id[integer]:1 new-tuple: n[text[]]:'a''b'",
):
    save("values", message)
