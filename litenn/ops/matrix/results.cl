{# How the sums of pipelined.cl become results in memory. #}
{% set instruction, (crew_rows, crew_columns) = tiles.units.instruction, tiles.crew_shapes[0] %}
{% set per_row, slabs = tiles.columns // pack, tiles.rows // tiles.slab_rows %}

{% macro store() %}
// The sums leave through local memory, so that neighbouring work-items store neighbouring {{ "packs of %d" % pack if pack > 1 else "results" }}.
__local float* const slab_floats = (__local float*){{ "(stages + %d)" % (tiles.operand_bytes // 16) if tiles.persists else "stages" }};
{% if pack == 8 %}
// The halves of the packs lie apart, or neighbours would read the same banks.
#define result(y, x) slab_floats[(y) * (TILE_COLUMNS + 8) + (x) / 4 % 2 * (TILE_COLUMNS / 2 + 4) + (x) / 8 * 4 + (x) % 4]
{% else %}
#define result(y, x) slab_floats[(y) * (TILE_COLUMNS + 8) + (x)]
{% endif %}
{% for total in totals %}
{{ total.vector }} own_{{ total.role }} = {{ total.identity }};
{% endfor %}
{% if slabs > 1 %}
#define SLAB_ROWS {{ tiles.slab_rows }}
#pragma unroll 1
for (uint slab = 0; slab < TILE_ROWS / SLAB_ROWS; slab++) {
    {{ store_slab() | indent }}
}
{% else %}
{{ store_slab() }}
{% endif %}
{% for some in totals | batch(tiles.slab_bytes // (4 * pack * tiles.group_size)) %}

{{ store_totals(some) }}
{% endfor %}
{%- endmacro %}

{% macro store_slab() %}
{% set width = [instruction.run, 4] | min %}
barrier(CLK_LOCAL_MEM_FENCE);
EACH(strip, {{ crew_rows // instruction.rows }}) EACH(i, {{ instruction.lane_rows }}) {
    const uint y = crew_row + strip * {{ instruction.rows }} + lane_row(lane, i);
    {{ "if (y / SLAB_ROWS == slab) " if slabs > 1 }}EACH(n, {{ crew_columns // instruction.sharers // width }}) {
        const float* const run = sums + strip * {{ instruction.rows * crew_columns // instruction.lanes }} + at(i, {{ width }} * n);
        *(__local float{{ width }}*)&result(y{{ " % SLAB_ROWS" if slabs > 1 }}, crew_column + lane_column(lane, {{ width }} * n)) = (float{{ width }})(run[0], run[1]{{ ", run[2], run[3]" if width == 4 }});
    }
}
barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll {{ 4 if slabs == 1 or instruction.is_async else 2 }}
for (uint part = 0; part < {{ tiles.sums // pack // slabs }}; part++) {
{% if tiles.group_size % per_row %}
    const uint y = (part * {{ tiles.group_size }} + id) / {{ per_row }}, x = {{ ("(part * %d + id) %% %d" % (tiles.group_size, per_row)) | times(pack) }};
{% else %}
    const uint y = {{ "part" | times(tiles.group_size // per_row) }} + id / {{ per_row }}, x = {{ ("id %% %d" % per_row) | times(pack) }};
{% endif %}
    const int row = first_row + {{ "slab * SLAB_ROWS + " if slabs > 1 }}y, column_pack = {{ "(first_column + x)" | over(pack) }};
{% if pack >= 4 %}
    const float4 low = *(__local float4*)&result(y, x){{ ", high = *(__local float4*)&result(y, x + 4)" if pack == 8 }};
    const float dot_products[] = {low.x, low.y, low.z, low.w{{ ", high.x, high.y, high.z, high.w" if pack == 8 }}};
{% else %}
    const float dot_products[] = {result(y, x){{ ", result(y, x + 1)" if pack == 2 }}};
{% endif %}
{% if loaders[0].is_ragged or loaders[1].is_ragged %}
    if (row < ROWS && first_column + x < COLUMNS) {
        {{ epilogue | indent(8) }}
    }
{% else %}
    {{ epilogue | indent }}
{% endif %}
}
{%- endmacro %}

{% macro store_totals(some) %}
// A work-item has stayed in its columns. Those that share a column leave their totals for one to combine.
barrier(CLK_LOCAL_MEM_FENCE);
{% for total in some %}
((__local {{ total.vector }}*)slab_floats)[{{ "id" | plus(loop.index0 * tiles.group_size) }}] = own_{{ total.role }};
{% endfor %}
barrier(CLK_LOCAL_MEM_FENCE);
for (uint x = id; x < min((uint)TILE_COLUMNS, COLUMNS - first_column); x += {{ tiles.group_size }}) {
{% for total in some %}
    {{ total.type }} whole_{{ total.role }} = {{ total.identity }};
{% endfor %}
    EACH(sharer, {{ tiles.group_size // per_row }}) {
{% for total in some %}
{% set part = "((__local %s*)slab_floats)[%s]" % (total.type, "sharer * TILE_COLUMNS + x" | plus(loop.index0 * tiles.group_size * pack)) %}
        whole_{{ total.role }} = {{ total.combine("whole_" ~ total.role, part) }};
{% endfor %}
    }
{% for total in some %}
    partial_{{ total.role }}[(batch * ROW_TILES + first_row / TILE_ROWS) * COLUMNS + first_column + x] = whole_{{ total.role }};
{% endfor %}
}
{%- endmacro %}
