{# The steps that factoring and substitution share. Both work on the rows of `panel`, and define left(row, k),
   which is column `top + k` of the triangular factor. #}
{% macro sync() %}
{{ "barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);" if lanes > 1 }}
{%- endmacro %}

{# A loop that the lanes share. Each takes `step` places at a time. #}
{% macro each(place, first, end, step=1) %}
{% if lanes > 1 %}
{%   set start = "lane" | times(step) | plus(first) %}
for (int {{ place }} = {{ start }}; {{ place }} < {{ end }}; {{ place }} += {{ "LANES" | times(step) }})
{%- else %}
for (int {{ place }} = {{ first }}; {{ place }} < {{ end }}; {{ place }}{{ "++" if step == 1 else " += " ~ step }})
{%- endif %}
{% endmacro %}

{# Fills the panel with the element at (row, column), or else with 0. #}
{% macro load(is_inside, element) %}
{{ each("row", 0, "ROWS") }} {
    for (int i = 0; i < WIDTH; i++) {
        const int column = own * WIDTH + i;
        const bool is_inside = {{ is_inside }};
        ((__global float*)&panel[row])[i] = is_inside ? {{ element }} : 0.0f;
    }
}
{%- endmacro %}

{% macro load_symmetric() %}
{{ load("max(row, column) < SIZE", "a_at(matrix, max(row, column), min(row, column))") }}
{%- endmacro %}

{% macro declare_upper() %}
{{ local_array(vector, "upper", depth) if lanes > 1 else vector ~ " upper[DEPTH];" }}
{%- endmacro %}

{# Where the rows depend on each other, the lanes take a column each. #}
{% macro by_columns() %}
{% if lanes > 1 %}
#define own_part(row) ((__global float*)&panel[row])[lane]
if (lane < WIDTH) {
    {{ caller("float") | trim | indent }}
}
{%- else %}
#define own_part(row) panel[row]
{{ caller(vector) | trim }}
{%- endif %}
{% endmacro %}

{% macro substitute(part, is_unit) %}
// Solve for the rows from `top` on, each by those before it.
{{ part }} solved[DEPTH];
#pragma unroll
for (int k = 0; k < DEPTH; k++) {
    if (top + k >= SIZE) break;
    {{ part }} known = 0.0f;
    #pragma unroll
    for (int j = 0; j < k; j++) known += left(top + k, j) * solved[j];
    solved[k] = {{ "own_part(top + k) - known" if is_unit else "(own_part(top + k) - known) / left(top + k, k)" }};
    {{ "((__local float*)&upper[k])[lane]" if lanes > 1 else "upper[k]" }} = own_part(top + k) = solved[k];
}
{%- endmacro %}

{% macro eliminate(first_row) %}
// Take the multiples of `upper` out of the rows below. Nearly all the work is here.
{{ each("row", first_row, "SIZE", "BLOCK") }} {
    {{ vector }} sums[BLOCK] = {0};
    #pragma unroll
    for (int k = 0; k < DEPTH; k++) {
        #pragma unroll
        for (int i = 0; i < BLOCK; i++) sums[i] += left(row + i, k) * upper[k];
    }
    #pragma unroll
    for (int i = 0; i < BLOCK; i++) panel[row + i] -= sums[i];
}
{%- endmacro %}

{% macro columns() %}
(int{{ width }})({{ range(width) | join(", ") }})
{%- endmacro %}
