{% set down, across = tiles.rows // tiles.item_rows, tiles.columns // tiles.item_columns %}
{% macro each_read(loader) %}
#pragma unroll
for (uint read = 0; read < {{ loader.reads }}; read++) {
    const uint at = (id + read * {{ tiles.group_size }}){{ " * 4" if loader.width == 4 }};
{% if loader.along_depth %}
    const uint k = at % STEP, line = at / STEP;
{% else %}
    const uint line = at % {{ loader.lines }}, k = at / {{ loader.lines }};
{% endif %}
{% if loader.is_partial %}
    if (at >= {{ loader.lines }} * STEP) break;
{% endif %}
    {{ caller() | trim | indent }}
}
{%- endmacro %}
const uint id = get_local_id(0), group = get_group_id(0);
const uint first_column = group % COLUMN_TILES * TILE_COLUMNS;
const uint first_row = group / COLUMN_TILES % ROW_TILES * TILE_ROWS;
const uint batch = group / (COLUMN_TILES * ROW_TILES) % BATCHES;
const uint split = group / (COLUMN_TILES * ROW_TILES * BATCHES);
const uint first_k = split * SPLIT_DEPTH, last_k = min(first_k + SPLIT_DEPTH, (uint)DEPTH);
__global const float* a = {{ a }};
__global const float* b = {{ b }};

// A work-item's rows and columns come in fours, so that it reads them from local memory as vectors.
const uint x = id % {{ across }}, y = id / {{ across }} % {{ down }}, slice = id / {{ across * down }};
float4 sums[{{ tiles.item_rows }}][{{ tiles.item_columns // 4 }}] = {{ "{{(float4)(0.0f)}}" }};

// There are two tiles of each operand: one is multiplied while the next is on its way.
__local float4 shared[{{ tiles.local_floats // 4 }}];
__local float* floats = (__local float*)shared;
#define a_tile(turn, k, line) (((turn) * STEP + (k)) * (TILE_ROWS + {{ padding }}) + (line))
#define b_tile(turn, k, line) (a_tile(2, 0, 0) + ((turn) * STEP + (k)) * (TILE_COLUMNS + {{ padding }}) + (line))
{% for loader in loaders %}
float{{ "4" if loader.width == 4 }} next_{{ loader.name }}[{{ loader.reads }}];
{% endfor %}

uint turn = 0;
for (uint step_k = first_k; step_k < last_k + STEP; step_k += STEP, turn ^= 1) {
    // Start to fetch this step. Past the last line, the last ones are read again; those sums are never stored.
    if (step_k < last_k) {
{% for loader in loaders %}
{% set name, line, lanes = loader.name, loader.line, 1 if loader.along_depth else loader.width %}
{% filter indent(8, first=True) %}
{% call each_read(loader) %}
const uint {{ line }} = min(first_{{ line }} + line, (uint){{ line | upper }}S - {{ lanes }});
__global const float* source = {{ name }} + (int){{ name }}_{{ line }}({{ line }}) + (int){{ name }}_depth(step_k + k);
{% set value = "*(__global const float4*)source" if loader.width == 4 else "*source" %}
next_{{ name }}[read] = {{ "step_k + k < last_k ? %s : 0.0f" % value if is_ragged else value }};
{% endcall %}
{% endfilter %}

{% endfor %}
    }

    // Meanwhile, multiply the tiles of the step before.
    if (step_k > first_k) {
        #pragma unroll
        for (uint own_k = 0; own_k < {{ tiles.depth // tiles.slices }}; own_k++) {
            const uint k = {{ "own_k * %d + slice" % tiles.slices if tiles.slices > 1 else "own_k" }};
{% for j in range(tiles.item_columns // 4) %}
            const float4 b{{ j }} = shared[b_tile(turn ^ 1, k, {{ j * across * 4 }}) / 4 + x];
{% endfor %}
{% for i in range(tiles.item_rows // 4) %}
            const float4 a{{ i }} = shared[a_tile(turn ^ 1, k, {{ i * down * 4 }}) / 4 + y];
{% endfor %}
{% for i in range(tiles.item_rows) %}
           {% for j in range(tiles.item_columns // 4) %} sums[{{ i }}][{{ j }}] += a{{ i // 4 }}.s{{ i % 4 }} * b{{ j }};{% endfor +%}
{% endfor %}
        }
    }

    // Put what has arrived into the other pair of tiles.
    if (step_k < last_k) {
{% for loader in loaders %}
{% set name = loader.name %}
{% filter indent(8, first=True) %}
{% call each_read(loader) %}
{% if loader.width == 1 %}
floats[{{ name }}_tile(turn, k, line)] = next_{{ name }}[read];
{% elif loader.along_depth %}
{% for lane in range(4) %}
floats[{{ name }}_tile(turn, k + {{ lane }}, line)] = next_{{ name }}[read].s{{ lane }};
{% endfor %}
{% else %}
shared[{{ name }}_tile(turn, k, line) / 4] = next_{{ name }}[read];
{% endif %}
{% endcall %}
{% endfilter %}

{% endfor %}
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

// The sums leave through local memory, one row of each work-item at a time, so that neighbours store neighbours.
#pragma unroll
for (uint i = 0; i < {{ tiles.item_rows }}; i++) {
{% for j in range(tiles.item_columns // 4) %}
    shared[(slice * {{ down }} + y) * (TILE_COLUMNS / 4) + {{ j * across }} + x] = sums[i][{{ j }}];
{% endfor %}
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint at = id; at < {{ down }} * TILE_COLUMNS; at += {{ tiles.group_size }}) {
        const int row = first_row + i / 4 * {{ down * 4 }} + at / TILE_COLUMNS * 4 + i % 4;
        const int column = first_column + at % TILE_COLUMNS;
        float sum = floats[at];
{% if tiles.slices > 1 %}
        for (uint other = 1; other < {{ tiles.slices }}; other++) sum += floats[other * {{ down }} * TILE_COLUMNS + at];
{% endif %}
        if (row < ROWS && column < COLUMNS) {
            {{ store | indent(12) }}
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}
