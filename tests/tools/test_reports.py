"""Benchmark results, their files and reports, and the command line."""

import csv
import dataclasses
import re
from pathlib import Path

import pytest
from helpers import n, unary

import lingraph as lg
from lingraph import library_nodes as nodes
from lingraph.tools import plots
from lingraph.tools.command import main

DATA = Path(__file__).parents[1] / "data"
HOSTILE = '=1+"a",\n<script> */ $\\x_{ü}% | #'
Results = lg.tools.Results


@pytest.fixture
def results():
    return Results.load(DATA / "results_format1.json")


@pytest.fixture
def hostile(results):
    rows = [row._replace(operation=HOSTILE, implementation=HOSTILE + row.implementation) for row in results.rows]
    return Results(dataclasses.replace(results.machine, name=HOSTILE), HOSTILE, rows)


def run(capsys, *arguments):
    try:
        status = main([*map(str, arguments)])
    except SystemExit as end:
        status = end.code
    return status, "".join(capsys.readouterr())


def test_results_of_format_1(results):
    assert Results.load(DATA / "results_format1.csv") == results
    assert results.command.startswith("lingraph bench matmul --sizes 4 16 --m 4 16")
    assert results.rows[0][:6] == ("matmul", "float64", "auto", 1, 4, 4)
    assert (results.rows[0].flops, results.rows[0].bytes, len(results.rows)) == (128, 384, 8)


@pytest.mark.parametrize("suffix", [".json", ".csv"])
def test_any_text_survives_saving(hostile, tmp_path, suffix):
    hostile.save(path := tmp_path / f"results{suffix}")
    assert Results.load(path) == hostile
    if suffix == ".csv":
        with path.open(encoding="utf-8", newline="") as file:
            assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)


def test_a_csv_file_as_a_spreadsheet_saves_it(results, tmp_path):
    with (DATA / "results_format1.csv").open(encoding="utf-8") as source:
        rows = [*csv.reader(source), [""] * 5]
    with (path := tmp_path / "results.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows(rows)
    assert Results.load(path) == results


@pytest.mark.parametrize(
    ("suffix", "old", "new", "cause"),
    [
        ("json", '"format": 1', '"format": 2', "it has format 2"),
        ("json", '"seconds": ', '"seconds": -', "seconds in row 1 is -"),
        ("json", '"rows"', '"rose"', "it lacks 'rows'"),
        ("json", "benchmark results", "tuning profile", "not of the kind 'lingraph benchmark results'"),
        ("csv", "seconds", "time", "lacks the column seconds"),
        ("csv", ",4,4,", ",4,", "row 1 has 18 cells for 19 columns"),
        ("csv", ",4,4,", ",4,4.5,", "n in row 1 is '4.5'"),
    ],
)
def test_damaged_results(tmp_path, suffix, old, new, cause):
    (path := tmp_path / "results").write_text(
        (DATA / f"results_format1.{suffix}").read_text("utf-8").replace(old, new), "utf-8"
    )
    with pytest.raises(ValueError, match=cause):
        Results.load(path)


def test_figures_show_the_rates_under_the_peak(results):
    figures = dict(plots.figures([results, results]))
    kinds = "matmul-float64", "matmul-float64-surface", "roofline", "model"
    assert list(figures) == [*(f"run{i}-{kind}" for i in (1, 2) for kind in kinds), "comparison"]
    arithmetic, _, efficiency = figures["run1-matmul-float64"].axes
    mine = [row for row in results.rows if row.implementation == "auto" and row.m == 16]
    assert list(arithmetic.lines[0].get_ydata()) == pytest.approx([2 * 16 * x.n**2 / x.seconds / 1e9 for x in mine])
    assert arithmetic.lines[-1].get_ydata()[0] == results.machine.cpu.flops_float64 / 1e9
    assert all(0 < y <= 1 for line in efficiency.lines for y in line.get_ydata())
    assert {y for line in figures["comparison"].axes[0].lines for y in line.get_ydata()} == {1}


def test_reports_keep_names_as_text(hostile, tmp_path):
    def written(name):
        return lg.tools.report(hostile, tmp_path / name)[0].read_text("utf-8")

    page = written("report.html")
    assert "<script" not in page
    assert [source[:22] for source in re.findall(r'src="(.*?)"', page)] == ["data:image/png;base64,"] * 4
    assert r"\textless{}script\textgreater{} */ \$\textbackslash{}x\_\{ü\}\% \textbar{} \#" in written("report.tex")
    caption, _, *table = written("report.md").splitlines()
    assert "Held constant: " in caption
    assert [len(re.findall(r"(?<!\\)\|", line)) for line in table] == [5] * 6


@pytest.mark.thorough
def test_pictures_are_written_beside_the_name_given(hostile, tmp_path):
    files = lg.tools.report([hostile, hostile], tmp_path / "a.png")
    assert sorted(files) == sorted(tmp_path.iterdir())
    assert [file.read_bytes()[1:4] for file in files] == [b"PNG"] * 9
    assert lg.tools.report(hostile, tmp_path / "a.pdf")[0].read_bytes().startswith(b"%PDF")


@pytest.mark.thorough
def test_bench_and_report_from_the_command_line(capsys, tmp_path):
    options = "--sizes", 3, 40, "--implementations", "tiles", "OpenBLAS", "numpy", "--budget", 0.001, "--rounds", 1
    saved = tmp_path / "a.csv"
    assert run(capsys, "bench", "solve", *options, "-o", saved)[0] == 0
    results = Results.load(saved)
    assert [(x.n, x.implementation, x.runs_as) for x in results.rows] == [
        *[(3, "tiles", "tiles"), (3, "OpenBLAS", "library"), (3, "numpy", "")],
        *[(40, "OpenBLAS", "library"), (40, "numpy", "")],
    ]
    assert results.machine.cpu.flops_float32 > 1e8
    assert run(capsys, "report", saved, "-o", tmp_path / "a.md") == (0, f"{tmp_path / 'a.md'}\n")


def test_explain_from_the_command_line(capsys, tmp_path):
    unary(nodes.Inv("inv"), (n, n)).save(graph := tmp_path / "a.sdfg")
    status, text = run(capsys, "explain", graph, "--sizes", "n=300", "-o", tmp_path / "a.svg")
    assert status == 0
    assert "Plan: " in text
    assert "300×300" in (tmp_path / "a.svg").read_text("utf-8")


def test_doctor(capsys, monkeypatch):
    status, text = run(capsys, "doctor")
    assert status == 0
    assert all(topic in text for topic in ("Compiler", "BLAS", "Threads", "CUDA", "Cache", "matches NumPy"))
    monkeypatch.setenv("LINGRAPH_CACHE_BYTES", "much")
    status, text = run(capsys, "doctor")
    assert status == 1
    assert "PROBLEM: LINGRAPH_CACHE_BYTES" in text


def test_clearing_the_cache(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("LINGRAPH_CACHE_DIR", str(tmp_path))
    (entry := lg.tools.cache().folder / "program-0").mkdir()
    (entry / "library.so").write_bytes(bytes(2_000_000))
    assert run(capsys, "cache")[1].startswith("1 builds, 2 MB")
    assert run(capsys, "cache", "--clear")[1].startswith("0 builds, 0 MB")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "required: COMMAND"),
        ("explain missing.sdfg", "missing.sdfg"),
        ("profile a.sdfg --sizes n=big", "the size n must be a whole number"),
        ("tune --pin lanes=3", "lanes must be one of"),
        ("tune --budget nan", "not a positive number"),
        ("bench solve --sizes 0", "positive whole numbers, not 0"),
        ("bench solve -o a.txt", "must end in .json or .csv"),
        ("report missing.json -o nowhere/a.md", "there is no folder nowhere"),
    ],
)
def test_mistakes_get_a_plain_error(capsys, arguments, cause):
    status, text = run(capsys, *arguments.split())
    assert status in (1, 2)
    assert cause in text


@pytest.mark.parametrize("command", ["explain", "plan", "profile", "tune", "bench", "report", "doctor", "cache"])
def test_help(capsys, command):
    status, text = run(capsys, command, "--help")
    assert status == 0
    assert text.startswith(f"usage: lingraph {command}")
