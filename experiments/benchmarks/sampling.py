"""Samples this process with Linux `perf`, and attributes its time to categories of code."""

import collections
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

CATEGORIES = (
    "Scalar code",
    "Vector moves",
    "Vector arithmetic",
    "Native libraries",
    "Python",
    "Operating system",
)
"""The first three divide the code that XLA generated."""

_SAMPLES_PER_SECOND = 2000
_MAX_INSTRUCTION_BYTES = 15
# Padding with as many no-ops again makes `objdump` resynchronize before the next instruction.
_SLOT_BYTES = 32
_NOP = b"\x90"
# Moving one lane or one part of a vector is how XLA gathers and scatters.
_SCALAR_MNEMONIC = re.compile(r"v?(p?(extr|insr|insert).*|mov[dq])|(?!v?p|vbroadcast).*s[sdi]")
_VECTOR_MOVE_MNEMONIC = re.compile(r"v?(p?maskmov|mov|p?broadcast).*")


def classify_instruction(instruction: str) -> str:
    """Return the category of an x86-64 instruction in Intel syntax."""
    mnemonic, _, operands = instruction.partition(" ")
    if not re.search(r"\b[xyz]mm\d", operands) or _SCALAR_MNEMONIC.fullmatch(mnemonic):
        return "Scalar code"
    return "Vector moves" if _VECTOR_MOVE_MNEMONIC.fullmatch(mnemonic) else "Vector arithmetic"


def classify_object_file(path: str) -> str | None:
    """Return the category of a sample in `path`, or None if it is in generated code."""
    name = Path(path).name
    if re.fullmatch(r"perf-\d+\.map", name):
        return None
    if name == "[kernel.kallsyms]":
        return "Operating system"
    return "Python" if re.match(r"(lib)?python\d", name) else "Native libraries"


def disassemble_instructions(codes: Iterable[bytes]) -> list[str]:
    """Return the first instruction of each of `codes`."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"".join(code.ljust(_SLOT_BYTES, _NOP) for code in codes))
        file.flush()
        options = "-D", "-b", "binary", "-m", "i386:x86-64", "-M", "intel", "--no-show-raw-insn"
        listing = subprocess.check_output(["objdump", *options, file.name], text=True)
    lines = re.findall(r"^ *([0-9a-f]+):\t(.*)", listing, re.MULTILINE)
    return [instruction for offset, instruction in lines if int(offset, 16) % _SLOT_BYTES == 0]


def _read_code(addresses: Sequence[int]) -> list[bytes]:
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        return [os.pread(memory.fileno(), _MAX_INSTRUCTION_BYTES, each) for each in addresses]


def _record_samples(function: Callable[[], object], min_seconds: float) -> list[tuple[int, str]]:
    """Call `function` for `min_seconds` of CPU time. Return each sample's address and file."""
    with tempfile.NamedTemporaryFile() as file:
        options = "-q", "-N", "-F", str(_SAMPLES_PER_SECOND), "-p", str(os.getpid())
        command = ["perf", "record", *options, "-o", file.name, "-D", "-1", "--control", "fd:0,1"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as perf:
            assert perf.stdin
            assert perf.stdout
            try:
                perf.stdin.write(b"enable\n")
                perf.stdin.flush()
                if not perf.stdout.readline():
                    raise RuntimeError("`perf record` exited before it started sampling.")
                start_time = time.process_time()
                while time.process_time() - start_time < min_seconds:
                    function()
            finally:
                perf.send_signal(signal.SIGINT)
                perf.wait()
        script = ["perf", "script", "-i", file.name, "-F", "ip,dso"]
        text = subprocess.check_output(script, text=True)
    samples = re.findall(r"^ *([0-9a-f]+) \((.*)\)$", text, re.MULTILINE)
    return [(int(address, 16), path) for address, path in samples]


def profile_call(function: Callable[[], object], min_seconds: float = 1) -> dict[str, float]:
    """Return each category's fraction of the samples of `function`, after one warm-up call."""
    function()
    counts: collections.Counter[str] = collections.Counter()
    address_counts: collections.Counter[int] = collections.Counter()
    for address, path in _record_samples(function, min_seconds):
        if category := classify_object_file(path):
            counts[category] += 1
        else:
            address_counts[address] += 1
    instructions = disassemble_instructions(_read_code(list(address_counts)))
    for instruction, count in zip(instructions, address_counts.values(), strict=True):
        counts[classify_instruction(instruction)] += count
    return {category: round(counts[category] / counts.total(), 3) for category in CATEGORIES}
