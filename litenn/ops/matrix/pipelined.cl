{% set together, ahead = tiles.group_size // 8, tiles.stages - 1 - tiles.overlap %}
{% set blocks = tiles.rows // tiles.warp_groups // 64 %}
{% set block_row = "(i * 2 + warp_group) * 64" if tiles.warp_groups > 1 else "i * 64" %}
{% macro lines(copier) %}{{ "STEP" if copier.layout == "transposed" else "TILE_%sS" % copier.outer | upper }}{% endmacro %}
// Work-groups go through bands of eight tiles down, so that those that run together find their operands in cache.
const uint id = get_local_id(0) % {{ tiles.group_size }}, group = get_group_id(0);
const uint tile = group % (ROW_TILES * COLUMN_TILES), band = tile / (8 * COLUMN_TILES), in_band = tile % (8 * COLUMN_TILES);
const uint band_height = min(8u, ROW_TILES - 8 * band);
const uint first_row = (8 * band + in_band % band_height) * TILE_ROWS, first_column = in_band / band_height * TILE_COLUMNS;
const int batch = group / (ROW_TILES * COLUMN_TILES) % BATCHES;  // signed, as its stride may be
const uint split = group / (ROW_TILES * COLUMN_TILES * BATCHES);
const uint first_k = split * SPLIT_K, last_k = min(first_k + SPLIT_K, (uint)K);
__global const ushort* a = {{ a.start }};
__global const ushort* b = {{ b.start }};

// A *stage* holds both operands for one step of K, in *lines* of eight *chunks* of eight values.
{{ local_array("uint4", "stages", tiles.local_bytes // 16, alignment=1024) }}
#define a_tile(stage) (stages + (stage) * (TILE_ROWS + TILE_COLUMNS) * 8)
#define b_tile(stage) (a_tile(stage) + TILE_ROWS * 8)

// Eight neighbouring work-items copy one line. What lies past an edge becomes zeros.
const uint line = id / 8, chunk = id % 8, own_place = chunk_place(line, chunk, 0);
{% for copier in copiers %}
{% set name, outer, is_transposed = copier.name, copier.outer, copier.layout == "transposed" %}
{% set spacing = 64 if is_transposed else together %}
const uint own_{{ outer }} = first_{{ outer }} + {{ "chunk * 8" if is_transposed else "line" }};
int {{ name }}_starts[{{ copier.size // spacing }}];
#pragma unroll
for (uint i = 0; i < {{ copier.size // spacing }}; i++) {{ name }}_starts[i] = {{ name }}_{{ outer }}(own_{{ outer }} + i * {{ spacing }});
{% endfor %}
{% macro copy(stage, start) %}
if ({{ start }} < last_k) {
{% for copier in copiers %}
{% set name, spacing = copier.name, 64 if copier.layout == "transposed" else together %}
{% set edge = "own_%s + i * %d < %sS" % (copier.outer, spacing, copier.outer | upper) %}
{% set is_inside = (["k < last_k"] * is_ragged + [edge] * copier.is_ragged) | join(" && ") or "true" %}
{% if copier.layout == "transposed" %}
    #pragma unroll
    for (uint n = 0; n < STEP; n += {{ together }}) {  // each line of {{ name }} has one k
        const uint k = {{ start }} + n + line;
        #pragma unroll
        for (uint i = 0; i < {{ copier.size // 64 }}; i++)
            start_copy({{ name }}_tile({{ stage }}) + (i * STEP + n) * 8 + own_place, {{ name }} + ({{ name }}_starts[i] + (int){{ name }}_k_place(k)), {{ is_inside }});
    }
{% else %}
    #pragma unroll
    for (uint i = 0; i < {{ copier.size // together }}; i++) {  // the lines of {{ name }} run along K
        const uint k = {{ start }} + chunk * 8;
        start_copy({{ name }}_tile({{ stage }}) + i * {{ together * 8 }} + own_place, {{ name }} + ({{ name }}_starts[i] + (int){{ name }}_k_place(k)), {{ is_inside }});
    }
{% endif %}
{% endfor %}
}
commit_copies();
{%- endmacro %}
{% set copy_ahead = copy("(stage + AHEAD) % STAGES", "step_k + AHEAD * STEP") %}

// The copies stay this many steps ahead of the products.
#define AHEAD {{ ahead }}
for (uint stage = 0; stage < AHEAD; stage++) {
    {{ copy("stage", "first_k + stage * STEP") | indent }}
}

// A *warp group* of 128 work-items holds blocks of 64 × {{ tiles.columns }} sums.
{% if tiles.warp_groups > 1 %}
const uint warp_group = id / 128;
{% endif %}
float sums[{{ blocks }}][TILE_COLUMNS / 2] = {{ "{{0.0f}}" }};
for (uint step_k = first_k, stage = 0; step_k < last_k; step_k += STEP, stage = (stage + 1) % STAGES) {
    wait_for_copies(AHEAD - 1);
    publish_tiles();
    barrier(CLK_LOCAL_MEM_FENCE);  // this stage is full, and nobody reads the one that is filled next
{% if not tiles.cores.is_async %}
    {{ copy_ahead | indent }}
{% endif %}
    begin_products();
    #pragma unroll
    for (uint k = 0; k < STEP; k += 16) {
        #pragma unroll
        for (uint i = 0; i < {{ blocks }}; i++)
            {{ multiply }}(sums[i], true, a_tile(stage), {{ lines(copiers[0]) }}, {{ block_row }}, b_tile(stage), {{ lines(copiers[1]) }}, 0, k);
    }
    commit_products();
{% if tiles.cores.is_async %}
    {{ copy_ahead | indent }}
{% endif %}
    wait_for_products({{ tiles.overlap }});
}
wait_for_products(0);
pin_sums((float*)sums, {{ tiles.sums }});
barrier(CLK_LOCAL_MEM_FENCE);

// The sums leave through local memory, so that neighbouring work-items store neighbouring {{ "packs of %d" % pack if pack > 1 else "results" }}.
{% if pack == 8 %}
// The halves of the packs lie apart, or neighbours would read the same banks.
#define result(y, x) ((__local float*)stages)[(y) * (TILE_COLUMNS + 8) + (x) / 4 % 2 * (TILE_COLUMNS / 2 + 4) + (x) / 8 * 4 + (x) % 4]
{% else %}
#define result(y, x) ((__local float*)stages)[(y) * (TILE_COLUMNS + 8) + (x)]
{% endif %}
#pragma unroll
for (uint i = 0; i < {{ blocks }}; i++) {
    #pragma unroll
    for (uint n = 0; n < TILE_COLUMNS / 2; n += 2) {
        const uint y = {{ block_row }} + id / 32 % 4 * 16 + id % 32 / 4 + n / 2 % 2 * 8;
        *(__local float2*)&result(y, n / 4 * 8 + id % 4 * 2) = (float2)(sums[i][n], sums[i][n + 1]);
    }
}
barrier(CLK_LOCAL_MEM_FENCE);
{% set per_row = tiles.columns // pack %}
{% for total in totals %}
{{ total.vector }} own_{{ total.role }} = {{ total.identity }};
{% endfor %}
#pragma unroll 4
for (uint part = 0; part < {{ tiles.sums // pack }}; part++) {
{% if tiles.group_size % per_row %}
    const uint y = (part * {{ tiles.group_size }} + id) / {{ per_row }}, x = {{ ("(part * %d + id) %% %d" % (tiles.group_size, per_row)) | times(pack) }};
{% else %}
    const uint y = {{ "part" | times(tiles.group_size // per_row) }} + id / {{ per_row }}, x = {{ ("id %% %d" % per_row) | times(pack) }};
{% endif %}
    const int row = first_row + y, column_pack = {{ "(first_column + x)" | over(pack) }};
{% if pack >= 4 %}
    const float4 low = *(__local float4*)&result(y, x){{ ", high = *(__local float4*)&result(y, x + 4)" if pack == 8 }};
    const float dot_products[] = {low.x, low.y, low.z, low.w{{ ", high.x, high.y, high.z, high.w" if pack == 8 }}};
{% else %}
    const float dot_products[] = {result(y, x){{ ", result(y, x + 1)" if pack == 2 }}};
{% endif %}
{% if copiers[0].is_ragged or copiers[1].is_ragged %}
    if (row < ROWS && first_column + x < COLUMNS) {
        {{ epilogue | indent(8) }}
    }
{% else %}
    {{ epilogue | indent }}
{% endif %}
}
{% for some in totals | batch(4) %}
{% set lanes = tiles.group_size // per_row %}

// A work-item has stayed in its columns. Those that share a column leave their totals for one to combine.
barrier(CLK_LOCAL_MEM_FENCE);
{% for total in some %}
((__local {{ total.vector }}*)stages)[{{ "id" | plus(loop.index0 * tiles.group_size) }}] = own_{{ total.role }};
{% endfor %}
barrier(CLK_LOCAL_MEM_FENCE);
for (uint x = id; x < min((uint)TILE_COLUMNS, COLUMNS - first_column); x += {{ tiles.group_size }}) {
{% for total in some %}
    {{ total.type }} whole_{{ total.role }} = {{ total.identity }};
{% endfor %}
    #pragma unroll
    for (uint at = 0; at < {{ lanes }} * TILE_COLUMNS; at += TILE_COLUMNS) {
{% for total in some %}
{% set part = "((__local %s*)stages)[%s]" % (total.type, "at + x" | plus(loop.index0 * tiles.group_size * pack)) %}
        whole_{{ total.role }} = {{ total.combine("whole_" ~ total.role, part) }};
{% endfor %}
    }
{% for total in some %}
    partial_{{ total.role }}[(batch * ROW_TILES + first_row / TILE_ROWS) * COLUMNS + first_column + x] = whole_{{ total.role }};
{% endfor %}
}
{% endfor %}
