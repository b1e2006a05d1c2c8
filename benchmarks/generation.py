"""Races text generation against llama.cpp at each width of weights, and compares their perplexities.

python -m benchmarks.generation [--weights int4] [--cases short perplexity] [--text FILE]
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.generation_worker import CASES, WINDOW

WEIGHTS = "float32", "bfloat16", "int8", "int4"
ENGINES = "zoo", "by hand", "llama.cpp"
_ROWS = {
    "decoding after 128 tokens": ("short", "decoding"),
    "a prompt of 128": ("short", "prompt"),
    "decoding after 2,000 tokens": ("long", "decoding"),
    "a prompt of 2,000": ("long", "prompt"),
    "decoding a batch of 8": ("batch", "decoding"),
    "8 prompts of 128": ("batch", "prompt"),
}


def _text(checkpoint: Path, file: Path | None, count: int, folder: Path) -> list[int]:
    """The file's tokens or, without one, a sample of the float32 model, which is kept for the next run."""
    if file is not None:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
        tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from version 1
        return tokenizer.encode(file.read_text(encoding="utf-8-sig")).ids[:count]
    if not (path := folder / f"{checkpoint.name}-{count}.json").exists():
        import mxgluon as mx

        mx.random.seed(0)
        net = mx.gluon.model_zoo.from_pretrained(checkpoint)
        starts = [[net.config["bos_token_id"]]] * -(-count // WINDOW)
        path.write_text(json.dumps(net.generate(starts, WINDOW - 1, 1, stop=()).reshape(-1)[:count].tolist()))
    return json.loads(path.read_bytes())


def _measure(python: str, job: dict[str, Any]) -> dict[str, Any]:
    environment = {**os.environ, "OMP_NUM_THREADS": str(job["threads"])}
    command = python, "-m", "benchmarks.generation_worker"
    done = subprocess.run(
        command, input=json.dumps(job), stdout=subprocess.PIPE, text=True, env=environment, check=True
    )
    return json.loads(done.stdout)


def _check_agreement(results: dict[Any, Any]) -> None:
    """In float32 the engines must begin the same text. llama.cpp's float16 cache may part them later."""
    for case in CASES:
        starts = {
            key[1]: x[case]["tokens"][:4] for key, x in results.items() if key[0] == "float32" and case in x
        }
        if len(set(map(tuple, starts.values()))) > 1:
            raise SystemExit(f"in float32 the engines generate different tokens: {starts}")


def _report(results: dict[Any, Any], weights: list[str], engines: list[str]) -> None:
    races = {"zoo", "llama.cpp"} <= set(engines)
    print("| tokens a second | weights | " + " | ".join(engines + ["zoo / llama.cpp"] * races) + " |")
    print("|---|---|" + "--:|" * (len(engines) + races))
    for title, (case, part) in _ROWS.items():
        for width in (x for x in weights if case in results[x, engines[0]]):
            rates = {engine: results[width, engine][case][part] for engine in engines}
            ratio = f" {rates['zoo'] / rates['llama.cpp']:.2f} |" if races else ""
            print(f"| {title} | {width} | " + " | ".join(f"{x:,.0f}" for x in rates.values()) + " |" + ratio)
    perplexities = {key: x["perplexity"] for key, x in results.items() if "perplexity" in x}
    if perplexities:
        print("\n| engine | weights | perplexity | rise |\n|---|---|--:|--:|")
    for (width, engine), value in perplexities.items():
        rise = f"{value / perplexities['float32', engine] - 1:.2%}" if "float32" in weights else ""
        print(f"| {engine} | {width} | {value:.3f} | {rise} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Llama with a tied output"
    )
    parser.add_argument("--weights", nargs="+", choices=WEIGHTS, default=list(WEIGHTS))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "perplexity"], default=[*CASES, "perplexity"])
    parser.add_argument(
        "--text", type=Path, help="a UTF-8 file; by default the float32 model writes the text"
    )
    parser.add_argument("--tokens", type=int, default=4096, help="how much of the text to use")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--peers-python", default=".venv-llama/bin/python", help="one that has llama_cpp")
    parser.add_argument("--output", type=Path, default=Path("build/generation"), help="keeps the GGUF files")
    options = parser.parse_args()

    from huggingface_hub import snapshot_download

    checkpoint = Path(snapshot_download(options.model, allow_patterns=["*.json", "model.safetensors"]))
    options.output.mkdir(parents=True, exist_ok=True)
    job = {key: getattr(options, key) for key in ("cases", "repeats", "threads")}
    job |= {"checkpoint": str(checkpoint), "folder": str(options.output)}
    job["text"] = _text(checkpoint, options.text, options.tokens, options.output)
    results = {}
    for width in options.weights:
        for engine in options.engines:
            python = options.peers_python if engine == "llama.cpp" else sys.executable
            results[width, engine] = _measure(python, {**job, "engine": engine, "weights": width})
    _check_agreement(results)
    print(f"{options.model}, {options.threads} threads, load {os.getloadavg()[0]:.1f}\n")
    _report(results, options.weights, options.engines)


if __name__ == "__main__":
    main()
