"""The columns, and the Markdown table that sums up their rounds."""

from dataclasses import dataclass
from statistics import median

from servers import SERVERS

# A figure for each round, by server and then by column.
Results = dict[str, dict[str, list[float]]]


@dataclass(frozen=True)
class Column:
    title: str
    # Of `doorbell-loadgen bench`. Columns that have the same one are measured together.
    workload: str
    # The key in its output.
    figure: str
    is_ratio: bool = True


COLUMNS = {
    "idle": Column("Idle bytes", "connect", "bytes", is_ratio=False),
    "connect": Column("Connect", "connect", "cpu_us"),
    "personal": Column("To one user", "personal", "cpu_us"),
    "fanout": Column("To 9,000", "fanout", "cpu_us"),
    "burst": Column("1,000 events to 100", "burst", "cpu_us"),
    "heartbeat": Column("Heartbeat, µs", "heartbeat", "cpu_us", is_ratio=False),
    "p99": Column("p99, µs", "latency", "p99_us", is_ratio=False),
}


def render(results: Results, columns: list[str]) -> str:
    rows = [["Server", *(COLUMNS[column].title for column in columns)]]
    rows += [
        [SERVERS[server].title, *(cell(results, server, column) for column in columns)]
        for server in results
    ]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|")
    return "\n".join(lines)


def cell(results: Results, server: str, column: str) -> str:
    figures = results[server][column]
    if not figures:
        return ""
    if not COLUMNS[column].is_ratio:
        return spread(figures, ",.0f" if max(figures) >= 100 else ".3g")
    baseline = SERVERS[server].baseline
    if server == baseline or baseline not in results:
        return spread(figures, ".3g", " µs")
    return spread(compared(results, server, column), ".2f")


def compared(results: Results, server: str, column: str) -> list[float]:
    """A cell's rounds, as ratios to the baseline's where the column has those."""
    figures, baseline = results[server][column], SERVERS[server].baseline
    if not COLUMNS[column].is_ratio or baseline not in results:
        return figures
    # Each round is compared with the baseline's run beside it, which cancels the machine's drift.
    return [ours / theirs for ours, theirs in zip(figures, results[baseline][column], strict=True)]


def spread(figures: list[float], style: str, unit: str = "") -> str:
    return f"{median(figures):{style}}{unit} ({min(figures):{style}}-{max(figures):{style}})"
