{# The steps that the three kernels share. `own` and `passing` map an array's name to the size of its rows. #}
{# Intel's and AMD's compilers move a product down to its first use, but not its loads, which then fill the registers. #}
{% set starts_early = units.copies_async %}
{% macro start(own, passing, count) %}
// A *crew* of {{ instruction.lanes }} lanes multiplies together, and has {{ instruction.rows }} of the group's own rows.
// Each of those is spread over SHARERS lanes, which share out the passing rows and the features.
#define SHARERS {{ instruction.sharers }}
#define OWN {{ instruction.lane_rows }}
#define PASSING (PASSING_ROWS / SHARERS)
// A lane's sums for each of its rows, in whole blocks.
#define FEATURES(size) (((size) + {{ instruction.columns - 1 }}) / {{ instruction.columns }} * {{ instruction.columns // instruction.sharers }})
#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)
#define own_place(i) (crew_row + lane_row(lane, i))
#define passing_place(j) lane_column(lane, j)
#define own_row(i) (first_own + own_place(i))
#define passing_row(j) (first_passing + passing_place(j))
// e^(score - row_max) is 2^((score - row_max) · TO_POWER).{{ "" if mask_kind == "float" else " Until then, scores go without their scale." }}
#define TO_POWER {{ "M_LOG2E_F" if mask_kind == "float" else "(SCALE * M_LOG2E_F)" }}
const int id = get_local_id(0) % GROUP_SIZE, lane = id % LANES, crew_row = id / LANES * {{ instruction.rows }};
{% if count == "QUERIES" %}
const int sharer = lane_column(lane, 0) / {{ instruction.run }};
{% endif %}

// A band of heads runs together, so that its rows stay in the cache.
{% if count == "QUERIES" %}
// The last tiles go first: they have the most causal work, and the kernel before has just written them.
{% endif %}
const int tiles = ({{ count }} + OWN_ROWS - 1) / OWN_ROWS, group = {{ "HEADS * tiles - 1 - " if count == "QUERIES" }}get_group_id(0);
const int first_head = group / tiles / BAND * BAND, band_heads = min(BAND, HEADS - first_head), turn = group - first_head * tiles;
const int batch = first_head + turn % band_heads, first_own = turn / band_heads * OWN_ROWS;

// Rows are copied in chunks of eight values. A work-item takes the same chunk of several rows.
#define ROWS_AT_ONCE (GROUP_SIZE / ROW_CHUNKS)
const int copied_row = id / ROW_CHUNKS, copied_chunk = id % ROW_CHUNKS;
{% for name in own %}
{{ local_array("uint4", name ~ "_tile", own_rows * tile_chunks, alignment=1024) }}
{% endfor %}
{% for name in passing %}
{{ local_array("uint4", name ~ "_tiles", shape.stages, shape.passing * tile_chunks, alignment=1024) }}
{% endfor %}
{%- endmacro %}

{% macro copy(arrays, tile, rows, first, count) %}
EACH(repeat, {{ rows }} / ROWS_AT_ONCE) {
    const int row = {{ "copied_row" | plus(first) }}, below = repeat * ROWS_AT_ONCE;
{% for name, size in arrays.items() %}
    start_copy(chunk_at({{ name }}_{{ tile }}, {{ rows }}, copied_row + below, 8 * copied_chunk), &{{ name }}_at(row, 8 * copied_chunk) + {{ name }}_idx(below, 0),
        row < {{ count }} - below && 8 * copied_chunk < {{ size }});
{% endfor %}
}
{%- endmacro %}

{# `statistics` names the arrays that have one float for each passing row. #}
{% macro fetch(passing, statistics, count, stage, first) %}
{{ copy(passing, "tiles[%s]" % stage, "PASSING_ROWS", first, count) }}
{%- if statistics +%}
if (id < PASSING_ROWS) {
{% for name in statistics %}
    start_word_copy({{ name }}_tiles[{{ stage }}] + id, &{{ name }}_at({{ first }} + id), {{ first }} + id < {{ count }});
{% endfor %}
}
{%- endif %}
{%- endmacro %}

{% macro fetch_first(own, own_count, passing, statistics, count, first) %}
{{ copy(own, "tile", "OWN_ROWS", "first_own", own_count) }}
{% if shape.stages == 2 and not sums_heads %}
{{ fetch(passing, statistics, count, 0, first) }}
{% endif %}
commit_copies();
{%- endmacro %}

{# Where the rows of several heads pass by, each head fills the first stage anew. #}
{% macro fetch_first_of_head(passing, statistics, count, first) %}
{% if shape.stages == 2 and sums_heads %}
barrier(CLK_LOCAL_MEM_FENCE);  // everyone is done with the last head's tiles
{{ fetch(passing, statistics, count, 0, first) }}
commit_copies();
{% endif %}
{% endmacro %}

{# Waits for this step's rows, starts the caller's products on them, and meanwhile asks for the next step's. #}
{% macro step(passing, statistics, count) %}
{% if shape.stages == 1 %}
barrier(CLK_LOCAL_MEM_FENCE);
{{ fetch(passing, statistics, count, "stage", "first_passing") }}
commit_copies();
{% endif %}
wait_for_copies(0);
publish_tiles();
barrier(CLK_LOCAL_MEM_FENCE);
{% if shape.stages == 1 %}
{{ caller() | trim }}
{%- else %}
{{ [caller() | trim, fetch_next(passing, statistics, count)][::1 if starts_early else -1] | join("\n\n") }}
{%- endif %}
{%- endmacro %}

{% macro fetch_next(passing, statistics, count) %}
// Everyone is done with the last step's tiles, so those can be filled again.
const int first_next = first_passing + PASSING_ROWS;
if (first_next < end) {
    {{ fetch(passing, statistics, count, "1 - stage", "first_next") | indent }}
}
commit_copies();
{%- endmacro %}

{% macro start_dot_products(out, own, passing, size) %}
// {{ out }} = {{ own }} · {{ passing }}, for each pair of rows.
float {{ out }}[OWN * PASSING];
begin_products();
EACH(part, ({{ size }} + 15) / 16)
    {{ units.multiplier(instruction.rows, shape.passing, "k_major", "k_major") }}({{ out }}, part > 0, {{ own }}_tile, OWN_ROWS, crew_row, {{ passing }}_tiles[stage], PASSING_ROWS, 0, 16 * part);
commit_products();
{%- endmacro %}

{% macro wait_for(out, pending=0) %}
wait_for_products({{ pending }});
pin_sums({{ out }}, OWN * PASSING);
{%- endmacro %}

{# Only a mask, or the tiles at the edge of what a query sees, need a look at each score. #}
{% macro hide(scores, query, key, is_at_edge, is_in_reach) %}
{% if mask_kind %}
EACH(i, OWN) EACH(j, PASSING) {
    const int query = {{ query }}, key = {{ key }};
{% if mask_kind == "bool" %}
    const bool is_allowed = mask_at(min(query, QUERIES - 1), min(key, KEYS - 1));
    {{ scores }}[at(i, j)] = is_allowed && {{ is_in_reach }} ? {{ scores }}[at(i, j)] : -INFINITY;
{% else %}
    const float score = fma({{ scores }}[at(i, j)], SCALE, mask_at(min(query, QUERIES - 1), min(key, KEYS - 1)));
    {{ scores }}[at(i, j)] = {{ is_in_reach }} ? score : -INFINITY;
{% endif %}
}
{%- else %}
if ({{ is_at_edge }}) EACH(i, OWN) EACH(j, PASSING) {
    const int query = {{ query }}, key = {{ key }};
    {{ scores }}[at(i, j)] = {{ is_in_reach }} ? {{ scores }}[at(i, j)] : -INFINITY;
}
{%- endif %}
{%- endmacro %}

{% macro hide_keys(scores) %}
{% set is_at_edge = "first_passing + PASSING_ROWS > end_of_keys_seen_by(first_own + crew_row)" %}
{% set is_in_reach = "key < end_of_keys_seen_by(query)" %}
{% if has_window %}
{% set is_at_edge = is_at_edge ~ " || first_passing < first_key_seen_by(first_own + crew_row + %d)" % (instruction.rows - 1) %}
{% set is_in_reach = is_in_reach ~ " && key >= first_key_seen_by(query)" %}
{% endif %}
{{ hide(scores, "own_row(i)", "passing_row(j)", is_at_edge, is_in_reach) }}
{%- endmacro %}

{# Each of `products` is (out, weights, passing, size). #}
{% macro add_weighted(products) %}
{% for out, weights, passing, size in products %}
// {{ out }} += the rows of {{ passing }}, times {{ weights }}.
{{ instruction.a.type }} packed_{{ weights }}[PASSING_ROWS / 16];
EACH(part, PASSING_ROWS / 16) {
    const float* const x = {{ weights }} + at(0, 16 / SHARERS * part);
    packed_{{ weights }}[part] = {{ units.as_operand("x") }};
}
pin_sums({{ out }}, OWN * FEATURES({{ size }}));
{% endfor %}
begin_products();
{% for out, weights, passing, size in products %}
EACH(part, PASSING_ROWS / 16)
    {{ units.multiplier(instruction.rows, columns[size], "registers", "transposed") }}({{ out }}, true, packed_{{ weights }}[part], {{ passing }}_tiles[stage], PASSING_ROWS, 0, 16 * part);
{% endfor %}
commit_products();
wait_for_products(0);
{%- for out, _, _, size in products +%}
pin_sums({{ out }}, OWN * FEATURES({{ size }}));
{%- endfor %}
{%- endmacro %}

{% macro across_lanes(values, combined) %}
{% for partner in instruction.partners %}
EACH(i, OWN) {
    const float other = as_float({{ instruction.shuffle }}(as_uint({{ values }}[i]), {{ partner }}));
    {{ values }}[i] = {{ combined }};
}
{% endfor %}
{%- endmacro %}

{# Each of `results` is (name, sums, factor, size, the own array whose tile it borrows). #}
{% macro store(results, count) %}
// Results leave through the tiles of the own rows, so that they are stored in whole chunks.
barrier(CLK_LOCAL_MEM_FENCE);
{% for name, sums, factor, size, tile in results %}
EACH(i, OWN) EACH(pair, FEATURES({{ size }}) / 2) {
    const int f = lane_column(lane, 2 * pair);
    __local uint* const pairs = (__local uint*)chunk_at({{ tile }}_tile, OWN_ROWS, own_place(i), f);
    pairs[f % 8 / 2] = pack({{ ("%s[at(i, 2 * pair)]" % sums) | times(factor) }}, {{ ("%s[at(i, 2 * pair + 1)]" % sums) | times(factor) }});
}
{% endfor %}
barrier(CLK_LOCAL_MEM_FENCE);
EACH(repeat, OWN_ROWS / ROWS_AT_ONCE) {
    const int row = first_own + copied_row, below = repeat * ROWS_AT_ONCE;
{% for name, _, _, size, tile in results %}
    if (row < {{ count }} - below && 8 * copied_chunk < {{ size }})
        *(__global uint4*)(&{{ name }}_at(row, 8 * copied_chunk) + {{ name }}_idx(below, 0)) = *chunk_at({{ tile }}_tile, OWN_ROWS, copied_row + below, 8 * copied_chunk);
{% endfor %}
}
{%- endmacro %}
