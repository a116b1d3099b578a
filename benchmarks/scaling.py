"""Shows how the generator's time and memory grow with the job, and what a refusal costs.

python3 benchmarks/scaling.py bazel-bin/generator/kiln [NAME...]
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# Writes the files of a job of some size into the current folder, and returns more flags.
Job = Callable[[int], list[str]]


def write_spec(body: str, head: str = "", argument: str = "f32[64, 64]") -> list[str]:
    Path("k.kiln").write_text(f"{head}\nfunc f(x: {argument}) -> (y) {{\n{body}\n}}\n")
    return []


def nodes(count: int) -> list[str]:
    """Residual blocks of five nodes, each with its own weights."""
    blocks = count // 5
    write_weights(blocks, 64)
    lines = [
        f"x{i + 1} = softmax(relu(x{i} @ w{i} + x{i}) * x{i})".replace("x0", "x")
        for i in range(blocks)
    ]
    write_spec(
        "\n".join([*lines, f"y = x{blocks}"]), "".join(f"const w{i}\n" for i in range(blocks))
    )
    return ["--weights=w.safetensors"]


def write_weights(count: int, side: int) -> None:
    size = 4 * side * side
    entries = {
        f"w{i}": {"dtype": "F32", "shape": [side, side], "data_offsets": [i * size, (i + 1) * size]}
        for i in range(count)
    }
    header = json.dumps(entries).encode()
    with open("w.safetensors", "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for i in range(count):
            # Finite, and unlike every other matrix, since equal constants are stored once.
            file.write(bytes(b % 63 for b in hashlib.shake_128(b"%d" % i).digest(side)) * 4 * side)


def weights(megabytes: int) -> list[str]:
    count = megabytes // 9
    write_weights(count, 1500)
    lines = [f"x{i + 1} = relu(x{i} @ w{i})".replace("x0", "x") for i in range(count)]
    head = "".join(f"const w{i}\n" for i in range(count))
    write_spec("\n".join([*lines, f"y = x{count}"]), head, "f32[16, 1500]")
    return ["--weights=w.safetensors"]


def records(count: int) -> list[str]:
    """A database that is shared with many other libraries."""
    sample = Path(__file__).resolve().parents[1] / "testdata/version1.jsonl"
    record = json.loads(sample.read_text().splitlines()[0]) | {"target": "x86-64-v3"}
    with open("d.jsonl", "w") as file:
        for i in range(count):
            task = record["task"].replace("13", str(i + 1))
            key = hashlib.sha256(task.encode()).hexdigest()[:32]
            print(json.dumps(record | {"task": task, "key": key}), file=file)
    return write_spec("y = relu(x @ x)") + ["--database=d.jsonl"]


def doubling(depth: int) -> list[str]:
    defs = "".join(f"def d{i + 1}(x) = d{i}(d{i}(x))\n" for i in range(depth))
    return write_spec(f"y = d{depth}(x)", "def d0(x) = -x\n" + defs)


def statements(count: int) -> list[str]:
    return write_spec("x0 = x\n" + "".join(f"x{i + 1} = -x{i}\n" for i in range(count)))


def unrolling(extent: int) -> list[str]:
    Path("s").write_text('schedule ".*" { unroll(y.i) }')
    return write_spec("y[i] = -x[i]", argument=f"f32[{extent}]") + ["--schedules=s"]


JOBS: dict[str, tuple[Job, list[int]]] = {
    "nodes": (nodes, [500, 5000]),
    "megabytes": (weights, [90, 900]),
    "records": (records, [10_000, 100_000]),
    # These are past a limit.
    "bytes": (lambda n: write_spec(" " * n), [100_000_000]),
    "tokens": (lambda n: write_spec("y = x" + "+x" * (n // 2)), [16_000_000]),
    "nesting": (lambda n: write_spec("y = " + "(" * n), [1_000_000]),
    "rank": (lambda n: write_spec("y = x", argument=f"f32[{'1,' * n}]"), [100_000]),
    "elements": (lambda n: write_spec("y = x", argument=f"f32[{n}, {n}]"), [2**40]),
    "expansions": (doubling, [40]),
    "statements": (statements, [500_000]),
    "unrolling": (unrolling, [10**9]),
}


def write_job(name: str, size: int) -> list[str]:
    return JOBS[name][0](size)


def measure(kiln: Path, flags: list[str]) -> str:
    command = [
        str(kiln),
        "compile",
        "k.kiln",
        "--target=x86-64-v3",
        "--name=k",
        "--out=out",
        *flags,
    ]
    with open("errors", "w") as errors:
        _, status, usage = os.wait4(subprocess.Popen(command, stderr=errors).pid, 0)
    outcome = (
        Path("errors").read_text().partition("error: ")[2].partition("\n")[0] if status else "ok"
    )
    seconds = usage.ru_utime + usage.ru_stime
    return f"{seconds:.2f} | {usage.ru_maxrss >> 10} | {outcome[:100] or 'CRASHED'}"


def main() -> None:
    kiln = Path(sys.argv[1]).absolute()
    print("| Job | CPU seconds | Peak MiB | Outcome |\n|---|--:|--:|---|")
    for name in sys.argv[2:] or JOBS:
        for size in JOBS[name][1]:
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                # A child's peak memory starts at its parent's, so this process stays small.
                with ProcessPoolExecutor(1) as writer:
                    flags = writer.submit(write_job, name, size).result()
                print(f"| {size:,} {name} | {measure(kiln, flags)} |", flush=True)


if __name__ == "__main__":
    main()
