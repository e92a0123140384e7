"""The well-known rule: keep the last LSN of each partition, and call `lsn > last + 1` a gap.

It fails certification. An LSN is a byte address, so healthy changes are never one apart.

    gapless certify -- python3 examples/naive_lsn.py
"""

import json
import sys

last_lsn: dict[tuple[str, int], int] = {}

for line in sys.stdin:
    message = json.loads(line)
    if "ask" in message:
        print(json.dumps({"answer": message["ask"]}), flush=True)
    elif (record := message.get("record")) and record["payload"]:
        value = json.loads(record["payload"])
        if isinstance(value, dict) and "schema" in value:
            value = value["payload"]
        lsn = value.get("source", {}).get("lsn") if isinstance(value, dict) else None
        if lsn is None:
            continue
        partition = (record["topic"], record["partition"])
        last = last_lsn.get(partition, lsn)
        if lsn > last + 1:
            print(json.dumps({"finding": {"verdict": "gap", "from": last, "to": lsn}}))
        last_lsn[partition] = max(last, lsn)
