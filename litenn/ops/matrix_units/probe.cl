{% set row = units.instruction %}
#define EACH(index, count) _Pragma("unroll") for (uint index = 0; index < (count); index++)
const uint id = get_local_id(0), lane = id % LANES, first_row = id / LANES * {{ row.rows }};
__local uint4 memory[{{ chunks }}] __attribute__((aligned(1024)));
__local uint4* const a_tile = memory + {{ a_start }};
__local uint4* const b_tile = memory + {{ b_start }};
float sums[{{ row.lane_rows * ([columns, 16] | max) // row.sharers }}];
{% macro copy(name, layout, outer) %}
{% set lines, width, source = ("K", outer, name ~ "_transposed") if layout == "transposed" else (outer, "K", name) %}
for (uint n = 8 * id; n < {{ outer }} * K; n += 8 * GROUP_SIZE)
    start_copy(chunk_at({{ name }}_tile, {{ lines }}, n / {{ width }}, n % {{ width }}), {{ source }} + n / 2, true);
{%- endmacro %}
{% for a, b in layouts %}
{% set a_lines, b_lines = "K" if a == "transposed" else "ROWS", "K" if b == "transposed" else "COLUMNS" %}

// {{ a }} @ {{ b }}
barrier(CLK_LOCAL_MEM_FENCE);
{% if a == "registers" %}
{{ row.a.type }} a_fragments{{ loop.index }}[K / 16];
EACH(part, K / 16) {
    EACH(i, {{ row.lane_rows }}) EACH(j, {{ 16 // row.sharers }})
        sums[at(i, j)] = a_floats[(first_row + lane_row(lane, i)) * K + 16 * part + lane_column(lane, j)];
    a_fragments{{ loop.index }}[part] = {{ units.as_operand("sums") }};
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
EACH(part, K / 16)
    {{ units.multiplier(row.rows, columns, a, b) }}(sums, part > 0, {{ "a_fragments%d[part]" % loop.index if a == "registers" else "a_tile, %s, first_row" % a_lines }}, b_tile, {{ b_lines }}, 0, 16 * part);
commit_products();
wait_for_products(0);
pin_sums(sums, {{ row.lane_rows * columns // row.sharers }});
EACH(i, {{ row.lane_rows }}) EACH(j, {{ columns // row.sharers }})
    out[({{ loop.index0 }} * ROWS + first_row + lane_row(lane, i)) * COLUMNS + lane_column(lane, j)] = sums[at(i, j)];
{% endfor %}
