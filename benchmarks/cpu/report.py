"""Turns measurements into the full table and the compact one."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from measure import Arity, Model
from suite import SCALES

SLOW = 0.8  # op rows with a lesser speed-up are counted


@dataclass
class Run:
    """All that one run measured."""

    models: list[Model]
    empties: dict[Arity, Model]
    versions: dict[str, str]  # of the peers that started
    missing: dict[str, str]  # why the others did not
    ceilings: dict[str, float]
    threads: int
    rounds: int
    with_kiln: bool

    def overhead(self, peer: str, arity: Arity) -> float:
        return self.empties[arity].time(peer) or 0

    def seed(self) -> str | None:
        """The seed of the sizes, if they were drawn."""
        return self.models[0].row.get("seed")

    def title(self) -> str:
        cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
        sizes = f", random sizes from seed {self.seed()}" if self.seed() else ""
        return f"{cpu}, {self.threads} thread(s), {self.rounds} rounds{sizes}, microseconds"


def figure(x: float) -> str:
    return f"{x:.0f}" if x >= 1000 else f"{x:.3g}".replace("1e+03", "1000")


def floor(model: Model, ceilings: dict[str, float]) -> tuple[float, str]:
    """The least microseconds that the model can take, and the ceiling that sets them."""
    flops, size = int(model.row["flops"]), int(model.row["bytes"])
    unit = "int8" if model.int8 else "f32"
    level = next((x for x in ("L1", "L2", "L3") if size <= ceilings[f"{x}_KiB"] * 1024), "DRAM")
    return max(
        (flops / ceilings[f"{unit}_Gop/s"] / 1e3, unit),
        (size / ceilings[f"{level}_GB/s"] / 1e3, level),
    )


class Row:
    """One workload's figures, and its cells by the full table's headings."""

    def __init__(self, run: Run, model: Model) -> None:
        self.group, self.kiln = model.row["class"], model.time("kiln")
        self.op, _, self.scale = model.name.rpartition("_")  # if it is an op row
        self.cells = {"workload": model.name, "class": self.group, "threads": str(run.threads)}
        self.ranked: dict[str, float] = {}  # peers' times less their overhead
        self.hidden = math.inf  # a time that a peer which could not be ranked is known to beat
        for peer in run.versions:
            self.cells[peer] = self.rank(peer, model, run.overhead(peer, model.arity))
        self.cells |= dict.fromkeys(
            ["best", "best_us", "floor_us", "bound", "headroom", "noise"], "-"
        )
        self.best, peer = min(
            ((time, peer) for peer, time in self.ranked.items() if time <= self.hidden),
            default=(0.0, ""),
        )
        if entry := model.best(peer):
            noise = np.subtract(*np.percentile(entry.times, [75, 25])) / self.best
            self.cells |= dict(
                best=f"{peer}:{entry.variant}",
                best_us=figure(self.best),
                noise=f"{noise:.0%}",
            )
        self.headroom = None
        if "flops" in model.row:
            least, bound = floor(model, run.ceilings)
            self.cells |= dict(floor_us=figure(least), bound=bound)
            if self.best:
                self.headroom = self.best / least
                self.cells["headroom"] = f"{self.headroom:.2f}"
        if self.kiln:
            speedup = f"{self.best / self.kiln:.2f}" if self.best else "~"
            self.cells |= dict(kiln=figure(self.kiln), speedup=speedup)
        elif run.with_kiln:
            self.cells |= dict(kiln="FAIL", speedup="FAIL")
        if run.seed():
            self.cells["sizes"] = model.row["description"]

    def rank(self, peer: str, model: Model, overhead: float) -> str:
        """Ranks the peer if it has a time that stands out of its overhead; returns its cell."""
        time = model.time(peer)
        if time is None:
            return "FAIL" if model.entries[peer] else "-"
        net = time - overhead
        if net <= overhead / 4:
            self.hidden = min(self.hidden, overhead / 4)
            return f"~{max(net, 0):.1f}"
        self.ranked[peer] = net
        return figure(net)

    def counts(self) -> bool:
        """Whether the row enters the means: it has a best peer, or kiln failed."""
        return bool(self.best) or not self.kiln

    def speedup(self, time: float) -> float | None:
        """kiln's speed-up over a time; None if kiln failed."""
        return time / self.kiln if self.kiln else None


def mean(ratios: Sequence[float | None]) -> str:
    """The geometric mean. A failure is never averaged away."""
    if failures := ratios.count(None):
        return f"FAIL on {failures} of {len(ratios)}"
    return f"{geometric_mean(filter(None, ratios)):.2f}"


def by_class(rows: list[Row]) -> dict[str, list[Row]]:
    return {group: [r for r in rows if r.group == group] for group in (r.group for r in rows)}


def class_speedups(rows: list[Row]) -> Iterator[tuple[str, str]]:
    """Yields each class, and kiln's mean speed-up over each of its rows' best peer."""
    for group, members in by_class([r for r in rows if r.counts()]).items():
        yield group, mean([row.speedup(row.best) for row in members])


def peer_speedups(run: Run, rows: list[Row]) -> Iterator[tuple[str, str]]:
    """Yields each peer, and kiln's mean speed-up on the rows where that peer is ranked."""
    for peer in run.versions:
        if ratios := [row.speedup(row.ranked[peer]) for row in rows if peer in row.ranked]:
            yield peer, f"{mean(ratios)} ({len(ratios)} of {len(rows)} rows)"


def full_table(run: Run) -> Iterator[str]:
    """Yields the lines of a TSV with comments."""
    yield f"# {run.title()}"
    yield "# ceilings: " + ", ".join(f"{key} {figure(x)}" for key, x in run.ceilings.items())
    yield "# peers: " + "; ".join(f"{peer} {version}" for peer, version in run.versions.items())
    missing = "; ".join(f"{peer} ({why})" for peer, why in run.missing.items())
    yield f"# missing: {missing or 'none'}"
    costs = {peer: [run.overhead(peer, arity) for arity in run.empties] for peer in run.versions}
    spans = ", ".join(f"{peer} {min(x):.1f}-{max(x):.1f}" for peer, x in costs.items() if any(x))
    yield f"# overhead subtracted: {spans or 'none'}"

    rows = [Row(run, model) for model in run.models]
    yield "\t".join(rows[0].cells)
    for row in rows:
        yield "\t".join(row.cells.values())

    for group, members in by_class([row for row in rows if row.headroom]).items():
        yield f"# geometric mean headroom, {group}: {mean([r.headroom for r in members])}"
    if run.with_kiln:
        for group, speedup in class_speedups(rows):
            yield f"# geometric mean speedup, {group}: {speedup}"
        for peer, speedup in peer_speedups(run, rows):
            yield f"# geometric mean speedup over {peer}: {speedup}"
    for model in [*run.models, *run.empties.values()]:
        for entry in model.all_entries():
            if entry.problem:
                why = " ".join(entry.problem.split())[:300]
                yield f"# failed: {model.name} {entry.worker.name}:{entry.variant}: {why}"


def table(words: list[str], numbers: list[str], lines: Iterable[list[str]]) -> Iterator[str]:
    """Yields a Markdown table, given the headings of its columns of words and then of numbers."""
    yield f"| {' | '.join(words + numbers)} |"
    yield "|" + "---|" * len(words) + "--:|" * len(numbers)
    for cells in lines:
        yield f"| {' | '.join(cells)} |"
    yield ""


def op_tables(rows: list[Row]) -> Iterator[str]:
    """The speed-ups of the width benchmark's op rows: of each op at each scale, and in sum."""
    ops: dict[str, dict[str, str]] = {}
    for row in rows:
        ops.setdefault(row.op, {})[row.scale] = row.cells["speedup"]
    yield from table(
        ["Op"],
        [scale.title() for scale in SCALES],
        ([f"`{op}`", *(cells.get(x, "-") for x in SCALES)] for op, cells in ops.items()),
    )

    def summary(members: list[Row]) -> list[str]:
        ratios = [row.speedup(row.best) for row in members if row.counts()]
        slow = sum((ratio or 0) < SLOW for ratio in ratios)
        return [str(len(members)), str(len(ratios)), mean(ratios) if ratios else "-", str(slow)]

    groups = by_class(rows) | {x: [row for row in rows if row.scale == x] for x in SCALES}
    yield from table(
        ["Op rows"],
        ["Rows", "Ranked", "Geometric-mean speed-up", f"Below {SLOW}"],
        ([name, *summary(members)] for name, members in (groups | {"all": rows}).items()),
    )


def workload_tables(run: Run, rows: list[Row]) -> Iterator[str]:
    """A line for each workload, with the time of every peer if they are few; and the means."""
    words = {"workload": "Workload"} | ({"sizes": "Sizes"} if run.seed() else {})
    if len(run.versions) <= 2:
        numbers = {peer: peer for peer in run.versions}
    else:
        words["peer"], numbers = "Best peer", {"best_us": "Its time"}
    numbers |= {"kiln": "kiln", "speedup": "Speed-up"}

    def line(row: Row) -> list[str]:
        name, best = row.cells["workload"], row.cells["best"]
        cells = row.cells | {"workload": f"`{name}`", "peer": best.partition(":")[0]}
        return [cells[key] for key in words | numbers]

    yield from table([*words.values()], [*numbers.values()], map(line, rows))
    means = [[f"The best peer, {group}", speedup] for group, speedup in class_speedups(rows)]
    means += map(list, peer_speedups(run, rows))
    yield from table(["Over", "Geometric-mean speed-up"], [], means)


def markdown(run: Run) -> Iterator[str]:
    """Yields the lines of the compact tables. The run must include kiln."""
    rows = [Row(run, model) for model in run.models]
    yield f"{run.title()}.\n"
    if ops := [row for row in rows if row.scale in SCALES]:
        yield from op_tables(ops)
    if others := [row for row in rows if row.scale not in SCALES]:
        yield from workload_tables(run, others)
    if run.missing:
        yield f"Missing peers: {', '.join(run.missing)}."
