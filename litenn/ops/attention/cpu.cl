{# Attention's tiles on a CPU: one work-item owns all of a tile's lines, and vectors lie across those. #}
{% set vector, block = "float%d" % width, 8 if width == 16 else 4 %}
{% set one_lane = "" %}

{% macro start(own, passing) %}
#define OWN OWN_LINES
#define PASSING PASSING_LINES
#define FEATURES(depth) (((depth) + 7) / 8 * 8)
#define ALIGNED __attribute__((aligned({{ 4 * width }})))
#define EACH(index, count) for (int index = 0; index < (count); index++)
#define own_line(i) (first_own + (i))
#define passing_line(j) (first_passing + (j))
#define feature(f) (f)
const int batch = get_group_id(0) % BATCHES, first_own = get_group_id(0) / BATCHES * OWN_LINES;
{% for name, depth in own.items() %}
float {{ name }}_tile[{{ depth }}][OWN] ALIGNED;
{% endfor %}
{% for name, depth in passing.items() %}
float {{ name }}_tile[PASSING][FEATURES({{ depth }})] ALIGNED = {{ "{{0.0f}}" }};
{% endfor %}
{%- endmacro %}

{% macro load_own(arrays, count) %}
// Past the last line, the last one is read again. It never gets a weight.
{%- for name, depth in arrays.items() +%}
EACH(i, OWN) EACH(f, {{ depth }}) {{ name }}_tile[f][i] = {{ name }}_at(min(own_line(i), {{ count }} - 1), f);
{%- endfor %}
{%- endmacro %}

{% macro load_passing(arrays, count) %}
{% for name, depth in arrays.items() %}
EACH(j, PASSING) EACH(f, {{ depth }}) {{ name }}_tile[j][f] = {{ name }}_at(min(passing_line(j), {{ count }} - 1), f);
{% endfor %}
{%- endmacro %}

{# out[m] = start + Σ over n of lines[n] · factor, with `block` rows of `out` in registers. #}
{% macro product(out, m, rows, n, depth, lines, factor, start) %}
for (int first = 0; first < {{ rows }}; first += {{ block }}) {
    {{ vector }}* const rows = ({{ vector }}*){{ out }}[first];
    {{ vector }} sums[{{ 2 * block }}];
    #pragma unroll
    EACH(n, {{ 2 * block }}) sums[n] = {{ start }};
    EACH({{ n }}, {{ depth }}) {
        #pragma unroll
        EACH(n, {{ 2 * block }}) {
            const int {{ m }} = first + n / 2;
            sums[n] += (({{ vector }}*){{ lines }}[{{ n }}])[n % 2] * {{ factor }};
        }
    }
    #pragma unroll
    EACH(n, {{ 2 * block }}) rows[n] = sums[n];
}
{%- endmacro %}

{% macro dot_products(out, own, passing, depth) %}
// {{ out }} = {{ passing }} · {{ own }}, for each pair of lines.
float {{ out }}[PASSING][OWN] ALIGNED;
{{ product(out, "j", "PASSING", "f", depth, own ~ "_tile", passing ~ "_tile[j][f]", "0.0f") }}
{%- endmacro %}

{% macro add_weighted(out, weights, passing, depth) %}
// {{ out }} += the lines of {{ passing }}, times {{ weights }}.
{{ product(out, "f", "FEATURES(%s)" % depth, "j", "PASSING", weights, passing ~ "_tile[j][f]", "rows[n]") }}
{%- endmacro %}

{% macro across_lanes(values, combined) %}{% endmacro %}
