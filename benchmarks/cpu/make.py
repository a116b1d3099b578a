#!/usr/bin/env python3
"""Writes the benchmark's workloads as ONNX files, and lists them in workloads.tsv."""

import argparse
from pathlib import Path

import onnx
import onnx_graph
import suite


def write(directory: Path, seed: int | None, only: list[str] | None) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    rows = ["name\tclass\tflops\tbytes\tdescription\tseed\n"]
    for group, cases in suite.SUITE.items():
        for name, case in cases.items():
            if not suite.selected(name, group, only):
                continue
            call = case(suite.Sizes(name, seed))
            model, flops, size = onnx_graph.build(call.func, **call.keywords)
            onnx.save(model, directory / f"{name}.onnx")
            sizes = " ".join(
                f"{key}={value}".replace(" ", "")
                for key, value in call.keywords.items()
                if not isinstance(value, bool | str)
            )
            rows.append(
                f"{name}\t{group}\t{flops}\t{size}\t{sizes}\t{'' if seed is None else seed}\n"
            )
    (directory / "workloads.tsv").write_text("".join(rows))


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--only", nargs="+", metavar="PATTERN", help="for the names of workloads or classes"
    )
    parser.add_argument(
        "--random-sizes",
        type=int,
        metavar="SEED",
        help="draw each size from 0.5 to 1.5 times the standard one",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    add_flags(parser)
    args = parser.parse_args()
    write(args.directory, args.random_sizes, args.only)


if __name__ == "__main__":
    main()
