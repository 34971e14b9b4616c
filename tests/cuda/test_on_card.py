"""The script for a card, and the benchmark that it runs. They take the double for a card."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("double")


def on_card(folder, *arguments):
    script = Path(__file__).parents[1] / "on_card.py"
    command = [sys.executable, script, "--output", folder, "--jobs", "1", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout == (folder / "summary.txt").read_text()
    return done


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_tests_check_numbers_and_skip_what_needs_the_double(tmp_path, monkeypatch):
    (tmp_path / "dask.py").write_text("raise ImportError('a GPU host has no Dask')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    done = on_card(tmp_path, "--parts", "tests", "--matching", "test_a_large_loop")
    assert done.returncode == 0, (tmp_path / "tests.log").read_text()
    assert "tests: passed (1 passed, 1 skipped;" in done.stdout
    assert rows(tmp_path / "tests.jsonl")[0]["name"].endswith("::test_a_large_loop")


def test_a_peer_that_fails_or_crashes_does_not_end_the_benchmark(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise RuntimeError('a broken peer')")
    (tmp_path / "jax.py").write_text("import os; os._exit(1)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    assert on_card(tmp_path, "--parts", "benchmarks", "--matching", "One 4×4").returncode == 0
    results = {row["system"]: row for row in rows(tmp_path / "benchmarks.jsonl")}
    assert results["lingraph"]["seconds"] > 0
    assert "a broken peer" in results["PyTorch"]["detail"]
    assert results["JAX"]["outcome"] == "failed"


def test_the_budget_ends_a_part_that_hangs(tmp_path, monkeypatch):
    (tmp_path / "pytest.py").write_text("import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); signal.pause()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    start, done = time.monotonic(), on_card(tmp_path, "--parts", "smoke", "--minutes", "0.4")
    assert time.monotonic() - start < 30
    assert done.returncode == 1
    assert "smoke: ran out of time (no results;" in done.stdout
