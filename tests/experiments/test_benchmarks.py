"""The benchmark command. No test asserts a speed."""

import json
import platform
from pathlib import Path

import pytest
import typer

import tdx
from tdx.experiments.benchmarks import __main__ as command
from tdx.experiments.benchmarks import combinations, suites, table_sizes, tables


def make_row(label, speedup, target=2):
    return {
        "label": label,
        "nanoseconds": {"tdx": 10, "Numba": 10 * speedup},
        "target": target,
        "compile_seconds": 1,
        "first_result_seconds": 2,
        "peak_megabytes": 500,
    }


@pytest.fixture
def rows_path(tmp_path):
    """A results file that records no processor, tdx version or Python version."""
    rows = [make_row("Fast", 3), make_row("Slow", 0.5)]
    path = tmp_path / "rows.json"
    path.write_text(json.dumps({"jax": "0.12.2", "rows": rows, "around": {"`tdx list`": 1.5}}))
    return path


def test_command_writes_results_that_rows_option_reprints(tmp_path, capsys):
    json_path = tmp_path / "rows.json"
    chart = tmp_path / "rows.svg"
    command.main(["interfaces"], "TD(0), 100 states, `tdx.fit`", json_path=json_path, chart=chart)
    output = capsys.readouterr().out
    results = json.loads(json_path.read_text())
    (row,) = results["rows"]
    assert list(row["nanoseconds"]) == ["tdx", "Numba"]
    assert tables.format_row(row) in output
    assert "TD(0), 100 states, tdx.fit" in chart.read_text()
    assert results["tdx"] == tdx.__version__
    assert results["python"] == platform.python_version()
    assert output.splitlines()[0].endswith(f", {results['processor']}")

    command.main(rows_path=json_path)
    assert capsys.readouterr().out == output


def test_rows_option_prints_and_draws_without_measuring(rows_path, capsys):
    chart = rows_path.with_suffix(".svg")
    command.main(rows_path=rows_path, chart=chart)
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "JAX 0.12.2"
    assert "| Fast | 10 | 30 | 3× | 1.0 s | 2.0 s | 0.5 GB |" in lines
    assert [line for line in lines if line.startswith("- ")] == ["- Slow: 0.5× for 2×"]
    assert lines[-1] == "| `tdx list` | 1.5 |"
    assert "Slow" in chart.read_text()


def test_only_option_filters_saved_rows(rows_path, capsys):
    command.main(rows_path=rows_path, only="Fast")
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()[4:]] == ["Fast"]
    with pytest.raises(typer.BadParameter, match="No row"):
        command.main(rows_path=rows_path, only="Medium")


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"rows": [{"label": "Fast"}]}'])
def test_malformed_rows_file_is_rejected(text, rows_path):
    rows_path.write_text(text)
    with pytest.raises(typer.BadParameter, match="a file that --json wrote"):
        command.main(rows_path=rows_path)


@pytest.mark.parametrize("interface", ["sweep", "run"])
def test_tdx_and_baseline_report_same_step_count(interface, monkeypatch):
    monkeypatch.setattr(combinations, "_NANOSECONDS_PER_ROUND", 1)
    workload = combinations.build_workload(
        "TD(0)", "100 states", 2, interface, record_every_step=True
    )
    assert [runner() for runner in workload.create_runners(2).values()] == [1000, 1000]


def test_rows_are_ranked_relative_to_their_targets():
    rows = [make_row("", speedup, target) for speedup, target in ((1.5, 2), (10, 15), (0.9, 1))]
    no_baseline = {"nanoseconds": {"tdx": 1}, "target": 2}
    assert [speedup for _, speedup in tables.rank_rows([*rows, no_baseline])] == [10, 1.5, 0.9]


def test_everything_suite_has_each_combination_once():
    labels = [workload.label for workload in suites.SUITES["everything"]]
    assert len(set(labels)) == len(labels)
    assert "Greedy-GQ, 100,000 cells, `tdx.run`, every step recorded, 10,000 trials" in labels


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"suites": ["grids"]}, "no suite 'grids'"),
        ({"only": "nothing like it"}, "No workload"),
        ({"rows_path": Path("missing.json")}, "Cannot read --rows"),
        ({"rows_path": Path("missing.json"), "suites": ["grid"]}, "only with --only and --chart"),
    ],
)
def test_invalid_arguments_are_rejected_before_measuring(arguments, message):
    with pytest.raises(typer.BadParameter, match=message):
        command.main(**arguments)


def test_table_size_loop_time_is_part_of_the_whole_call(monkeypatch):
    monkeypatch.setattr(table_sizes, "STEP_COUNT", 100)
    learner = table_sizes.LEARNERS["TD"]
    ((loop_time, call_time),) = table_sizes.measure_step_nanoseconds(learner, [100])
    assert 0 < loop_time < call_time
