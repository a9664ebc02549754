"""The attribution of a benchmark's samples to categories of code."""

import json
import platform
import shutil

import pytest
import typer

from tdx.experiments.benchmarks import profiles, sampling


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("mov    rax,QWORD PTR [rsp+0x8]", "Scalar code"),
        ("vmovss xmm0,DWORD PTR [rax+rcx*4]", "Scalar code"),
        ("vfmadd213sd xmm0,xmm1,xmm2", "Scalar code"),
        ("vpextrd eax,xmm1,0x1", "Scalar code"),
        ("vmovd  eax,xmm1", "Scalar code"),
        ("vinsertps xmm0,xmm0,DWORD PTR [rax],0x10", "Scalar code"),
        ("vmovdqa64 zmm0,ZMMWORD PTR [rsp]", "Vector moves"),
        ("vbroadcastss zmm0,xmm1", "Vector moves"),
        ("vpminsd zmm0,zmm1,zmm2", "Vector arithmetic"),
        ("vpmovzxdq zmm0,ymm1", "Vector arithmetic"),
        ("vaddps ymm0,ymm1,ymm2", "Vector arithmetic"),
    ],
)
def test_instruction_category(instruction, expected):
    assert sampling.classify_instruction(instruction) == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/tmp/perf-12.map", None),
        ("[kernel.kallsyms]", "Operating system"),
        ("/usr/lib/libpython3.15.so.1.0", "Python"),
        ("/lib/python3.15/jaxlib/_jax.cpython-315-x86_64-linux-gnu.so", "Native libraries"),
    ],
)
def test_object_file_category(path, expected):
    assert sampling.classify_object_file(path) == expected


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("objdump"), reason="needs x86-64's objdump"
)
def test_truncated_trailing_instruction_does_not_shift_the_next_code():
    truncated_move = b"\x48\xb8"  # A move whose 8-byte operand is missing.
    codes = [b"\xc3" * 13 + truncated_move, b"\xc5\xf4\x58\xc2"]
    instructions = sampling.disassemble_instructions(codes)
    assert [each.split() for each in instructions] == [["ret"], ["vaddps", "ymm0,ymm1,ymm2"]]


def test_only_unprofiled_rows_below_their_target_are_profiled(tmp_path, monkeypatch, capsys):
    def make_row(family, speedup, **fields):
        nanoseconds = {"tdx": 1, "Numba": speedup}
        label = f"{family}, 100 states, 32 trials"
        return {"label": label, "nanoseconds": nanoseconds, "target": 2, **fields}

    profile = {"Python": 0.25, "Vector moves": 0.05, "Scalar code": 0.7}
    rows = [make_row("TD(0)", 0.5), make_row("TDC", 3), make_row("GTD", 1, profile={"Python": 1})]
    path = tmp_path / "rows.json"
    path.write_text(json.dumps({"rows": rows}))
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(profiles, "profile_call", lambda runner: profile)
    monkeypatch.setattr(profiles.jax, "clear_caches", lambda: None)
    profiles.main(path)
    saved_profiles = [row.get("profile") for row in json.loads(path.read_text())["rows"]]
    assert saved_profiles == [profile, None, {"Python": 1}]
    expected = "- TD(0), 100 states, 32 trials: 0.5× for 2× (Scalar code 70%, Python 25%)"
    assert capsys.readouterr().out.splitlines()[0] == expected


def test_missing_programs_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(typer.BadParameter, match="requires perf and objdump"):
        profiles.main(tmp_path / "rows.json")
