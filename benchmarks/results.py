"""From the timings of a case to ratios and verdicts."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from benchmarks.cases import BARE, BEST_PEER, BEST_RUNTIME, COMPILED, Case
from benchmarks.timing import Timing


def contender_of(entry: str) -> str:
    return entry.partition(" (")[0]


def is_ours(entry: str) -> bool:
    return entry.startswith("fwdgraph")


def _stands_for(entry: str, who: str) -> bool:
    if who in (BEST_PEER, BEST_RUNTIME):
        return not is_ours(entry) and (who == BEST_PEER or contender_of(entry) != "Numba")
    return who in (entry, contender_of(entry))


class Verdict(NamedTuple):
    what: str
    unit: str
    target: float
    measured: float
    met: bool


@dataclass(frozen=True)
class Result:
    case: Case
    timings: dict[str, Timing]
    failures: dict[str, str]
    flops: int | None
    peak_gflops: float  # for this case's dtype and threads
    bytes_read: int | None = None
    bandwidth: float | None = None  # the bytes that one core can read from memory in a second

    def fastest(self, who: str) -> str | None:
        """The fastest entry of a contender, or of BEST_RUNTIME or BEST_PEER, if any ran."""
        entries = [entry for entry in self.timings if _stands_for(entry, who)]
        return min(entries, key=lambda entry: self.timings[entry].median, default=None)

    def ranking(self) -> list[str]:
        """The best entry of each contender, fastest first."""
        best = {self.fastest(contender_of(entry)) for entry in self.timings}
        return sorted(best, key=lambda entry: self.timings[entry].median)

    def ratio(self, rival: str, subject: str = COMPILED) -> float | None:
        """How many times as fast as the rival the subject is, if both ran."""
        theirs, ours = self.fastest(rival), self.fastest(subject)
        return self.timings[theirs].median / self.timings[ours].median if theirs and ours else None

    def verdicts(self) -> list[Verdict]:
        """One for each target whose contenders ran."""
        found = [
            Verdict(f"{each.subject} over {each.rival}", "x", each.ratio, ratio, ratio >= each.ratio)
            for each in self.case.targets
            if (ratio := self.ratio(each.rival, each.subject))
        ]
        if (limit := self.case.compile_limit) and COMPILED in self.timings:
            seconds = self.timings[COMPILED].compile_time
            found.append(Verdict("compile time", "s", limit, seconds, seconds < limit))
        if (limit := self.case.overhead_limit) and {COMPILED, BARE} <= set(self.timings):
            seconds = self.timings[COMPILED].median - self.timings[BARE].median
            found.append(Verdict("time beyond the network's own", "s", limit, seconds, seconds < limit))
        return found

    def gflops(self, entry: str) -> float | None:
        return self.flops and self.flops / self.timings[entry].median / 1e9

    def share_of_peak(self, entry: str) -> float | None:
        return self.flops and self.gflops(entry) / self.peak_gflops

    def bytes_per_second(self, entry: str) -> float | None:
        return self.bytes_read and self.bytes_read / self.timings[entry].median

    def as_json(self) -> dict[str, Any]:
        return {
            "case": self.case.name,
            "entries": {
                entry: {
                    **asdict(timing),
                    "gflops": self.gflops(entry),
                    "share_of_peak": self.share_of_peak(entry),
                    "bytes_per_second": self.bytes_per_second(entry),
                }
                for entry, timing in self.timings.items()
            },
            "bandwidth": self.bandwidth,
            "failures": self.failures,
            "over_best_runtime": self.ratio(BEST_RUNTIME),
            "over_numba": self.ratio("Numba"),
            "targets": [verdict._asdict() for verdict in self.verdicts()],
        }
