{# Attention's tiles on a CPU: one work-item owns all of a tile's rows, and vectors lie across those. #}
{% set vector, block = "float%d" % width, 8 if width == 16 else 4 %}
{% set one_lane, each_feature = "", "EACH_FEATURE" %}

{% macro loop(counts) -%}
_Pragma("clang loop unroll(disable) vectorize_width({{ width }}) interleave_count({{ vectors_at_once(counts) }})") \
    for (int index = 0; index < (count); index++)
{%- endmacro %}

{% macro definitions() %}
#define OWN OWN_ROWS
#define PASSING PASSING_ROWS
#define FEATURES(head_size) (((head_size) + {{ 2 * width - 1 }}) / {{ 2 * width }} * {{ 2 * width }})
#define ALIGNED __attribute__((aligned({{ 4 * width }})))
// A short loop that the compiler has unrolled is no longer vectorised.
// Interleaved vectors hide each other's waits.
#define EACH(index, count) {{ loop([own_rows]) }}
#define EACH_FEATURE(index, count) {{ loop(head_sizes) }}
#define own_row(i) (first_own + (i))
#define passing_row(j) (first_passing + (j))
#define feature(f) (f)
{%- endmacro %}

{% macro start(own, passing) %}
{% if not owns_head %}
{{ definitions() }}
// A head's tiles follow each other, so that its rows are still in the cache.
const int item = get_group_id(0), tiles = ({{ owned }} + OWN_ROWS - 1) / OWN_ROWS;
const int batch = item / tiles, first_own = item % tiles * OWN_ROWS;
{% endif %}
{% for name, head_size in own.items() %}
float {{ name }}_tile[FEATURES({{ head_size }})][OWN] ALIGNED;
{% endfor %}
{% for name, head_size in passing.items() %}
float {{ name }}_tile[PASSING][FEATURES({{ head_size }})] ALIGNED;
{% endfor %}
{%- endmacro %}

{% macro transposed(to, source, rows, columns) %}
for (int i = 0; i < {{ rows }}; i += {{ width }}) for (int j = 0; j < {{ columns }}; j += {{ width }}) {
    {{ vector }} square[{{ width }}];
    #pragma unroll
    for (int n = 0; n < {{ width }}; n++) square[n] = *({{ vector }}*)&{{ source }}[i + n][j];
    transpose{{ width }}(square);
    #pragma unroll
    for (int n = 0; n < {{ width }}; n++) *({{ vector }}*)&{{ to }}[j + n][i] = square[n];
}
{%- endmacro %}

{% macro load_own(arrays, count) %}
// Past the last row, the last one is read again. It never gets a weight.
{%- for name, head_size in arrays.items() +%}
float {{ name }}_rows[OWN][FEATURES({{ head_size }})] ALIGNED;
EACH(i, OWN) EACH_FEATURE(f, FEATURES({{ head_size }})) {{ name }}_rows[i][f] = f < {{ head_size }} ? {{ name }}_at(min(own_row(i), {{ count }} - 1), f) : 0.0f;
{{ transposed(name ~ "_tile", name ~ "_rows", "OWN", head_size) }}
{%- endfor %}
{%- endmacro %}

{% macro load_passing(arrays, count) %}
{% for name, head_size in arrays.items() %}
EACH(j, PASSING) EACH_FEATURE(f, FEATURES({{ head_size }})) {{ name }}_tile[j][f] = f < {{ head_size }} ? {{ name }}_at(min(passing_row(j), {{ count }} - 1), f) : 0.0f;
{% endfor %}
{%- endmacro %}

{# out[m] = (out[m] if it `adds`) + Σ over n of source[n] · factor, with `block` rows of two vectors in registers. #}
{% macro product(out, m, rows, n, head_size, source, factor, adds, columns="OWN") %}
for (int first = 0; first < {{ rows }}; first += {{ block }}) for (int v = 0; v < {{ columns }} / {{ width }}; v += 2) {
    {{ vector }} sums[{{ 2 * block }}];
    #pragma unroll
    for (int n = 0; n < {{ 2 * block }}; n++) sums[n] = {{ "((%s*)%s[first + n / 2])[v + n %% 2]" % (vector, out) if adds else "0.0f" }};
    #pragma nounroll
    for (int {{ n }} = 0; {{ n }} < {{ head_size }}; {{ n }}++) {
        #pragma unroll
        for (int n = 0; n < {{ 2 * block }}; n++) {
            const int {{ m }} = first + n / 2;
            sums[n] += (({{ vector }}*){{ source }}[{{ n }}])[v + n % 2] * {{ factor }};
        }
    }
    #pragma unroll
    for (int n = 0; n < {{ 2 * block }}; n++) (({{ vector }}*){{ out }}[first + n / 2])[v + n % 2] = sums[n];
}
{%- endmacro %}

{% macro dot_products(out, own, passing, head_size) %}
// {{ out }} = {{ passing }} · {{ own }}, for each pair of rows.
float {{ out }}[PASSING][OWN] ALIGNED;
{{ product(out, "j", "PASSING", "f", head_size, own ~ "_tile", passing ~ "_tile[j][f]", false) }}
{%- endmacro %}

{% macro add_weighted(out, weights, passing, head_size) %}
// {{ out }} += the rows of {{ passing }}, times {{ weights }}.
{{ product(out, "f", head_size, "j", "PASSING", weights, passing ~ "_tile[j][f]", true) }}
{%- endmacro %}

{% macro add_to_dq() %}
// dq += the rows of k, times slopes. Here the vectors lie across the features.
float dq_sums[PASSING][FEATURES(HEAD_SIZE)] ALIGNED;
EACH(j, PASSING) EACH_FEATURE(f, FEATURES(HEAD_SIZE)) dq_sums[j][f] = f < HEAD_SIZE ? dq_at(min(query_of(j), QUERIES - 1), f) : 0.0f;
{{ product("dq_sums", "j", "PASSING", "i", "OWN", "k_rows", "slopes[j][i]", true, "FEATURES(HEAD_SIZE)") }}
for (int j = 0; j < min(PASSING, QUERIES - first_query); j++) EACH_FEATURE(f, HEAD_SIZE) dq_at(query_of(j), f) = dq_sums[j][f];
{%- endmacro %}

{% macro turn_back(arrays) %}
// In memory, a row's features are the neighbours.
{% for name, head_size in arrays.items() %}
float {{ name }}_by_row[OWN][FEATURES({{ head_size }})] ALIGNED;
{{ transposed(name ~ "_by_row", name, head_size, "OWN") }}
{% endfor %}
{% endmacro %}

{% macro turned(name) %}{{ name }}_by_row[i][f]{% endmacro %}

{% macro across_lanes(values, reducer) %}{% endmacro %}
