"""Runs kernels for matrix units on a CPU: portable OpenCL takes the place of each maker's instructions.

All else stays as litenn wrote it, and nothing here reads litenn's table of instructions. The layouts in
emulated_units.cl are those of NVIDIA's PTX manual, of cl_intel_subgroup_matrix_multiply_accumulate, and of
AMD's Matrix Instruction Calculator. So this tests a row, and a kernel's indices and edges.

Copies and products are done at once, so a missing wait shows only on the real card. Lanes trade values across
barriers, so the whole work-group must do so together.
"""

import functools
import math
import re
from pathlib import Path

import pytest

from litenn.backend import fast_paths
from litenn.backend.driver import SM_90A
from litenn.backend.families import AMD, INTEL, NVIDIA
from litenn.backend.programs import Programs
from litenn.backend.traits import traits_of
from litenn.compiler.codegen.local_memory import HOPPER_BYTES
from litenn.ops.matrix_units import probe

# The instruction, family and compute capability of each. "plain_mma" copies as other makers' cards do.
ROWS = {
    "wgmma": ("wgmma", NVIDIA, 90),
    "mma": ("mma", NVIDIA, 80),
    "plain_mma": ("mma", NVIDIA, 0),
    "wmma_rdna3": ("wmma_rdna3", AMD, 0),
    "wmma_rdna4": ("wmma_rdna4", AMD, 0),
    "xmx8": ("xmx8", INTEL, 0),
    "xmx16": ("xmx16", INTEL, 0),
}
TENSOR_CORES = ("wgmma", "mma")  # as NVIDIA's cards use them


def only(*rows):
    """Run a test with just these rows."""
    return pytest.mark.parametrize("matrix_units", rows, indirect=True)


WGMMA_ONLY = only("wgmma")
ALL_BUT_WGMMA = only(*(row for row in ROWS if row != "wgmma"))


def traits_for(row):
    """What a dry run needs to get a row's kernels."""
    instruction, family, capability = ROWS[row]
    return {
        "matrix_instructions": (instruction, "mma") if instruction == "wgmma" else (instruction,),
        "compute_capability": capability,
        "family": family,
        "local_bytes": family.local_bytes,
    }


def head_size_for(row, size):
    """Intel's lanes hold whole rows of sums, so wider heads outgrow their registers."""
    return 56 if ROWS[row][1] is INTEL and size > 64 else size


def is_real(row, device):
    return ROWS[row][0] in traits_of(device.handle, "gpu").matrix_instructions


def use_matrix_units(row, device, monkeypatch):
    """Make the device choose a row: its own instruction if it has that, or else an emulated one."""
    traits = traits_of(device.handle, "gpu")
    if traits.group_size < 256:
        pytest.skip("the device's work-groups are too small")
    if not is_real(row, device):
        family = ROWS[row][1]
        tile_bytes = HOPPER_BYTES if row == "wgmma" else family.local_bytes
        if device.handle.local_mem_size <= tile_bytes + 16 * _slots(family is NVIDIA):
            pytest.skip(f"the device has no {row}, and too little local memory to emulate it")
        kernels = Programs.kernels
        monkeypatch.setattr(Programs, "kernels", lambda self, wanted: kernels(self, [*map(emulated, wanted)]))
        monkeypatch.setattr(probe, "works", lambda *_: True)  # it is slow to build, and has its own tests
    if row == "plain_mma":
        traits = fast_paths.without(traits, ["tensor cores"])
    monkeypatch.setattr(device, "traits", traits._replace(**traits_for(row)))


_TYPES = {"bf16": "'b'", "f16": "'h'", "tf32": "'t'"}
_FOUR = "{%, %, %, %}"
_SPREAD = "{0} = four.x, {1} = four.y, {2} = four.z, {3} = four.w;"
# What each PTX instruction does, given its registers in the order in which it names them.
_PTX = {
    "cvt.rna.tf32.f32 %, %;": "{0} = cvt_tf32({1});",
    "cvt.rn.bf16x2.f32 %, %, %;": "{0} = cvt_bf16({1}) << 16 | cvt_bf16({2});",
    "cvt.rn.f16x2.f32 %, %, %;": "{0} = cvt_f16({1}) << 16 | cvt_f16({2});",
    "{ .reg .f16 low, high; mov.b32 {low, high}, %; cvt.f32.f16 %, low; cvt.f32.f16 %, high; }": (
        "{1} = upper_values('h', (uint8)({0} << 16)).x, {2} = upper_values('h', (uint8)({0})).x;"
    ),
    "ex2.approx.ftz.f32 %, %;": "{0} = ex2_ftz({1});",
    "shfl.sync.bfly.b32 %, %, %, 31, 0xffffffff;": (
        "{0} = ds_bpermute(slots, 4 * (get_local_id(0) ^ {2} % 32), {1});"
    ),
    "cp.async.cg.shared.global.L2::128B [%], [%], 16, %;": "cp_async(window, {0}, {1}, 16, {2});",
    "cp.async.ca.shared.global [%], [%], 4, %;": "cp_async(window, {0}, {1}, 4, {2});",
    "fence.acq_rel.gpu;": "mem_fence(CLK_GLOBAL_MEM_FENCE);",
    "ld.acquire.gpu.global.s32 %, [%];": "{0} = atomic_add({1}, 0);",
}
_PTX |= {
    f"ldmatrix.sync.aligned.m8n8.x4{option}.shared.b16 {_FOUR}, [%];": (
        f"const uint4 four = ldmatrix(slots, window, {{4}}, {int(bool(option))}); {_SPREAD}"
    )
    for option in ("", ".trans")
}
_PTX |= {
    f"mma.sync.aligned.m16n8k{k}.row.col.f32.{name}.{name}.f32 {_FOUR}, {_FOUR}, {{%, %}}, {_FOUR};": (
        "const uint id = trade(slots, 2, (uint16)({4}, {5}, {6}, {7}, {8}, {9}, (uint2)0, (uint8)0)); "
        "const float4 four = (float4)({10}, {11}, {12}, {13}) + "
        f"mma_result(slots, id, {_TYPES[name]}); {_SPREAD}"
    )
    for name, k in (("bf16", 16), ("f16", 16), ("tf32", 8))
}
_WAITS = re.compile(
    r"|fence\.proxy\.async\.shared::cta;|cp\.async\.(commit_group|wait_group \d);"
    r"|wgmma\.((fence|commit_group)\.sync\.aligned|wait_group\.sync\.aligned \d);"
)
_WGMMA = re.compile(
    r"\{ \.reg \.pred (\w+); setp\.ne\.b32 \1, %, 0; "
    r"wgmma\.mma_async\.sync\.aligned\.m64n(?P<columns>\d+)k(?P<k>\d+)\.f32\.(?P<type>\w+)\.(?P=type) "
    r"\{(?P<sums>[%,]+)\}, (?:%|\{%,%,%,%\}), %, \1, 1, 1(?P<transposes>(?:, [01])*); \}"
)
_ASM = re.compile(r'\basm(?: volatile)?\(((?:"[^"]*"\s*)+)((?:"[^"]*"|[^";])*)\);')

# Each built-in's types of a and b, and its product. A CPU has no `half`, so `ushort` stands for it.
_WHOLE = "trade(slots, 4, (uint16)(as_uint8(a), as_uint8(b)))"
_HALVES = "trade(slots, 2, (uint16)(as_uint4(a), as_uint4(b), (uint8)0))"
_WIDENED = "trade(slots, 4, (uint16)(a.s0, a.s1, a.s2, a.s3, a.s4, a.s5, a.s6, a.s7, as_uint8(b)))"
_BUILT_INS = {
    "wmma_{name}_w32": ("{element}16", "{element}16", f"rdna3_result(slots, {_WHOLE}, {{type}})"),
    "wmma_{name}_w32_gfx12": ("{element}8", "{element}8", f"rdna4_result(slots, {_HALVES}, {{type}})"),
    "mad_{name}_{name}_8": ("int8", "int8", f"xmx_result(slots, {_WHOLE}, {{type}}, 8)"),
    "mad_{name}_{name}_16": ("short8", "int8", f"xmx_result(slots, {_WIDENED}, {{type}}, 16)"),
}
_INTEL_ATTRIBUTES = re.compile(r', intel_reqd_sub_group_size\((\d+)\)(, annotate\("[^"]*"\))?')
_ALIGNED_ARRAY = re.compile(
    r"__local (\w+) (\w+)\[(\d+)\]((?:\[\d+\])*) __attribute__\(\(aligned\((\d+)\)\)\);"
)
_HEAD = re.compile(r"^\w.*? (\w+)\(", re.MULTILINE)


@functools.cache
def _functions():
    texts = Path(__file__).with_suffix(".cl").read_text(encoding="utf-8").split("\n\n")
    for name, element in (("bf16", "short"), ("f16", "ushort")):
        for function, (a, b, product) in _BUILT_INS.items():
            text = (
                f"__attribute__((always_inline)) float8 {function}"
                f"(__local uint4* slots, {a} a, {b} b, float8 c) {{{{ return {product} + c; }}}}"
            )
            texts.append(text.format(name=name, element=element, type=_TYPES[name]))
    return {_HEAD.search(text)[1]: text for text in texts}


def _needed_by(text, caller=""):
    for name in dict.fromkeys(re.findall(r"(\w+)\(", text)):
        if name in _functions() and name != caller:
            yield from _needed_by(_functions()[name], name)
            yield _functions()[name]


def _portable_asm(statement):
    template = "".join(re.findall(r'"([^"]*)"', statement[1])).removeprefix(SM_90A)
    _, *operands = re.split(r'"[=+]?[rfl]"', statement[2].replace('"memory"', ""))
    registers = [operands[int(n)].rstrip(" \n,:") for n in re.findall(r"%(\d+)", template)]
    form = re.sub(r"%\d+", "%", template)
    if _WAITS.fullmatch(form):
        return ";"
    if parts := _WGMMA.fullmatch(form):
        return _portable_wgmma(parts, *registers)
    return f"{{ {_PTX[form].format(*registers)} }}"


def _portable_wgmma(parts, adds, *registers):
    columns, is_tf32 = int(parts["columns"]), parts["type"] == "tf32"
    sums, (*a, b) = registers[: columns // 2], registers[columns // 2 :]
    first, transposes = int(re.search(r"\d+", sums[0])[0]), re.findall(r"\d", parts["transposes"])
    assert columns % 8 == 0 and columns <= 256 and int(parts["k"]) == (8 if is_tf32 else 16)
    assert sums == tuple(f"(sums[{first + n}])" for n in range(parts["sums"].count("%")))
    assert len(transposes) == (0 if is_tf32 else 2 if len(a) == 1 else 1)
    own_id, descriptor = "get_local_id(0)", a[0]
    if len(a) == 4:
        own_id, descriptor = f"trade(slots, 1, (uint16)({', '.join(4 * a)}))", 0
    return (
        f"wgmma(slots, window, {own_id}, {_TYPES[parts['type']]}, {columns}, sums + {first}, "
        f"{descriptor}, {b}, {adds}, {', '.join(['0', '0', *transposes][-2:])});"
    )


def _portable(text, sub_group_size):
    for old, new in (
        (_ASM, _portable_asm),
        (r"\(uint\)\(size_t\)(\w+)", r"(uint)((size_t)\1 - (size_t)window)"),  # an address in local memory
        (r"__builtin_amdgcn_wmma_f32_16x16x16_(\w+)\(", r"wmma_\1(slots, "),
        (r"__builtin_amdgcn_ds_bpermute\(", "ds_bpermute(slots, "),
        (r"intel_sub_group_(\w+)_matrix_mad_k16\(", rf"mad_\1_{sub_group_size}(slots, "),
        (r"#pragma OPENCL EXTENSION cl_khr_fp16.*", ""),
        (r"as_half(?=\d)", "as_ushort"),
    ):
        text = re.sub(old, new, text)
    return text


def _rolled(text):
    """It builds sooner, and each barrier stays one."""
    return re.sub(r'#pragma unroll.*|_Pragma\("unroll"\)', '_Pragma("nounroll")', text)


def _slots(is_ptx):
    """For 256 work-items: their turns, and twice the chunks that each can offer."""
    return 256 * (1 + 2 * (2 if is_ptx else 4))


def _in_one_window(text, slots):
    """Aligned arrays get small addresses, as on a card, and no more alignment than they ask for."""
    end = 16

    def as_pointer(array):
        nonlocal end
        element, name, count, inner, alignment = array.groups()
        start = math.ceil(end / int(alignment)) * int(alignment)
        sizes = {"uint4": 16, "float4": 16, "float": 4}[element], count, *re.findall(r"\d+", inner)
        end = start + math.prod(map(int, sizes))
        return f"__local {element} (*{name}){inner} = (__local {element} (*){inner})(window + {start // 16});"

    text = _ALIGNED_ARRAY.sub(as_pointer, text)
    memory = f"__local uint4 slots[{slots}], window[{math.ceil(end / 16)}];"
    start = rf"\g<0>    {memory}\n    slots[get_local_id(0)].x = 0;\n"
    return re.sub(r"\n\) \{\n(.*FP_CONTRACT.*\n)?", start, text, count=1)


def emulated(source):
    """Only a kernel can declare local memory. So the functions that come to need some get it handed down."""
    attributes = _INTEL_ATTRIBUTES.search(source.text)
    helpers, takers = [], ["no_function"]

    def handing_down(text):
        return re.sub(rf"\b({'|'.join(takers)})\(", r"\1(slots, window, ", text)

    for helper in source.helpers:
        text = handing_down(_portable(helper, attributes and attributes[1]))
        if re.search(r"\(slots, |\(window, |\)window\)", text):
            head = _HEAD.search(text)
            text = _rolled(
                f"{text[: head.end()]}__local uint4* slots, __local uint4* window, {text[head.end() :]}"
            )
            takers.append(head[1])
        helpers.append(text)
    takers += [alias for alias, name in re.findall(r"#define (\w+) (\w+)\n", source.text) if name in takers]
    text, own = handing_down(_INTEL_ATTRIBUTES.sub("", source.text)), "\n".join(helpers)
    if "(slots, window, " in text:
        assert int(re.search(r"reqd_work_group_size\((\d+)", text)[1]) <= 256
        text = _in_one_window(_rolled(text), _slots(not re.search(r"\b(wmma|mad)_b?f16", own)))
    return source._replace(text=text, helpers=(*dict.fromkeys(_needed_by(own)), *helpers))
