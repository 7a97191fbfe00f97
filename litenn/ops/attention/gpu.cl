{# Attention's tiles on a GPU. With four lanes, work-items hold their parts just as tensor cores want them. #}
{% set one_lane, each_feature = "if (lane == 0) ", "EACH" %}

{% macro start(own, passing) %}
// LANES work-items share a pair of the group's own rows. Each takes its part of the passing rows, and of the features.
#define OWN 2
#define PASSING (PASSING_ROWS / LANES)
#define FEATURES(head_size) (((head_size) + 4 * LANES - 1) / (4 * LANES) * 4)
#define TILE_WIDTH(head_size) (LANES * FEATURES(head_size))
#define ALIGNED
#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)
#define own_place(i) (id / LANES / 8 * 16 + id / LANES % 8 + 8 * (i))
#define passing_place(j) ({{ "(j) / 2 * 8 + lane * 2 + (j) % 2" if on_tensor_cores else "(j) * LANES + lane" }})
#define own_row(i) (first_own + own_place(i))
#define passing_row(j) (first_passing + passing_place(j))
#define feature(f) (((f) / 4 * LANES + lane) * 4 + (f) % 4)
const int id = get_local_id(0) % GROUP_SIZE, lane = id % LANES;
const int batch = get_group_id(0) % HEADS, first_own = get_group_id(0) / HEADS * OWN_ROWS;

// One more vector in each row of a tile puts the rows on different banks.
{% for name, head_size in own.items() %}
__local float4 {{ name }}_tile[OWN_ROWS][TILE_WIDTH({{ head_size }}) / 4 + 1];
{% endfor %}
{% for name, head_size in passing.items() %}
__local float4 {{ name }}_tile[PASSING_ROWS][TILE_WIDTH({{ head_size }}) / 4 + 1];
{% endfor %}
__local float4 exchange[OWN_ROWS][{{ 1 if on_tensor_cores else "PASSING_ROWS / 4 + 1" }}];
#define element(tile, row, f) ((__local float*)tile[row])[f]
{%- endmacro %}

{% macro load(arrays, count, first, rows) %}
{% for name, head_size in arrays.items() %}
{% set value = "is_inside ? %s_at(%s + row, f) : 0.0f" % (name, first) %}
#pragma unroll{{ " 4  // no further, as each load that is on its way takes registers" if saves_registers }}
for (int repeat = 0; repeat < {{ rows }} * TILE_WIDTH({{ head_size }}) / GROUP_SIZE; repeat++) {
    const int n = repeat * GROUP_SIZE + id, row = n / TILE_WIDTH({{ head_size }}), f = n % TILE_WIDTH({{ head_size }});
    const bool is_inside = {{ first }} + row < {{ count }} && f < {{ head_size }};
    element({{ name }}_tile, row, f) = {{ "as_float(to_tf32(%s))" % value if on_tensor_cores else value }};
}
{% endfor %}
{%- endmacro %}

{% macro load_own(arrays, count) %}

{{ load(arrays, count, "first_own", "OWN_ROWS") | trim }}
{%- endmacro %}

{% macro load_passing(arrays, count) %}
barrier(CLK_LOCAL_MEM_FENCE);
{{ load(arrays, count, "first_passing", "PASSING_ROWS") | trim }}
barrier(CLK_LOCAL_MEM_FENCE);
{% endmacro %}

{# The warp adds a @ b to the four sums in out[row] and out[row + 1]. #}
{% macro multiply(out, row) %}
float sums[4] = { {{- out }}[{{ row }}][0], {{ out }}[{{ row }} + 1][0], {{ out }}[{{ row }}][1], {{ out }}[{{ row }} + 1][1]};
multiply_tf32(sums, a, as_uint2(b));
EACH(n, 4) {{ out }}[{{ row }} + n % 2][n / 2] = sums[n];
{%- endmacro %}

{% macro dot_products(out, own, passing, head_size) %}
// {{ out }} = {{ passing }} · {{ own }}, for each pair of rows.
float {{ out }}[PASSING][OWN] = {{ "{{0.0f}}" }};
{% if on_tensor_cores %}
EACH(step, FEATURES({{ head_size }}) / 2) {
    const int f = 8 * step + lane;
    const uint4 a = as_uint4((float4)(
        element({{ own }}_tile, own_place(0), f), element({{ own }}_tile, own_place(1), f),
        element({{ own }}_tile, own_place(0), f + 4), element({{ own }}_tile, own_place(1), f + 4)));
    EACH(block, PASSING / 2) {
        const int row = 8 * block + id % 32 / 4;
        const float2 b = (float2)(element({{ passing }}_tile, row, f), element({{ passing }}_tile, row, f + 4));
        {{ multiply(out, "2 * block") | indent(8) }}
    }
}
{%- else %}
#pragma unroll 2
for (int f = 0; f < ({{ head_size }} + 3) / 4; f++) EACH(j, PASSING) EACH(i, OWN) {
    const float4 a = {{ own }}_tile[own_place(i)][f], b = {{ passing }}_tile[passing_place(j)][f];
    {{ out }}[j][i] = {{ out }}[j][i] + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}
{%- endif %}
{%- endmacro %}

{% macro add_weighted(out, weights, passing, head_size) %}
// {{ out }} += the rows of {{ passing }}, times {{ weights }}.
{% if on_tensor_cores %}
EACH(step, PASSING / 2) {
    const int j = 2 * step;
    const uint4 a = (uint4)(
        to_tf32({{ weights }}[j][0]), to_tf32({{ weights }}[j][1]), to_tf32({{ weights }}[j + 1][0]), to_tf32({{ weights }}[j + 1][1]));
    EACH(block, FEATURES({{ head_size }}) / 2) {
        const int f = block / 2 * 16 + id % 32 / 8 * 4 + block % 2 * 2 + id / 4 % 2;
        const float2 b = (float2)(element({{ passing }}_tile, passing_place(j), f), element({{ passing }}_tile, passing_place(j + 1), f));
        {{ multiply(out, "2 * block") | indent(8) }}
    }
}
{%- else %}
EACH(j, PASSING) EACH(i, OWN) element(exchange, own_place(i), passing_place(j)) = {{ weights }}[j][i];
barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 4
for (int row = 0; row < PASSING_ROWS; row++) EACH(four, FEATURES({{ head_size }}) / 4) EACH(i, OWN) {
    const float weight = element(exchange, own_place(i), row);
    const float4 b = {{ passing }}_tile[row][LANES * four + lane];
    {{ out }}[4 * four][i] += weight * b.x, {{ out }}[4 * four + 1][i] += weight * b.y;
    {{ out }}[4 * four + 2][i] += weight * b.z, {{ out }}[4 * four + 3][i] += weight * b.w;
}
barrier(CLK_LOCAL_MEM_FENCE);  // before anyone uses `exchange` again
{%- endif %}
{%- endmacro %}

{% macro turn_back(arrays) %}{% endmacro %}

{% macro turned(name) %}{{ name }}[f][i]{% endmacro %}

{% macro across_lanes(values, reducer) %}

const float2 both_{{ values }}s = {{ of_lanes(reducer) }}((float2)({{ values }}[0], {{ values }}[1]), (__local float2*)exchange, lane, LANES, 1);
{{ values }}[0] = both_{{ values }}s.x, {{ values }}[1] = both_{{ values }}s.y;
{%- endmacro %}
