"""Encodes, decodes, searches and sorts small records: records.py COUNT."""

import json
import re
import sys


def work(count: int) -> None:
    recent: dict[int, object] = {}
    for index in range(count):
        text = json.dumps({"key": index, "values": [index, str(index)]})
        recent[index % 1000] = json.loads(text)
        re.sub(r"\d+", "x", text)
        sorted(text)


work(int(sys.argv[1]))
