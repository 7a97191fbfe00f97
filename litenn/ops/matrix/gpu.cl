{% import "ops/matrix/tiled.cl" as tiled %}
{% set down, across = tiles.rows // tiles.item_rows, tiles.columns // tiles.item_columns %}
const uint id = get_local_id(0) % {{ tiles.group_size }}, group = get_group_id(0);
const uint first_row = group % ROW_TILES * TILE_ROWS;
const uint first_column = group / ROW_TILES % COLUMN_TILES * TILE_COLUMNS;
{{ tiled.find_part("group") }}
{{ tiled.start_loaders(a, b, loaders) }}
// A work-item's rows and columns come in fours, so that it reads them from local memory as vectors.
{% if tiles.slices > 1 %}
// {{ tiles.slices }} work-items own the same sums. Each takes its slice of a step's K, and they are added up at the end.
{% endif %}
const uint own_x = {{ "id" | modulo(across) }}, own_y = {{ "id" | over(across) | modulo(down) }}, slice = {{ "id" | over(across * down) }};
float4 sums[{{ tiles.item_rows }}][{{ tiles.item_columns // 4 }}] = {{ "{{(float4)(0.0f)}}" }};

// Each operand has two tiles: one is multiplied while the other is filled.
{{ local_array("float4", "shared", tiles.local_floats // 4) }}
__local float* floats = (__local float*)shared;
#define a_tile(k, outer) ((stage * STEP + (k)) * (TILE_ROWS + {{ padding }}) + (outer))
#define b_tile(k, outer) (2 * STEP * (TILE_ROWS + {{ padding }}) + (stage * STEP + (k)) * (TILE_COLUMNS + {{ padding }}) + (outer))

{{ tiled.fetch(a, b, loaders, tiles, "first_k", is_ragged) }}
for (uint step_k = first_k, stage = 0; step_k < last_k; step_k += STEP, stage ^= 1) {
    // Share what has arrived.
{% for loader in loaders %}
{% set name, outer, k = loader.operand.name, tiled.outer_of(loader, tiles), tiled.k_of(loader) %}
{% set array, next = a if name == "a" else b, "next_%s[i]" % name %}
    #pragma unroll
    for (uint i = 0; i < {{ loader.reads }}; i++) {
{% if loader.width == 1 %}
        floats[{{ name }}_tile({{ k }}, {{ outer }})] = {{ array.decoded(next) }};
{% elif loader.operand.along_k %}
{% for lane in range(4) %}
        floats[{{ name }}_tile({{ k | plus(lane) }}, {{ outer }})] = {{ array.decoded(next ~ ".s" ~ lane) }};
{% endfor %}
{% elif array.type == "float" %}
        shared[{{ name }}_tile({{ k }}, {{ outer }}) / 4] = {{ next }};
{% else %}
        const ushort4 four = {{ next }};
        shared[{{ name }}_tile({{ k }}, {{ outer }}) / 4] = (float4)({% for lane in "xyzw" %}{{ array.decoded("four." ~ lane) }}{{ ", " if not loop.last }}{% endfor %});
{% endif %}
    }
{% endfor %}
    barrier(CLK_LOCAL_MEM_FENCE);

    // Ask for the next step, and multiply this one while that is on its way.
    if (step_k + STEP < last_k) {
        {{ tiled.fetch(a, b, loaders, tiles, "step_k + STEP", is_ragged) | trim | indent(8) }}
    }
    #pragma unroll
    for (uint own_k = 0; own_k < {{ tiles.k // tiles.slices }}; own_k++) {
        const uint k = {{ "own_k * %d + slice" % tiles.slices if tiles.slices > 1 else "own_k" }};
{% for i in range(tiles.item_rows // 4) %}
        const float4 a{{ i }} = shared[a_tile(k, {{ i * down * 4 }}) / 4 + own_y];
{% endfor %}
{% for j in range(tiles.item_columns // 4) %}
        const float4 b{{ j }} = shared[b_tile(k, {{ j * across * 4 }}) / 4 + own_x];
{% endfor %}
{% for i in range(tiles.item_rows) %}
       {% for j in range(tiles.item_columns // 4) %} sums[{{ i }}][{{ j }}] += a{{ i // 4 }}.s{{ i % 4 }} * b{{ j }};{% endfor +%}
{% endfor %}
    }
}
barrier(CLK_LOCAL_MEM_FENCE);

// The sums leave through local memory, {{ tiles.slab }} rows of each work-item at a time, so that neighbours store neighbours.
#define SLAB_ROWS {{ down * tiles.slab }}
#define slab_row(slice, y) ((slice) * SLAB_ROWS + (y))
#pragma unroll
for (uint first = 0; first < {{ tiles.item_rows }}; first += {{ tiles.slab }}) {
    #pragma unroll
    for (uint i = 0; i < {{ tiles.slab }}; i++) {
{% for j in range(tiles.item_columns // 4) %}
        shared[slab_row(slice, own_y * {{ tiles.slab }} + i) * (TILE_COLUMNS / 4) + {{ "own_x" | plus(j * across) }}] = sums[first + i][{{ j }}];
{% endfor %}
    }
{% set together = tiles.group_size // tiles.columns %}
    barrier(CLK_LOCAL_MEM_FENCE);
    #pragma unroll {{ 4 if saves_registers else 8 }}
    for (uint part = 0; part < {{ down * tiles.slab // together }}; part++) {
        const int y = {{ "part" | times(together) }} + id / TILE_COLUMNS, x = id % TILE_COLUMNS, column = first_column + x;
        const int row = first_row + first / 4 * {{ down * 4 }} + first % 4 + y / {{ tiles.slab }} * 4 + y % {{ tiles.slab }};
        float dot_product = floats[y * TILE_COLUMNS + x];
{% if tiles.slices > 1 %}
        for (uint other = 1; other < {{ tiles.slices }}; other++) dot_product += floats[slab_row(other, y) * TILE_COLUMNS + x];
{% endif %}
{# With no edge to check, the compiler can start all the loads of the fused ops at once. #}
{% if loaders[0].is_ragged or loaders[1].is_ragged %}
        if (row < ROWS && column < COLUMNS) {
            {{ epilogue | indent(12) }}
        }
{% else %}
        {{ epilogue | indent(8) }}
{% endif %}
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}
