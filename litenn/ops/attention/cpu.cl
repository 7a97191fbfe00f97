{# Attention's tiles on a CPU: one work-item owns all of a tile's rows, and vectors lie across those. #}
{% set vector, block = "float%d" % width, 8 if width == 16 else 4 %}
{% set one_lane = "" %}

{% macro start(own, passing) %}
#define OWN OWN_ROWS
#define PASSING PASSING_ROWS
#define FEATURES(head_size) (((head_size) + 7) / 8 * 8)
#define ALIGNED __attribute__((aligned({{ 4 * width }})))
// A short loop that the compiler has unrolled is no longer vectorised.
#define EACH(index, count) _Pragma("nounroll") for (int index = 0; index < (count); index++)
#define own_row(i) (first_own + (i))
#define passing_row(j) (first_passing + (j))
#define feature(f) (f)
const int batch = get_group_id(0) % HEADS, first_own = get_group_id(0) / HEADS * OWN_ROWS;
{% for name, head_size in own.items() %}
float {{ name }}_tile[{{ head_size }}][OWN] ALIGNED;
{% endfor %}
{% for name, head_size in passing.items() %}
float {{ name }}_tile[PASSING][FEATURES({{ head_size }})] ALIGNED = {{ "{{0.0f}}" }};
{% endfor %}
{%- endmacro %}

{% macro load_own(arrays, count) %}
// Past the last row, the last one is read again. It never gets a weight.
{%- for name, head_size in arrays.items() +%}
EACH(i, OWN) EACH(f, {{ head_size }}) {{ name }}_tile[f][i] = {{ name }}_at(min(own_row(i), {{ count }} - 1), f);
{%- endfor %}
{%- endmacro %}

{% macro load_passing(arrays, count) %}
{% for name, head_size in arrays.items() %}
EACH(j, PASSING) EACH(f, {{ head_size }}) {{ name }}_tile[j][f] = {{ name }}_at(min(passing_row(j), {{ count }} - 1), f);
{% endfor %}
{%- endmacro %}

{# out[m] = start + Σ over n of source[n] · factor, with `block` rows of `out` in registers. #}
{% macro product(out, m, rows, n, head_size, source, factor, start) %}
for (int first = 0; first < {{ rows }}; first += {{ block }}) {
    {{ vector }}* const rows = ({{ vector }}*){{ out }}[first];
    {{ vector }} sums[{{ 2 * block }}];
    #pragma unroll
    for (int n = 0; n < {{ 2 * block }}; n++) sums[n] = {{ start }};
    EACH({{ n }}, {{ head_size }}) {
        #pragma unroll
        for (int n = 0; n < {{ 2 * block }}; n++) {
            const int {{ m }} = first + n / 2;
            sums[n] += (({{ vector }}*){{ source }}[{{ n }}])[n % 2] * {{ factor }};
        }
    }
    #pragma unroll
    for (int n = 0; n < {{ 2 * block }}; n++) rows[n] = sums[n];
}
{%- endmacro %}

{% macro dot_products(out, own, passing, head_size) %}
// {{ out }} = {{ passing }} · {{ own }}, for each pair of rows.
float {{ out }}[PASSING][OWN] ALIGNED;
{{ product(out, "j", "PASSING", "f", head_size, own ~ "_tile", passing ~ "_tile[j][f]", "0.0f") }}
{%- endmacro %}

{% macro add_weighted(out, weights, passing, head_size) %}
// {{ out }} += the rows of {{ passing }}, times {{ weights }}.
{{ product(out, "f", "FEATURES(%s)" % head_size, "j", "PASSING", weights, passing ~ "_tile[j][f]", "rows[n]") }}
{%- endmacro %}

{% macro across_lanes(values, reducer) %}{% endmacro %}
