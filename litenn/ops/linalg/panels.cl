{# The steps that factoring and substitution share. Both work on the rows of `panel`, and define left(row, k),
   which is column `top + k` of the triangular factor. #}
{% macro sync() %}
{% if lanes > 1 %}
barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
{% endif %}
{% endmacro %}

{% macro each_row(first, end, step="") %}
for (int row = {{ first }}{% if lanes > 1 %} + lane{{ " * " ~ step if step }}{% endif %}; row < {{ end }}; row{{ " += LANES" ~ (" * " ~ step if step else "") if lanes > 1 else " += " ~ step if step else "++" }})
{%- endmacro %}

{# `value` is that of the element at (row, column). #}
{% macro load(first_column, value) %}
{{ each_row("0", "ROWS") }} {
    for (int i = 0; i < WIDTH; i++) {
        const int column = {{ first_column }} + i;
        ((__global float*)&panel[row])[i] = {{ value }};
    }
}
{%- endmacro %}

{% macro declare_upper() %}
{% if lanes > 1 %}
{{ local_array(vector, "upper", depth) }}
#define own_part(row) ((__global float*)&panel[row])[lane]
{% else %}
{{ vector }} upper[DEPTH];
#define own_part(row) panel[row]
{% endif %}
{% endmacro %}

{# Where the rows depend on each other, the lanes take a column each. #}
{% macro by_columns() %}
{% if lanes > 1 %}
if (lane < WIDTH) {
    {{ caller("float") | trim | indent }}
}
{%- else %}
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
{{ each_row(first_row, "SIZE", "BLOCK") }} {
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
