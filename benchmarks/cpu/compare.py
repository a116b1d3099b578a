#!/usr/bin/env python3
"""Times the CPU peers, and kiln if given, and prints a table in microseconds.

benchmarks/README.md explains the method and the columns. Exits 1 if kiln fails on any workload.
"""

import argparse
import contextlib
import csv
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import make
import report
import suite
from contender import Settings
from measure import Model, Worker, empty_model, log, measure
from peers import PEERS

# A crash fails only its process's workloads, but a process for each op row would fill the memory.
KILN_PROCESSES = 32


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "directory",
        nargs="?",
        type=Path,
        help="models from make.py; by default they are written afresh",
    )
    make.add_flags(parser)
    parser.add_argument(
        "--width", action="store_true", help="every op family, and real models, instead"
    )
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=PEERS,
        metavar="PEER",
        help=", ".join(PEERS),
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--kiln", metavar="BINARY", help="the generator")
    parser.add_argument("--database", metavar="FILE", help="passed to kiln compile")
    parser.add_argument(
        "--markdown", action="store_true", help="print a compact table, and the full one on stderr"
    )
    parser.add_argument(
        "--python",
        action="append",
        default=[],
        metavar="PEER=PATH",
        help="the interpreter of a peer that lives in another environment",
    )
    parser.add_argument(
        "--autotune", action="store_true", help="also try torch.compile's max-autotune (slow)"
    )
    parser.add_argument(
        "--timeout", type=float, default=900, help="seconds for one compilation or timing"
    )
    args = parser.parse_args()

    if args.peers is None:
        args.peers = ["ort", "torch"] if args.width else list(PEERS)
    cores = len(os.sched_getaffinity(0))
    if not 0 < args.threads <= cores:
        parser.error(f"--threads must be between 1 and {cores}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.directory and args.random_sizes is not None:
        parser.error("a directory's models have their sizes; give --random-sizes to make.py")
    if args.directory and not (args.directory / "workloads.tsv").is_file():
        parser.error(f"{args.directory} has no workloads.tsv; make.py writes one")
    if args.kiln and not shutil.which(args.kiln):
        parser.error(f"--kiln: {args.kiln} is not a program")
    if args.database and not os.path.exists(args.database):
        parser.error(f"--database: {args.database} does not exist")
    if args.markdown and not args.kiln:
        parser.error("--markdown needs --kiln")
    args.python = dict(pair.partition("=")[::2] for pair in args.python)
    for peer, python in args.python.items():
        if peer not in PEERS or not shutil.which(python):
            parser.error(f"--python: {peer}={python} is not a peer and a program")
    return args


def read_models(args: argparse.Namespace, scratch: Path) -> list[Model]:
    directory = args.directory or scratch / "models"
    if not args.directory:
        log("writing the models")
        if args.width:
            import width  # which needs PyTorch

            width.write(directory, args.only)
        else:
            make.write(directory, args.random_sizes, args.only)
    with open(directory / "workloads.tsv") as table:
        rows = [
            row
            for row in csv.DictReader(table, delimiter="\t")
            if suite.selected(row["name"], row["class"], args.only)
        ]
    if not rows:
        sys.exit(f"{directory} has none of the selected workloads")
    return [Model(directory / f"{row['name']}.onnx", scratch, row) for row in rows]


def compare(args: argparse.Namespace, cleanup: contextlib.ExitStack) -> report.Run:
    def spawn(name: str) -> Worker:
        worker = Worker(name, args.python.get(name, sys.executable), args.threads, args.timeout)
        cleanup.callback(worker.close)
        return worker

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-args.threads :])
    scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    models = read_models(args, scratch)
    empties = {arity: empty_model(arity, scratch) for arity in sorted({m.arity for m in models})}
    settings = Settings(
        threads=args.threads,
        scratch=str(scratch),
        kiln=args.kiln,
        database=args.database,
        autotune=args.autotune,
    )

    versions, missing = {}, {}
    for name in dict.fromkeys(args.peers):
        worker = spawn(name)
        try:
            versions[name], subtract = worker.ask("start", name, settings)
        except RuntimeError as error:
            missing[name] = str(error)
            continue
        for model in [*models, *empties.values()] if subtract else models:
            model.load(worker)
    if args.kiln:
        for first in range(min(len(models), KILN_PROCESSES)):
            worker = spawn("kiln")
            worker.ask("start", "kiln", settings)
            for model in models[first::KILN_PROCESSES]:
                model.load(worker)

    ceilings = measure([*empties.values(), *models], args.rounds, args.threads, scratch)
    return report.Run(
        models, empties, versions, missing, ceilings, args.threads, args.rounds, bool(args.kiln)
    )


def main() -> int:
    args = parse_flags()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with contextlib.ExitStack() as cleanup:
        run = compare(args, cleanup)
    print(*report.full_table(run), sep="\n", file=sys.stderr if args.markdown else sys.stdout)
    if args.markdown:
        print(*report.markdown(run), sep="\n")
    return 1 if args.kiln and not all(model.best("kiln") for model in run.models) else 0


if __name__ == "__main__":
    sys.exit(main())
