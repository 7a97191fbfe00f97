{# One helper function: see `MatrixUnits.multiplier`. #}
{% set strips, count = rows // row.rows, row.rows * columns // row.lanes %}
{% macro registers(first, count) %}{ {%- for n in range(first, first + count) %}%{{ n }}{{ "," if not loop.last }}{% endfor -%} }{% endmacro %}
{% macro descriptor(name, layout, outer) %}
"l"(wgmma_operand({{ name }}, {{ name }}_lines, {{ "k, " ~ outer if layout == "transposed" else outer ~ ", k" }}))
{%- endmacro %}
{% macro load(name, layout, outer) %}{{ row[name][layout].format(tile="%s, %s_lines" % (name, name), outer=outer) }}{% endmacro %}
// {{ row.lanes }} lanes {{ "start to add" if row.is_async else "add" }} a ({{ rows }}, K) @ b (K, {{ columns }}) to their sums or, unless `adds`, to zeros. K is {{ 8 if type == "tf32" else 16 }}.
// {{ "a is in registers" if a == "registers" else "K runs %s a's lines" % ("across" if a == "transposed" else "along") }}, and K runs {{ "across" if b == "transposed" else "along" }} b's lines.
__attribute__((always_inline)) void {{ name }}(
    float* sums, bool adds, {{ row.a.type ~ " a_fragment" if a == "registers" else "__local const uint4* a, uint a_lines, uint first_row" }},
    __local const uint4* b, uint b_lines, uint first_column, uint k
) {
{% if row.is_async %}
{% set a_count = 4 if a == "registers" else 1 %}
{% set are_transposed = ([a] * (a != "registers") + [b]) * (type != "tf32") %}
{% for strip in range(strips) %}
    asm volatile("{{ sm_90a }}{ .reg .pred adds; setp.ne.b32 adds, %{{ count + a_count + 1 }}, 0; "
        "wgmma.mma_async.sync.aligned.m64n{{ columns }}k{{ 8 if type == "tf32" else 16 }}.f32.{{ type }}.{{ type }} "
        "{{ registers(0, count) }}, "
        "{{ registers(count, 4) if a == "registers" else "%" ~ count }}, %{{ count + a_count }}, adds, 1, 1{% for each in are_transposed %}, {{ (each == "transposed") | int }}{% endfor %}; }"
{% for four in range(strip * count, (strip + 1) * count) | batch(4) %}
        {{ ": " if loop.first }}{% for n in four %}"+f"(sums[{{ n }}]){{ ", " if not loop.last }}{% endfor %}{{ "," if not loop.last }}
{% endfor %}
        : {{ '"r"(a_fragment.x), "r"(a_fragment.y), "r"(a_fragment.z), "r"(a_fragment.w)' if a == "registers" else descriptor("a", a, "first_row" | plus(64 * strip)) }},
        {{ descriptor("b", b, "first_column") }}, "r"((uint)adds));
{% endfor %}
{% else %}
{% if type == "f16" and "{element}" in row.multiply %}
    #pragma OPENCL EXTENSION cl_khr_fp16 : enable
{% endif %}
    const uint lane = get_local_id(0) % {{ row.lanes }};
    #pragma unroll
    for (uint n = 0; n < {{ strips * count }}; n++) sums[n] = adds ? sums[n] : 0.0f;
{% if a != "registers" %}

    // Each fragment is loaded once, and serves a whole row or column of blocks.
    {{ row.a.type }} a_fragments[{{ strips }}];
    #pragma unroll
    for (uint i = 0; i < {{ strips }}; i++) {
        const uint row = first_row + i * {{ row.rows }};
        a_fragments[i] = {{ load("a", a, "row") }};
    }
{% endif %}
    #pragma unroll
    for (uint j = 0; j < {{ columns // row.columns }}; j++) {
        const uint column = first_column + j * {{ row.columns }};
        const {{ row.b.type }} b_fragment = {{ load("b", b, "column") }};
        #pragma unroll
        for (uint i = 0; i < {{ strips }}; i++) {
{% if a != "registers" %}
            const {{ row.a.type }} a_fragment = a_fragments[i];
{% endif %}
            float* const block = sums + i * {{ count }} + j * {{ row.rows * row.columns // row.lanes }};
            {{ row.multiply.format(type=type, element="half" if type == "f16" else "short") }};
        }
    }
{% endif %}
}
