{% import "ops/matrix/tiled.cl" as tiled %}
{% import "ops/matrix/%s.cl" % ("rounding" if tiles.rounds else "copying") as loader with context %}
{% import "ops/matrix/results.cl" as results with context %}
{% set instruction, (crew_rows, crew_columns) = tiles.units.instruction, tiles.crew_shapes[0] %}
{% set crews_across, places = tiles.columns // crew_columns, "STEP" if tiles.places == tiles.k else "2 * STEP" %}
{% set copies_ahead = tiles.units.copies_async and not tiles.rounds %}

{%- macro find_tile(tile) %}
const uint first_row = row_tile({{ tile }} % PLANE) * TILE_ROWS, first_column = column_tile({{ tile }} % PLANE) * TILE_COLUMNS;
{{ tiled.find_part(tile) }}
{%- endmacro %}

{%- macro copy_next() %}
{% if tiles.persists %}
if (next_tile < TILES) {
    if (next_step == 0) {
        {{ find_tile("next_tile") | indent(8) }}
        {{ loader.aim() | trim | indent(8) }}
        next_k = first_k;
    }
    {{ loader.copy("next_stage", "next_k") | trim | indent }}
}
if (++next_step == STEPS) next_step = 0, next_tile += GROUPS;
{% else %}
if (next_k < last_k) {
    {{ loader.copy("next_stage", "next_k") | trim | indent }}
}
{% endif %}
commit_copies();
next_k += STEP, next_stage = (next_stage + 1) % STAGES;
{%- endmacro %}

{%- macro fetch_next() %}
if (step_k + STEP < last_k) {
    {{ loader.fetch("step_k + STEP") | trim | indent }}
}
{%- endmacro %}

{%- macro multiply_stage() %}
begin_products();
EACH(part, {{ places }} / 16)
    {{ multiply }}(sums, true, a_tile, A_LINES, crew_row, b_tile, B_LINES, crew_column, stage * {{ places }} + 16 * part);
commit_products();
{%- endmacro %}

{#- Products that run by themselves hide the work that follows them. The others had better come last. #}
{%- macro one_tile() %}
float sums[{{ tiles.sums }}] = {0.0f};
{% if tiles.persists %}
for (uint step = 0; step < STEPS; step++, stage = (stage + 1) % STAGES) {
{% elif tiles.rounds and instruction.is_async %}
// Even an empty part of K takes a step. If it might take none, the compiler would wait for each product.
for (uint step_k = first_k; step_k < last_k || step_k == first_k; step_k += STEP, stage = (stage + 1) % STAGES) {
{% else %}
for (uint step_k = first_k; step_k < last_k; step_k += STEP, stage = (stage + 1) % STAGES) {
{% endif %}
{% if copies_ahead %}
    wait_for_copies(AHEAD - 1);
    publish_tiles();
    wait_for_products({{ tiles.overlap }});
    barrier(CLK_LOCAL_MEM_FENCE);  // this stage is full, and nobody reads the one that is filled next
    {{ (multiply_stage() if instruction.is_async else copy_next()) | indent }}
    {{ (copy_next() if instruction.is_async else multiply_stage()) | indent }}
{% else %}
    // Share what has arrived. The next step is on its way while this one is multiplied.
    {{ loader.share() | trim | indent }}
    publish_tiles();
{% if instruction.is_async %}
    {{ fetch_next() | indent }}
{% endif %}
    wait_for_products(0);
    barrier(CLK_LOCAL_MEM_FENCE);
{% if not instruction.is_async %}
    {{ fetch_next() | indent }}
{% endif %}
    {{ multiply_stage() | indent }}
{% endif %}
}
wait_for_products(0);
pin_sums(sums, {{ tiles.sums }});

{{ results.store() | trim }}
{%- endmacro -%}

#define EACH(index, count) _Pragma("unroll") for (uint index = 0; index < (count); index++)
const uint id = get_local_id(0) % {{ tiles.group_size }}, group = get_group_id(0);

// The tiles of one product go through bands, a few tiles high, so that those that run together find their operands in cache.
#define PLANE (ROW_TILES * COLUMN_TILES)
#define BAND {{ 16 if tiles.columns >= 2 * tiles.rows else 8 }}u
#define band_top(tile) ((tile) / (BAND * COLUMN_TILES) * BAND)
#define band_height(tile) min(BAND, ROW_TILES - band_top(tile))
#define row_tile(tile) (band_top(tile) + (tile) % (BAND * COLUMN_TILES) % band_height(tile))
#define column_tile(tile) ((tile) % (BAND * COLUMN_TILES) / band_height(tile))
{% if not tiles.persists %}
{{ find_tile("group") }}
{% endif %}

// Each operand's tile holds several steps of K, in *lines* of 16-byte *chunks*. The steps take turns with these *stages*.
{{ local_array("uint4", "stages", tiles.local_bytes // 16, alignment=1024) }}
#define a_tile stages
#define b_tile (stages + TILE_ROWS * STAGES * {{ places }} / 8)
{% for name, outer in (("a", "ROWS"), ("b", "COLUMNS")) %}
{% set is_transposed = layouts[loop.index0] == "transposed" %}
#define {{ name | upper }}_LINES {{ "(STAGES * STEP)" if is_transposed else "TILE_" ~ outer }}
{% if tiles.rounds or loaders[loop.index0].layout == layouts[loop.index0] %}
#define {{ name }}_chunk(outer, k) chunk_at({{ name }}_tile, {{ name | upper }}_LINES, {{ "k, outer" if is_transposed else "outer, k" }})
{% endif %}
{% endfor %}

{{ loader.start() | trim }}
{% if not (tiles.rounds or tiles.persists) %}
{{ loader.aim() | trim }}
{% endif %}

{% if copies_ahead %}
// The copies stay this many steps ahead of the products{{ ", and go on into the next tile while this one is stored" if tiles.persists }}.
#define AHEAD {{ tiles.stages - 1 - tiles.overlap }}
{% if tiles.persists %}
#define STEPS ((SPLIT_K - 1u) / STEP + 1)
{% endif %}
uint next_stage = 0, {{ "next_tile = group, next_step = 0, next_k = 0" if tiles.persists else "next_k = first_k" }};
for (uint step = 0; step < AHEAD; step++) {
    {{ copy_next() | indent }}
}
{% else %}
{{ loader.fetch("first_k") | trim }}
{% endif %}

// A *crew* of {{ instruction.lanes }} lanes multiplies together. It holds {{ crew_rows }} × {{ crew_columns }} sums, in strips of {{ instruction.rows }} rows.
const uint lane = id % LANES, crew_row = {{ "id / LANES" | over(crews_across) }} * {{ crew_rows }}, crew_column = {{ "id / LANES %% %d * %d" % (crews_across, crew_columns) if crews_across > 1 else 0 }};
uint stage = 0;
{% if tiles.persists %}
for (uint tile = group; tile < TILES; tile += GROUPS) {
    {{ find_tile("tile") | indent }}
    {{ one_tile() | indent }}
}
{%- else %}
{{ one_tile() }}
{%- endif %}
