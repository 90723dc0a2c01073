"""The CUDA source of a law's steps: its tapes as straight-line code, in front of the kernels that call them."""

from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files

from netlaw import _core
from netlaw._simulate.gpu.teams import Teams
from netlaw._simulate.integrate import Job

_FUNCTIONS = "sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "floor"
# As in cpp/tape.cpp. Those that compare pass a NaN on, which CUDA's own do not.
OPERATIONS = {name: f"{name}({{0}})" for name in _FUNCTIONS} | {
    "copy": "{0}",
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "multiply_add": "fma({0}, {1}, {2})",
    "multiply_subtract": "fma(-{0}, {1}, {2})",
    "abs": "fabs({0})",
    "pow": "pow({0}, {1})",
    "atan2": "atan2({0}, {1})",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "min": "{0} < {1} || isnan({0}) ? {0} : {1}",
    "max": "{0} > {1} || isnan({0}) ? {0} : {1}",
    "if_positive": "{0} > 0 ? {1} : {2}",
}
_KERNELS = "\n".join((files(__package__) / name).read_text() for name in ("links.cu", "noise.cu", "steps.cu"))
_TAPE_ARGUMENTS = "const Real* in, const Real* constants, Real time, Real* out"


def source_of(job: Job, teams: Teams, layers: int) -> str:
    """It holds no parameter's value and no size, so one compilation serves a law on many networks."""
    step = job.step
    sizes = {
        "kVariables": len(job.law.variables),
        "kInputs": len(job.law.inputs),
        "kRemembered": len(step.remembered),
        "kStages": len(step.stages),
        "kLayers": layers,
        "kLanes": teams.lanes,
        "kThreads": teams.most_threads,
        "kTeamIsBlock": int(teams.are_blocks),
    }
    lines = [
        f"using Real = {'double' if job.dtype == float else 'float'};",
        *_constants(sizes),
        _table("remembered", job.remembered),
        _table("has_lags", [layer in job.link_lags for layer in range(layers)]),
        "template <int s> struct Stage;",
    ]
    handed = len(job.law.variables)
    for s, (program, offset) in enumerate(step.stages):
        members = _stage(program.core, offset, handed, step.recalls(program), layers)
        lines += [f"template <> struct Stage<{s}> {{", *members, "};"]
        handed = program.core.combine.outputs
    return "\n".join([*lines, _KERNELS])


def layers_of_sums(program: _core.Program) -> list[int]:
    by_field = [layer for layer, _ in program.field_sums]
    return by_field + [layer for layer, tape in program.link_sums for _ in range(tape.outputs)]


def _stage(
    program: _core.Program, offset: float, handed: int, recalls: Sequence[tuple[int, int, int]], layers: int
) -> list[str]:
    fields = program.derive.inputs + program.derive.outputs
    sum_layers = layers_of_sums(program)
    sizes = {
        "kHanded": handed,
        "kVarying": program.varying,
        "kGiven": program.derive.inputs,
        "kFields": fields,
        "kSums": len(sum_layers),
        "kNoises": program.noises,
        "kOutputs": program.combine.outputs,
    }
    recalled = {field: variable for field, variable, _ in recalls}
    lag_fields = {field: lag for field, _, lag in recalls}
    return [
        *_constants(sizes),
        f"static constexpr double kOffset = {offset};",
        _table("layer_of", sum_layers),
        _table("reads", [layer in sum_layers for layer in range(layers)]),
        _table("recalled", [recalled.get(field, -1) for field in range(fields)]),
        _table("lag_field", [lag_fields.get(field, -1) for field in range(fields)]),
        *_function("derive", _TAPE_ARGUMENTS, _statements(program.derive)),
        *_function("combine", _TAPE_ARGUMENTS, _statements(program.combine)),
        *_function("add_link", f"int layer, Real weight, {_TAPE_ARGUMENTS}", _additions(program, fields)),
    ]


def _additions(program: _core.Program, fields: int) -> list[str]:
    """Adds one link to its layer's sums. The inputs are the target's fields, and then the source's."""
    lines = [
        f"if (layer == {layer}) out[{k}] = fma(weight, in[{fields + field}], out[{k}]);"
        for k, (layer, field) in enumerate(program.field_sums)
    ]
    first = len(program.field_sums)
    for layer, tape in program.link_sums:
        lines += [f"if (layer == {layer}) {{", f"Real summands[{tape.outputs}];", *_statements(tape, "summands")]
        lines += [f"out[{first + k}] = fma(weight, summands[{k}], out[{first + k}]);" for k in range(tape.outputs)]
        lines.append("}")
        first += tape.outputs
    return lines


def _statements(tape: _core.Tape, outputs: str = "out") -> list[str]:
    registers = [f"in[{k}]" for k in range(tape.inputs)]
    registers += [f"{outputs}[{k}]" for k in range(tape.outputs)]
    temporaries = [f"t{k}" for k in range(tape.temporaries)]
    registers += [*temporaries, "time"]
    first_constant = len(registers) - 1

    def name(register: int) -> str:
        return registers[register] if register <= first_constant else f"__ldg(constants + {register - first_constant})"

    lines = [f"Real {temporary};" for temporary in temporaries]
    for code, destination, *operands in tape.code:
        formula = OPERATIONS[_core.OPERATIONS[code]].format(*map(name, operands))
        lines.append(f"{name(destination)} = {formula};")
    return lines


def _constants(sizes: Mapping[str, int]) -> list[str]:
    return [f"static constexpr int {name} = {size};" for name, size in sizes.items()]


def _function(name: str, arguments: str, statements: Iterable[str]) -> list[str]:
    return [f"__device__ __forceinline__ static void {name}({arguments}) {{", *statements, "}"]


def _table(name: str, values: Iterable[int]) -> str:
    """A function from a place to its value. The kernels' loops are unrolled, so the compiler looks it up."""
    choices = "".join(f"k == {k} ? {int(value)} : " for k, value in enumerate(values))
    return f"__device__ __forceinline__ static int {name}(int k) {{ return {choices}-1; }}"
