"""Judges what each client heard against what the backend was told."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

# A client must be told of a loss before the next fault begins, or at least within this many seconds.
TELLING_MAX = 5
# For this long an event may be on its way, or wait for a poll. A fault that begins then can hit it.
ON_ITS_WAY = 1.5
# The channel whose events go straight to the bus.
DIRECT = "plain:direct"


@dataclass
class Sent:
    started: float
    # When the publisher was told of success. Without that, the event may or may not come.
    confirmed: float | None = None
    # In a channel with receipts, the id that the publisher was given, or else that a client saw.
    id: str = ""
    was_retried: bool = False
    # It went straight to the bus, so it is the publisher's own risk if no gateway hears it.
    is_direct: bool = False
    # It was published after an unsubscribe or a logout had been confirmed.
    is_forbidden: bool = False
    # Its channel was granted to this user's connections, by a call that began at this time.
    granted: tuple[str, float] | None = None


class Heard(NamedTuple):
    time: float
    connection: int
    channel: str
    number: int


@dataclass
class Record:
    """All that happened to one client."""

    name: str
    user: str
    channels: list[str]
    greeted: list[float] = field(default_factory=list)
    # When it was told to read its state again, and of which channel if not of all.
    told: list[tuple[float, str | None]] = field(default_factory=list)
    resyncs: list[float] = field(default_factory=list)
    heard: list[Heard] = field(default_factory=list)
    # It began after its session's logout had been confirmed.
    is_revoked: bool = False


@dataclass
class Ledger:
    events: dict[tuple[str, int], Sent] = field(default_factory=dict)
    records: list[Record] = field(default_factory=list)
    # When a client first acknowledged each event, by its channel and id.
    acknowledged: dict[tuple[str, str], float] = field(default_factory=dict)
    # When each user who was logged out had no client left.
    logouts: dict[str, float] = field(default_factory=dict)
    # When each fault began, and what it was.
    faults: list[tuple[float, str]] = field(default_factory=list)
    # When all had been well for a while, before each fault and at the end.
    calm: list[float] = field(default_factory=list)
    commands: int = 0
    commands_refused: int = 0

    def when(self, time: float) -> str:
        before = [start for start, _ in self.faults if start < time]
        return f"{time - before[-1]:.2f} s into fault {len(before)}" if before else "at first"


class Verdict:
    def __init__(self, ledger: Ledger, end: float) -> None:
        """Nothing is owed to clients that was confirmed after `end`."""
        self.ledger, self.end = ledger, end
        self.counts: Counter[str] = Counter()
        self.violations: list[str] = []
        self.fault_times = [time for time, _ in ledger.faults]
        self.heard_by_any = {
            (it.channel, it.number) for record in ledger.records for it in record.heard
        }
        for record in ledger.records:
            self.check_what_came(record)
            self.check_what_did_not(record)
        self.check_that_it_could_fail()

    def check_that_it_could_fail(self) -> None:
        """A gateway would pass the other checks if it let nobody in, or always said `resync`."""
        records, calm = self.ledger.records, self.ledger.calm
        if not any(it.greeted and it.user.startswith("leaver") for it in records):
            self.violations.append("no client was ever logged out")
        if not any(channel.startswith("plain:room") for channel, _ in self.heard_by_any):
            self.violations.append("no client ever heard a granted channel")
        resyncs = [time for record in records for time in record.resyncs]
        if sum(any(end - 1 < it < end for it in resyncs) for end in calm) > len(calm) / 2:
            self.violations.append("clients are told to resync while all is well")
        for (start, kind), end in zip(self.ledger.faults, calm[1:], strict=True):
            if kind in ("upgrade", "replace_gateway"):
                self.counts["upgrades and rollouts"] += 1
                self.counts["of those with a resync"] += any(start < it < end for it in resyncs)

    def check_what_came(self, record: Record) -> None:
        if record.is_revoked and record.greeted:
            self.object("let in after a logout", record, record.greeted[0], "")
        first: dict[tuple[str, int], Heard] = {}
        highest: dict[str, int] = {}
        for heard in record.heard:
            time, connection, channel, number = heard
            sent, name = self.ledger.events[channel, number], f"{channel} {number}"
            self.counts["deliveries"] += 1
            if sent.is_forbidden:
                self.object("heard after an unsubscribe or logout", record, time, name)
            elif (earlier := first.setdefault((channel, number), heard)) is not heard:
                # A broker or a node that has lost its memory cannot know an event again.
                has_cause = sent.was_retried or earlier.connection != connection
                if has_cause and self.was_told(record, channel, earlier.time, time):
                    self.counts["repeats after being told to start afresh"] += 1
                else:
                    self.object("repeat", record, time, name)
            elif sent.confirmed and number < highest.get(channel, 0):
                if self.was_told(record, channel, sent.started, self.deadline(time)):
                    self.counts["late, and told as a gap"] += 1
                else:
                    self.object("out of order", record, time, name)
            highest[channel] = max(number, highest.get(channel, 0))

    def check_what_did_not(self, record: Record) -> None:
        if not record.greeted or record.user.startswith("leaver"):
            return
        heard = {(it.channel, it.number) for it in record.heard}
        for key, sent in self.ledger.events.items():
            user, since = sent.granted or (None, sent.started)
            is_owed = (key[0] in record.channels or user == record.user) and key not in heard
            if not (is_owed and sent.confirmed and record.greeted[0] < since):
                continue
            if sent.confirmed > self.end or (sent.is_direct and key not in self.heard_by_any):
                continue
            # A grant ends with the connection that it was given to.
            deadline = self.deadline(sent.confirmed)
            is_regreeted = user and any(since <= time <= deadline for time in record.greeted)
            if is_regreeted or self.was_told(record, key[0], since, deadline):
                self.counts["missed, and told"] += 1
                self.time_telling(record, key[0], sent)
            else:
                self.object("untold gap", record, sent.started, f"{key[0]} {key[1]}")

    def time_telling(self, record: Record, channel: str, sent: Sent) -> None:
        """Notes how soon a client is first told, after a route has begun to lose its events."""
        fault = self.ledger.faults[: bisect_left(self.fault_times, sent.started)][-1:]
        if fault and fault[0][1] == "cut_route" and record.name.endswith("notify websocket"):
            told = [
                time for time, of in record.told if time > fault[0][0] and of in (None, channel)
            ]
            if told and sent.confirmed:
                name = "ms at most from a loss on a cut route to the first word of it"
                self.counts[name] = max(self.counts[name], int(1000 * (told[0] - sent.started)))

    def deadline(self, time: float) -> float:
        following = self.fault_times[bisect_left(self.fault_times, time + ON_ITS_WAY) :]
        return max(following[0] if following else self.end, time + TELLING_MAX)

    @staticmethod
    def was_told(record: Record, channel: str, start: float, end: float) -> bool:
        later = record.told[bisect_left(record.told, start, key=lambda told: told[0]) :]
        return any(time <= end and of in (None, channel) for time, of in later)

    def object(self, kind: str, record: Record, time: float, event: str) -> None:
        self.counts[kind.upper()] += 1
        self.violations.append(f"{kind}: {record.name}, {event}, {self.ledger.when(time)}")
