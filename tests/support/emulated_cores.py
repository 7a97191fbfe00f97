"""Runs kernels for tensor cores on any device: portable OpenCL takes the place of their PTX.

That tests a kernel's indices, edges and barriers. Copies and products are done at once, so a missing wait
shows only on the real card. Lanes trade values across barriers, so the whole work-group must do so together.
"""

import re

import pytest

from litenn.backend.programs import Programs
from litenn.backend.traits import traits_of
from litenn.compiler.codegen import helpers
from litenn.ops.tensor_cores.probe import should_have_tensor_cores

CAPABILITIES = {"wgmma": 90, "mma": 80}
WGMMA_ONLY = pytest.mark.parametrize("tensor_cores", ["wgmma"], indirect=True)
_MULTIPLIER = re.compile(r"(?:wg)?mma_(b?f16)_64x(\d+)_(\w+)_by_(\w+)")
_NOTHING = "commit_copies wait_for_copies wgmma_publish wgmma_begin wgmma_commit wgmma_wait wgmma_pin"
_UNUSED = "wgmma_operand load_transposed_blocks multiply_f16"
_PORTABLE = dict.fromkeys(_UNUSED.split(), "") | {
    "start_copy": """void start_copy(__local uint4* to, __global const void* from, bool is_inside) {
        const bool is_aligned = (size_t)from % 16 == 0;
        *to = !is_inside ? (uint4)0 : is_aligned ? *(__global const uint4*)from : (uint4)0xffffffffu;
    }""",
    "start_word_copy": """void start_word_copy(__local void* to, __global const void* from, bool is_inside) {
        *(__local uint*)to = is_inside ? *(__global const uint*)from : 0;
    }""",
    "to_bf16s": """uint to_bf16s(float low, float high) {
        const uint2 bits = as_uint2((float2)(low, high)), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
        return (low != low ? 0x7fff : rounded.x) | (high != high ? 0x7fff : rounded.y) << 16;
    }""",
    "to_tf32": "uint to_tf32(float x) { return x != x ? 0x7fffffff : as_uint(x) + 0x1000 & 0xffffe000u; }",
    "to_f16s": """uint to_f16s(float low, float high) {
        uint bits;
        vstore_half2_rte((float2)(low, high), 0, (half*)&bits);
        return bits;
    }""",
    "from_f16s": "float2 from_f16s(uint bits) { return vload_half2(0, (half*)&bits); }",
    "quick_exp2": "float quick_exp2(float x) { return exp2(x); }",
    "ptx_shuffle": "#define ptx_shuffle(own, flip) shown(emulated_lanes, own)[get_local_id(0) ^ (flip)].x",
}
_PORTABLE |= {name: f"#define {name}(...)" for name in _NOTHING.split()}
_SHOWN = """__local uint4* shown(__local uint4* lanes, uint4 value) {
    barrier(CLK_LOCAL_MEM_FENCE);
    lanes[get_local_id(0)] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    return lanes;
}"""
_READERS = {
    kind: f"""float {kind}_in_pair(uint pair, uint which) {{
        const ushort bits = pair >> which * 16;
        return {value};
    }}
    float {kind}_in_tile(__local const uint4* tile, uint lines, uint line, uint at) {{
        const uint chunk = (at / 64 * lines + line) * 8 + (at / 8 % 8 ^ line % 8);
        return {kind}_in_pair(((__local const uint*)(tile + chunk))[at % 8 / 2], at % 2);
    }}"""
    for kind, value in (("bf16", "as_float((uint)bits << 16)"), ("f16", "vload_half(0, (half*)&bits)"))
}


def _warp_product(kind):
    """One `mma`. A word of an operand holds two bfloat16, or one float."""
    low, high = ("({} << 16)", "({} & 0xffff0000u)") if kind == "bf16" else ("({} & 0xffffe000u)", "0")
    terms = " + ".join(f"as_float({half.format('x')}) * as_float({half.format('y')})" for half in (low, high))
    return f"""__attribute__((noinline)) void emulated_{kind}(
        uint id, float* sums, __local const uint4* lanes
    ) {{
        __local const uint* words = (__local const uint*)lanes;
        _Pragma("nounroll") for (uint step = 0; step < 32; step++) {{
            const uint n = step / 8, quarter = step % 4, second = step / 4 % 2;
            const uint x = words[(id / 4 * 4 + quarter) * 4 + second * 2 + n / 2];
            const uint y = words[(256 + id / 32 * 32 + (id % 4 * 2 + n % 2) * 4 + quarter) * 4 + second];
            sums[n] += {terms};
        }}
    }}
    #define multiply_{kind}(sums, a, b) \\
        (shown(emulated_lanes + 256, (b).xyxy), \\
        emulated_{kind}(get_local_id(0), sums, shown(emulated_lanes, a)))"""


def _multiplier(name, kind, columns, a, b):
    def element(tile, layout, outer):
        place = f"k + i, {outer}" if layout == "transposed" else f"{outer}, k + i"
        return f"{kind}_in_tile({tile}, {tile}_lines, {place})"

    if a == "registers":
        a_parameters, a_argument = "__local const uint4* lanes", "shown(emulated_lanes, a)"
        pair = "((__local const uint*)(lanes + id / 4 * 4 + i % 8 / 2))[i / 8 * 2 + n / 2 % 2]"
        a_value = f"{kind}_in_pair({pair}, i % 2)"
    else:
        a_parameters, a_argument = "__local const uint4* a, uint a_lines, uint first_row", "a"
        a_value = element("a", a, "first_row + row")
    return f"""__attribute__((noinline)) void emulated_{name}(
        uint id, float* sums, bool adds, {a_parameters},
        __local const uint4* b, uint b_lines, uint first_column, uint k
    ) {{
        _Pragma("nounroll") for (uint step = 0; step < {columns} / 2 * 16; step++) {{
            const uint n = step / 16, i = step % 16;
            const uint row = id / 32 % 4 * 16 + id % 32 / 4 + n / 2 % 2 * 8;
            const uint column = n / 4 * 8 + id % 4 * 2 + n % 2;
            sums[n] = (adds || i ? sums[n] : 0.0f) + {a_value} * {element("b", b, "first_column + column")};
        }}
    }}
    #define {name}(sums, adds, a, ...) \\
        emulated_{name}(get_local_id(0), sums, adds, {a_argument}, __VA_ARGS__)"""


def _portable(source):
    names = [re.search(r"^\w.*? (\w+)\(", helper, re.MULTILINE)[1] for helper in source.helpers]
    has_multiplier = any(map(_MULTIPLIER.fullmatch, names))
    if not (has_multiplier or source.name.startswith(("lstm", "gru"))):
        return source
    texts = [_SHOWN]
    for name, helper in zip(names, source.helpers):
        if parts := _MULTIPLIER.fullmatch(name):
            texts += [_READERS[parts[1]], _multiplier(name, *parts.groups())]
        elif name in ("multiply_bf16", "multiply_tf32"):
            texts += [] if has_multiplier else [_warp_product(name.removeprefix("multiply_"))]
        elif name != "load_blocks":
            texts.append(_PORTABLE.get(name, helper))
    text = source.text.replace("\n) {\n", "\n) {\n    __local uint4 emulated_lanes[512];\n", 1)
    text = re.sub(r'#pragma unroll.*|_Pragma\("unroll"\)', '_Pragma("nounroll")', text)  # it builds sooner
    return source._replace(text=text, helpers=tuple(dict.fromkeys(texts)))


def use_tensor_cores(instruction, device, monkeypatch):
    """Make the device choose "wgmma" or "mma": its own if it has tensor cores, or else emulated ones."""
    traits = traits_of(device.handle, "gpu")
    if traits.group_size < 256 or traits.local_bytes < 48 * 1024:
        pytest.skip("the device's work-groups are too small")
    if not should_have_tensor_cores(traits, instruction == "wgmma"):
        if traits.compute_capability:
            pytest.skip(f"the card has no {instruction}")
        kernels, best_for = Programs.kernels, helpers.best_for
        monkeypatch.setattr(helpers, "best_for", lambda _, name: best_for(traits, name))
        monkeypatch.setattr(
            Programs, "kernels", lambda self, wanted: kernels(self, [*map(_portable, wanted)])
        )
    monkeypatch.setattr(device, "traits", traits._replace(compute_capability=CAPABILITIES[instruction]))
