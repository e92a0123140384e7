"""A validator that reads only the records, and passes the stream tier.

It judges only at the end, because late is not lost. Its memory therefore grows with the stream.

    gapless certify -- python3 examples/stream_validator.py
"""

import json
import sys
from collections import defaultdict
from typing import Any

Json = dict[str, Any]


def say(**message: object) -> None:
    print(json.dumps(message), flush=True)


def gap(start: int, end: int, summary: str) -> None:
    say(finding={"verdict": "gap", "from": start, "to": end, "summary": summary})


class Validator:
    def __init__(self) -> None:
        # Retention, compaction or a transform may have removed records that were sent.
        self.sees_everything = True
        self.next_offset: dict[tuple[str, int], int] = defaultdict(int)
        # Each key's partitions and LSNs.
        self.keys: dict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
        self.rows: dict[int, set[tuple[int, str]]] = defaultdict(set)  # by transaction
        # Each transaction's commit LSNs and counts.
        self.ends: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self.previous_commit: dict[int, int] = {}
        self.positions: set[int] = set()

    def read(self, record: Json) -> None:
        partition = (record["topic"], record["partition"])
        self.sees_everything &= record["offset"] == self.next_offset[partition]
        self.next_offset[partition] = record["offset"] + 1
        value = json.loads(record["payload"] or "null")
        if isinstance(value, dict) and "schema" in value:
            value = value["payload"]
        if not isinstance(value, dict):
            return  # A tombstone, or an outbox event.
        if value.get("status") == "END":
            xid, commit = map(int, value["id"].split(":"))
            self.ends[xid].append((commit, value["event_count"]))
            self.positions.add(commit)
        elif value.get("source", {}).get("lsn"):
            if value["op"] == "r":
                self.positions.add(value["source"]["lsn"])
            else:
                self.read_change(record, value)

    def read_change(self, record: Json, change: Json) -> None:
        lsn, xid = change["source"]["lsn"], change["source"]["txId"]
        # The rows of a COPY share an LSN, and a set forgives redelivery.
        self.rows[xid].add(
            (lsn, json.dumps([record["topic"], change["before"], change["after"]]))
        )
        if previous := json.loads(change["source"]["sequence"])[0]:
            self.previous_commit[xid] = int(previous)
        if record["key"] is not None:
            self.keys[record["topic"], record["key"]].append((record["partition"], lsn))

    def check_order(self) -> None:
        """Row locks make one key's LSNs rise, however transactions overlap."""
        for (topic, key), records in self.keys.items():
            lsns = [lsn for _, lsn in records]
            first_arrivals = list(dict.fromkeys(lsns))
            if len({partition for partition, _ in records}) > 1:
                gap(min(lsns), max(lsns), f"{key} is in two partitions of {topic}")
            elif first_arrivals != sorted(first_arrivals) or lsns[-1] < max(lsns):
                gap(min(lsns), max(lsns), f"{key} is out of order in {topic}")

    def check_counts(self) -> None:
        for xid, ends in self.ends.items():
            commit, count = min(ends)
            if len(self.rows[xid]) < count:
                gap(
                    commit - 1, commit, f"{len(self.rows[xid])} of {count} rows arrived"
                )

    def check_chain(self) -> None:
        """Each row names the commit before its own. One that no END names was skipped."""
        commits = [commit for ends in self.ends.values() for commit, _ in ends]
        unended = [
            self.previous_commit[xid]
            for xid in self.previous_commit.keys() - self.ends.keys()
        ]
        for xid, named in self.previous_commit.items():
            # After a restart inside a transaction, its rows can name one of their own.
            if named in self.positions or any(
                lsn == named for lsn, _ in self.rows[xid]
            ):
                continue
            last = max((commit for commit in commits if commit < named), default=None)
            # A crash can cost a transaction its END and none of its rows.
            if last is not None and not any(last <= other < named for other in unended):
                gap(last, named, "the commit chain is broken")


def main() -> None:
    validator = Validator()
    for line in sys.stdin:
        ((kind, body),) = json.loads(line).items()
        if kind == "ask":
            say(answer=body)
        elif kind == "hello":
            validator.sees_everything = "transforms" not in body["connector"]
        elif kind == "record":
            validator.read(body)
        elif kind == "end" and validator.sees_everything:
            validator.check_order()
            validator.check_counts()
            validator.check_chain()


if __name__ == "__main__":
    main()
