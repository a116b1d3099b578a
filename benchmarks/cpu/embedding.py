"""Times examples/embedding against ONNX Runtime, and against builds of fixed sizes."""

import argparse
import ctypes
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.transformers.optimizer import optimize_model
from timing import Call, execute, fastest

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/embedding"
MODEL = EXAMPLE / "downloaded/model.onnx"
WIDTH, HEADS, VOCABULARY = 384, 12, 30522
FIXED = [(batch, length) for batch in (1, 8) for length in (16, 77, 256)]

Feed = dict[str, np.ndarray]


def make_feed(batch: int, length: int) -> Feed:
    """Sentences of random lengths, the first of which needs no padding."""
    random = np.random.default_rng([batch, length])
    lengths = random.integers(1, length + 1, (batch, 1))
    lengths[0] = length
    return {
        "input_ids": random.integers(0, VOCABULARY, (batch, length)),
        "attention_mask": (np.arange(length) < lengths).astype(np.int64),
        "token_type_ids": np.zeros((batch, length), np.int64),
    }


class Library:
    """The example, compiled for this CPU, with its weights loaded."""

    def __init__(self, kiln: str, folder: Path, sizes: tuple[int, int] | None = None) -> None:
        if not (folder / "k.so").exists():
            params = zip(("batch_size", "sequence_length"), sizes or (), strict=False)
            flags = [f"--param={name}={size}" for name, size in params]
            flags += [f"--import={MODEL}", "--weights_mode=external", "--name=k", "--runtime"]
            flags.append(f"--label={folder.name}")
            execute(kiln, "compile", EXAMPLE / "embed.kiln", f"--out={folder}", *flags)
            # Libraries share the runtime of the first, and so its threads.
            runtime = [] if sizes else [f"-I{folder}", *sorted(folder.glob("*.cc"))]
            link = ["g++", "-std=c++17", "-O2", "-shared", "-fPIC", "-pthread", *runtime]
            execute(*link, folder / "k.o", "-o", folder / "k.so")
        manifest = json.loads((folder / "k.json").read_text())
        [self.function] = manifest["functions"]
        self.entry = ctypes.CDLL(str(folder / "k.so"), ctypes.RTLD_GLOBAL)[self.function["symbol"]]
        runtime_of_first = ctypes.CDLL(None)
        runtime_of_first.kiln_default_context.restype = ctypes.c_void_p
        self.context = runtime_of_first.kiln_default_context()
        self.weights = (ctypes.c_void_p * 3)()
        layout = ctypes.c_uint64(int(manifest["weights_layout"], 16))
        if runtime_of_first.kiln_weights_open(bytes(folder / "k.weights"), layout, self.weights):
            raise RuntimeError(f"{folder}/k.weights was refused")

    def bind(self, feed: Feed, threads: int) -> Call:
        ids, mask = feed["input_ids"], feed["attention_mask"]
        call = Call(
            self.entry,
            [ids, mask, *(np.array([size]) for size in ids.shape)],
            [((len(ids), WIDTH), np.dtype(np.float32))],
            self.function["workspace_bytes"],
            self.context if threads > 1 else None,
        )
        ids_at, mask_at, *sizes_at, output_at = call.buffers
        buffers = [self.weights[0], ids_at, mask_at, output_at, *sizes_at]
        call.buffers = (ctypes.c_void_p * len(buffers))(*buffers)
        return call


def looping(session: onnxruntime.InferenceSession, feed: Feed) -> Callable[[int], float]:
    def loop(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            session.run(None, feed)
        return time.perf_counter() - start

    return loop


def run_onnxruntime(
    models: list[Path], feeds: list[Feed], threads: int, seconds: float
) -> list[tuple[float, np.ndarray]]:
    """The time and the embeddings for each feed, from the faster model. Pooling is not timed."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads

    def trial(model: Path) -> float:
        session = onnxruntime.InferenceSession(model, options)
        return fastest(looping(session, make_feed(8, 128)), seconds)

    model = min(models, key=trial)
    print(f"ONNX Runtime {onnxruntime.__version__} is faster with {model.name}\n")
    session, results = onnxruntime.InferenceSession(model, options), []
    for feed in feeds:
        total = (session.run(None, feed)[0] * feed["attention_mask"][..., None]).sum(axis=1)
        embeddings = total / np.linalg.norm(total, axis=1, keepdims=True)
        results.append((fastest(looping(session, feed), seconds), embeddings))
    return results


def compare_with_onnxruntime(library: Library, fused: Path, flags: argparse.Namespace) -> None:
    random = np.random.default_rng(0)
    pairs = sorted(random.integers(1, [33, 257], (20, 2)).tolist())
    feeds = [make_feed(*pair) for pair in pairs]
    peer = run_onnxruntime([MODEL, fused], feeds, flags.threads, flags.seconds)
    print("| Batch | Length | ONNX Runtime, ms | kiln, ms | Speedup | Largest error |")
    print("|--:|--:|--:|--:|--:|--:|")
    speedups = []
    for (batch, length), feed, (theirs, expected) in zip(pairs, feeds, peer, strict=True):
        call = library.bind(feed, flags.threads)
        errors = np.abs(call.results()[0] - expected)
        if not (errors <= 1e-4 * (np.abs(expected) + WIDTH**-0.5)).all():
            raise SystemExit(f"batch {batch}, length {length}: off by {errors.max()}")
        ours = fastest(call.loop, flags.seconds)
        speedups.append(theirs / ours)
        times = f"{1e3 * theirs:.1f} | {1e3 * ours:.1f} | {theirs / ours:.2f}"
        print(f"| {batch} | {length} | {times} | {errors.max():.1e} |", flush=True)
    print(f"\nGeometric mean of the speedups: {statistics.geometric_mean(speedups):.2f}\n")


def compare_with_fixed(library: Library, fixed: list[Library], flags: argparse.Namespace) -> None:
    print("| Batch | Length | Fixed sizes, ms | Run-time sizes, ms | Ratio |")
    print("|--:|--:|--:|--:|--:|")
    for (batch, length), other in zip(FIXED, fixed, strict=True):
        calls = [each.bind(make_feed(batch, length), flags.threads) for each in (other, library)]
        rounds = [[fastest(call.loop, flags.seconds) for call in calls] for _ in range(2)]
        theirs, ours = np.min(rounds, axis=0)
        times = f"{1e3 * theirs:.2f} | {1e3 * ours:.2f} | {ours / theirs:.2f}"
        print(f"| {batch} | {length} | {times} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kiln", required=True)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each timing, at least")
    parser.add_argument("--scratch", type=Path, help="keeps builds for later runs")
    parser.add_argument("--only", choices=["build", "onnxruntime", "fixed"])
    flags = parser.parse_args()
    if not MODEL.exists():
        raise SystemExit(f"run {EXAMPLE}/fetch first")
    onnxruntime.disable_telemetry_events()
    os.environ["KILN_NUM_THREADS"] = str(flags.threads)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (flags.scratch or Path(temporary)).resolve()
        library = Library(flags.kiln, scratch / "any")
        fixed = [Library(flags.kiln, scratch / "{}x{}".format(*sizes), sizes) for sizes in FIXED]
        fused = scratch / "fused_attention.onnx"
        if not fused.exists():
            optimized = optimize_model(str(MODEL), "bert", HEADS, WIDTH, opt_level=0)
            optimized.save_model_to_file(str(fused))
        if flags.only in (None, "onnxruntime"):
            compare_with_onnxruntime(library, fused, flags)
        if flags.only in (None, "fixed"):
            compare_with_fixed(library, fixed, flags)


if __name__ == "__main__":
    main()
