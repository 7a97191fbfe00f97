{% import "ops/matrix/tiled.cl" as tiled %}
{% import "ops/matrix/%s.cl" % ("rounding" if tiles.rounds else "copying") as loader with context %}
{% import "ops/matrix/results.cl" as results with context %}
{% set instruction, (crew_rows, crew_columns) = tiles.units.instruction, tiles.crew_shapes[0] %}
{% set crews_across, places = tiles.columns // crew_columns, "STEP" if tiles.places == tiles.k else "2 * STEP" %}
#define EACH(index, count) _Pragma("unroll") for (uint index = 0; index < (count); index++)

// Work-groups go through bands of eight tiles down, so that those that run together find their operands in cache.
const uint id = get_local_id(0) % {{ tiles.group_size }}, group = get_group_id(0);
const uint tile = group % (ROW_TILES * COLUMN_TILES), band = tile / (8 * COLUMN_TILES), in_band = tile % (8 * COLUMN_TILES);
const uint band_height = min(8u, ROW_TILES - 8 * band);
const uint first_row = (8 * band + in_band % band_height) * TILE_ROWS, first_column = in_band / band_height * TILE_COLUMNS;
{{ tiled.find_operands(a, b) }}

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

// A *crew* of {{ instruction.lanes }} lanes multiplies together. It holds {{ crew_rows }} × {{ crew_columns }} sums, in strips of {{ instruction.rows }} rows.
const uint lane = id % LANES, crew_row = {{ "id / LANES" | over(crews_across) }} * {{ crew_rows }}, crew_column = {{ "id / LANES %% %d * %d" % (crews_across, crew_columns) if crews_across > 1 else 0 }};
float sums[{{ tiles.sums }}] = {0.0f};
{% macro multiply_stage() %}
begin_products();
EACH(part, {{ places }} / 16)
    {{ multiply }}(sums, true, a_tile, A_LINES, crew_row, b_tile, B_LINES, crew_column, stage * {{ places }} + 16 * part);
commit_products();
{%- endmacro %}

{% if tiles.units.copies_async and not tiles.rounds %}
{% macro copy(stage, start) %}
if ({{ start }} < last_k) {
    {{ loader.copy(stage, start) | trim | indent }}
}
commit_copies();
{%- endmacro %}
// The copies stay this many steps ahead of the products.
#define AHEAD {{ tiles.stages - 1 - tiles.overlap }}
for (uint stage = 0; stage < AHEAD; stage++) {
    const uint next_k = first_k + stage * STEP;
    {{ copy("stage", "next_k") | indent }}
}
for (uint step_k = first_k, stage = 0; step_k < last_k; step_k += STEP, stage = (stage + 1) % STAGES) {
    const uint next_k = step_k + AHEAD * STEP, next_stage = (stage + AHEAD) % STAGES;
    wait_for_copies(AHEAD - 1);
    publish_tiles();
    barrier(CLK_LOCAL_MEM_FENCE);  // this stage is full, and nobody reads the one that is filled next
{% for step in [multiply_stage(), copy("next_stage", "next_k")][::1 if instruction.is_async else -1] %}
    {{ step | indent }}
{% endfor %}
    wait_for_products({{ tiles.overlap }});
}
{% else %}
{% macro fetch_next() %}
if (step_k + STEP < last_k) {
    {{ loader.fetch("step_k + STEP") | trim | indent }}
}
{%- endmacro %}
{{ loader.fetch("first_k") | trim }}
for (uint step_k = first_k, stage = 0; step_k < last_k; step_k += STEP, stage = (stage + 1) % STAGES) {
    // Share what has arrived. The next step is on its way while this one is multiplied.
    {{ loader.share() | trim | indent }}
{% if instruction.is_async %}
    {{ fetch_next() | indent }}
{% endif %}
    publish_tiles();
    wait_for_products(0);
    barrier(CLK_LOCAL_MEM_FENCE);
{% if not instruction.is_async %}
    {{ fetch_next() | indent }}
{% endif %}
    {{ multiply_stage() | indent }}
}
{% endif %}
wait_for_products(0);
pin_sums(sums, {{ tiles.sums }});

{{ results.store() }}
