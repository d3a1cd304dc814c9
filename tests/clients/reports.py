"""Reads the FERRYWIRE_REPORT files of one job. As a script, prints the paths that they show."""

import json
import sys
from collections import Counter
from pathlib import Path


class Reports:
    def __init__(self, folder):
        self.processes = [json.loads(file.read_text()) for file in Path(folder).glob("*.json")]
        self.senders = sum(process["bytes_sent"] > 0 for process in self.processes)
        self.traffic = [row for process in self.processes for row in process["traffic"]]
        self.fallbacks = [row for process in self.processes for row in process["fallbacks"]]

    def bytes_by(self, *fields):
        """Bytes sent, by the values of some fields of a traffic row, joined with slashes."""
        total = Counter()
        for row in self.traffic:
            total["/".join(row[field] for field in fields)] += row["bytes"]
        return total

    def __str__(self):
        paths = sorted(self.bytes_by("path", "memory").items())
        causes = sorted({(row["path"], row["cause"]) for row in self.fallbacks})
        lines = [f"{self.senders} of {len(self.processes)} reporting processes sent data"]
        lines += [f"  {path}: {size:,} bytes" for path, size in paths]
        lines += [f"  passed over {path}: {cause}" for path, cause in causes]
        return "\n".join(lines)


if __name__ == "__main__":
    reports = Reports(sys.argv[1])
    print(reports)
    sys.exit(reports.senders == 0)
