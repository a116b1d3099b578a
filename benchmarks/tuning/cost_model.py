#!/usr/bin/env python3
"""Replays logs of `kiln tune --log`, to see whether XGBoost would choose candidates better.

After each batch the model is trained on the task's times so far, and picks the next batch from the
logged candidates that the search could have made by then. Prints the best time, as a share of the
default's, after a few numbers of measurements.
"""

import argparse
import collections
import csv
import re
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import xgboost

BATCH = 4
WARM_UP = 12
BUDGETS = [24, 48, 96]
NOISE = 0.005

Row = dict[str, str]


def features(row: Row) -> dict[str, float]:
    """For each stage, how often it takes each step and with what numbers; and the change made."""
    found = collections.defaultdict(float, parent=float(row["parent"]))
    found["promise"] = float(row["promise"])
    found[re.sub(r"\d+", "", row["change"])] = 1
    loops: dict[str, tuple[str, int]] = {}  # the stage and the turns of those that steps made
    for results, action, words in re.findall(r"(?:([^;=]+) = )?(\w+)\((.*?)\)", row["steps"]):
        first, *rest = words.split(", ")
        stage, turns = loops.get(first, (first.partition(".")[0], 0))
        stage = re.sub(r"\d+$", "", stage)
        number = int(rest[-1]) if rest and rest[-1].isdigit() else 0
        for index, result in enumerate(results.strip().split(", ")):
            if action in ("split", "fuse"):
                loops[result] = stage, index * number
        found[f"{stage} {action}"] += 1
        found[f"{stage} {action} {found[f'{stage} {action}']}"] = number or turns
    return found


def replay(rows: list[Row]) -> list[int]:
    """The order in which the model would measure the rows."""
    described = [features(row) for row in rows]
    names = sorted({name for found in described for name in found})
    table = np.array([[found.get(name, 0) for name in names] for found in described])
    times, parents = (np.array([float(row[key]) for row in rows]) for key in ("time", "parent"))
    order = list(range(WARM_UP))
    while len(order) < max(BUDGETS):
        options = dict(max_depth=4, eta=0.3, nthread=1)
        model = xgboost.train(options, xgboost.DMatrix(table[order], np.log(times[order])), 30)
        # A change to a schedule that is faster than any so far is out of reach, and comes last.
        out_of_reach = parents < min(1, times[order].min()) - NOISE
        scores = model.inplace_predict(table) + 100 * out_of_reach
        scores[order] = np.inf
        order += np.argsort(scores, kind="stable")[:BATCH].tolist()
    return order


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, nargs="+")
    tasks = collections.defaultdict(list)
    for path in parser.parse_args().logs:
        with path.open() as log:
            for row in csv.DictReader(log, delimiter="\t"):
                tasks[row["task"]].append(row)

    print("task", "logged", *(f"{who}@{n}" for who in ("kiln", "xgboost") for n in BUDGETS))
    bests, start = [], time.process_time()
    for task, rows in tasks.items():
        if len(rows) < 2 * max(BUDGETS):
            continue
        times = [float(row["time"]) for row in rows]
        orders = [times, [times[i] for i in replay(rows)]]
        bests.append([min(1, *order[:n]) for order in orders for n in BUDGETS])
        print(task, len(rows), *(f"{best:.3f}" for best in bests[-1]))
    print("mean -", *(f"{geometric_mean(column):.3f}" for column in zip(*bests, strict=True)))
    print(f"{(time.process_time() - start) / len(bests):.2f} s of modelling for each task")


if __name__ == "__main__":
    main()
