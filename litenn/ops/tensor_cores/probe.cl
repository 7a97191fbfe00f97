{# The tiles lie at the end of all the local memory that a kernel may declare. #}
const uint id = get_local_id(0);
__local uint4 memory[{{ chunks }}] __attribute__((aligned(1024)));
__local uint4* const a_tile = memory + {{ chunks - a_chunks - b_chunks }};
__local uint4* const b_tile = a_tile + {{ a_chunks }};
float sums[COLUMNS / 2];
{% macro copy(name, layout, outer) %}
{% set lines, width, source = ("K", outer, name ~ "_transposed") if layout == "transposed" else (outer, "K", name) %}
for (uint n = id; n < {{ outer }} * K / 8; n += 128)
    start_copy({{ name }}_tile + chunk_place(n / ({{ width }} / 8), n % ({{ width }} / 8), {{ lines }}), {{ source }} + 4 * n, true);
{%- endmacro %}
{% for a, b in layouts %}
{% set a_lines, b_lines = "K" if a == "transposed" else "ROWS", "K" if b == "transposed" else "COLUMNS" %}

// {{ a }} @ {{ b }}
barrier(CLK_LOCAL_MEM_FENCE);
{% if a == "registers" %}
uint4 a_blocks{{ loop.index }}[K / 16];
#pragma unroll
for (uint k = 0; k < K; k += 16) {
    __global const int* const pairs = a + (id / 32 * 16 + id % 32 / 4) * K / 2 + k / 2 + id % 4;
    a_blocks{{ loop.index }}[k / 16] = (uint4)(pairs[0], pairs[4 * K], pairs[4], pairs[4 * K + 4]);
}
{% else %}
{{ copy("a", a, "ROWS") }}
{% endif %}
{{ copy("b", b, "COLUMNS") }}
commit_copies();
wait_for_copies(0);
publish_tiles();
barrier(CLK_LOCAL_MEM_FENCE);
begin_products();
#pragma unroll
for (uint k = 0; k < K; k += 16)
    {{ cores.multiplier(columns, a, b) }}(sums, k > 0, {{ "a_blocks%d[k / 16]" % loop.index if a == "registers" else "a_tile, %s, 0" % a_lines }}, b_tile, {{ b_lines }}, 0, k);
commit_products();
wait_for_products(0);
pin_sums(sums, COLUMNS / 2);
#pragma unroll
for (uint n = 0; n < COLUMNS / 2; n++)
    out[({{ "id / 32 * 16 + id % 32 / 4 + n / 2 % 2 * 8" | plus(64 * loop.index0) }}) * COLUMNS + n / 4 * 8 + id % 4 * 2 + n % 2] = sums[n];
{% endfor %}
