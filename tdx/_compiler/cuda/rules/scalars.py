"""C++ expressions with XLA's semantics for operations on scalars.

In a template, `{0}`, `{1}` and `{2}` are the operands, `{type}` is their type, `{unsigned}` and
`{signed}` are the integer types of that width, `{bits}` is the width, and `{wide}` is an unsigned
type to which C++ does not apply integer promotion.
"""

import numpy as np

from tdx._compiler.cuda.dtypes import format_literal, get_c_type

MATH_FUNCTIONS = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cbrt", "cos", "cosh", "cospi", "erf"),
    *("erfc", "exp", "exp2", "expm1", "lgamma", "log", "log1p", "log2", "sin", "sinh", "sinpi"),
    *("sqrt", "tan", "tanh"),
)

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
COMPARISONS = tuple(_COMPARISONS)

_COMMON = {name: f"{{0}} {operator} {{1}}" for name, operator in _COMPARISONS.items()} | {
    "max": "maximum({0}, {1})",
    "min": "minimum({0}, {1})",
    "clamp": "minimum(maximum({1}, {0}), {2})",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
}
_FLOAT = {name: f"{name}({{0}})" for name in (*MATH_FUNCTIONS, "floor", "ceil")} | {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "rem": "fmod({0}, {1})",
    "neg": "-{0}",
    "abs": "fabs({0})",
    "sign": "{0} > 0 ? {type}(1) : {0} < 0 ? {type}(-1) : {0}",
    "is_finite": "isfinite({0})",
    "nextafter": "nextafter({0}, {1})",
    "atan2": "atan2({0}, {1})",
    "pow": "pow({0}, {1})",
    "rsqrt": "1 / sqrt({0})",
    "logistic": "1 / (1 + exp(-{0}))",
    "erf_inv": "erfinv({0})",
    "fma": "fma({0}, {1}, {2})",
    "fmuladd": "fma({0}, {1}, {2})",
}
# Unsigned arithmetic wraps, as XLA's does. Signed overflow is undefined in C++.
_UNSIGNED = {
    "add": "{wide}({0}) + {wide}({1})",
    "sub": "{wide}({0}) - {wide}({1})",
    "mul": "{wide}({0}) * {wide}({1})",
    "div": "{1} ? {0} / {1} : {type}(-1)",
    "rem": "{1} ? {0} % {1} : {0}",
    "neg": "0 - {wide}({0})",
    "abs": "{0}",
    "sign": "({0} > 0) - ({0} < 0)",
    "not": "~{0}",
    "shift_left": "{unsigned}({1}) < {bits} ? {wide}({0}) << {1} : 0",
    "shift_right_logical": "{unsigned}({1}) < {bits} ? {unsigned}({0}) >> {1} : 0",
    "shift_right_arithmetic": "{signed}({0}) >> ({unsigned}({1}) < {bits} ? {1} : {bits} - 1)",
    "population_count": "__popcll({unsigned}({0}))",
    "clz": "__clzll({unsigned}({0})) - (64 - {bits})",
}
_SIGNED = _UNSIGNED | {
    "div": "{1} == 0 ? {type}(-1) : {1} == -1 ? {type}(0 - {wide}({0})) : {0} / {1}",
    "rem": "{1} == 0 ? {0} : {1} == -1 ? 0 : {0} % {1}",
    "abs": "{0} < 0 ? 0 - {wide}({0}) : {wide}({0})",
}
_BOOLEAN = {"not": "!{0}", "add": "{0} | {1}", "mul": "{0} & {1}"}
_TEMPLATES = {"f": _FLOAT, "u": _UNSIGNED, "i": _SIGNED, "b": _BOOLEAN}

OPERATIONS = sorted({name for table in (_COMMON, *_TEMPLATES.values()) for name in table})


def format_operation(name: str, dtype: np.dtype, *operands: str) -> str:
    """Return the expression for the primitive `name` on `operands` of `dtype`."""
    bit_count = 8 * dtype.itemsize
    template = _TEMPLATES[dtype.kind].get(name) or _COMMON[name]
    return template.format(
        *operands,
        type=get_c_type(dtype),
        bits=bit_count,
        signed=f"int{bit_count}",
        unsigned=f"uint{bit_count}",
        wide=f"uint{max(32, bit_count)}",
    )


def format_conversion(operand: str, source: np.dtype, target: np.dtype) -> str:
    """As in XLA, a float saturates to an integer's range, and NaN becomes 0."""
    if source == target:
        return operand
    if source.kind != "f" or target.kind not in "iu":
        return f"{get_c_type(target)}({operand})"
    limits = np.iinfo(target)
    lowest, highest = (format_literal(limit, target) for limit in (limits.min, limits.max))
    return f"saturate({operand}, {lowest}, {highest})"
