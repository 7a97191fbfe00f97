{# One helper function: see `TensorCores.multiplier`. #}
{% set count = columns // 2 %}
{% macro registers(first, count) %}{ {%- for n in range(first, first + count) %}%{{ n }}{{ "," if not loop.last }}{% endfor -%} }{% endmacro %}
{% macro operand(name, layout, outer) %}
"l"(wgmma_operand({{ name }}, {{ "k, %s / 8" % outer if layout == "transposed" else "%s, k / 8" % outer }}, {{ name }}_lines))
{%- endmacro %}
// Four warps {{ "start to add" if is_async else "add" }} a (64, 16) @ b (16, {{ columns }}) to their sums or, unless `adds`, to zeros.
// {{ "a is in registers" if a == "registers" else "K runs %s a's lines" % ("across" if a == "transposed" else "along") }}, and K runs {{ "across" if b == "transposed" else "along" }} b's lines.
__attribute__((always_inline)) void {{ name }}(
    float* sums, bool adds, {{ "uint4 a" if a == "registers" else "__local const uint4* a, uint a_lines, uint first_row" }},
    __local const uint4* b, uint b_lines, uint first_column, uint k
) {
{% if is_async %}
{% set a_count = 4 if a == "registers" else 1 %}
    asm volatile("{{ sm_90a }}{ .reg .pred adds; setp.ne.b32 adds, %{{ count + a_count + 1 }}, 0; "
        "wgmma.mma_async.sync.aligned.m64n{{ columns }}k16.f32.{{ type }}.{{ type }} "
        "{{ registers(0, count) }}, "
        "{{ registers(count, 4) if a == "registers" else "%" ~ count }}, %{{ count + a_count }}, adds, 1, 1, {% if a != "registers" %}{{ (a == "transposed") | int }}, {% endif %}{{ (b == "transposed") | int }}; }"
{% for four in range(count) | batch(4) %}
        {{ ": " if loop.first }}{% for n in four %}"+f"(sums[{{ n }}]){{ ", " if not loop.last }}{% endfor %}{{ "," if not loop.last }}
{% endfor %}
        : {{ '"r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w)' if a == "registers" else operand("a", a, "first_row") }},
        {{ operand("b", b, "first_column") }}, "r"((uint)adds));
{% else %}
    const uint lane = get_local_id(0) % 32;
{% if a != "registers" %}
    const uint row = first_row + get_local_id(0) / 32 % 4 * 16;
{% endif %}
{% if a == "transposed" %}
    const uint4 a_blocks = load_transposed_blocks(a + chunk_place(k + lane / 16 * 8 + lane % 8, row / 8 + lane / 8 % 2, a_lines));
{% elif a == "k_major" %}
    const uint4 a_blocks = load_blocks(a + chunk_place(row + lane % 16, k / 8 + lane / 16, a_lines));
{% endif %}
{% set a_blocks = "a" if a == "registers" else "a_blocks" %}
    #pragma unroll
    for (uint n = 0; n < {{ count }}; n++) sums[n] = adds ? sums[n] : 0.0f;
    #pragma unroll
    for (uint j = 0; j < {{ columns }}; j += 16) {
        const uint column = first_column + {{ "min(j + lane / 16 * 8, %du)" % (columns - 8) if columns % 16 else "j + lane / 16 * 8" }};
{% if b == "transposed" %}
        const uint4 b_blocks = load_transposed_blocks(b + chunk_place(k + lane % 16, column / 8, b_lines));
{% else %}
        const uint4 b_blocks = load_blocks(b + chunk_place(column + lane % 8, k / 8 + lane / 8 % 2, b_lines));
{% endif %}
        multiply_{{ type }}(sums + j / 2, {{ a_blocks }}, b_blocks.lo);
        {{ "if (j + 8 < %d) " % columns if columns % 16 }}multiply_{{ type }}(sums + j / 2 + 4, {{ a_blocks }}, b_blocks.hi);
    }
{% endif %}
}
