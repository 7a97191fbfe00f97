{# The loader for operands that are stored in 16 bits. See copiers.py. #}
{% macro start() %}
// Each work-item copies chunks, and its neighbours those beside them. What lies past an edge becomes zeros.
{% for copier in loaders %}
{% set name, outer, (spacing, k_spacing) = copier.name, copier.outer, copier.spacings %}
{% set together = copier.neighbours * copier.lines %}
{% set line = "id / %d" % copier.neighbours ~ (" %% %d" % copier.lines if together < tiles.group_size else "") %}
{% set place = "id %% %d * 8" % copier.neighbours ~ (" + id / %d * %d" % (together, 8 * copier.neighbours) if together < tiles.group_size else "") %}
{% if copier.neighbours == 4 %}
{% set line = "id / 32 * 8 + id / 4 % 2 * 4 + id / 8 % 4" %}
{% endif %}
const uint {{ name }}_outer = {{ line if copier.layout == "k_major" else place }}, {{ name }}_k = {{ place if copier.layout == "k_major" else line }};
{{- "  // lines that are 4 apart fill all banks" if copier.neighbours == 4 }}
int {{ name }}_starts[{{ copier.size // spacing }}];
EACH(i, {{ copier.size // spacing }}) {{ name }}_starts[i] = {{ name }}_{{ outer }}(first_{{ outer }} + {{ name }}_outer + i * {{ spacing }});
{% if not tiles.units.copies_async %}
uint4 next_{{ name }}[{{ tiles.k // k_spacing }}][{{ copier.size // spacing }}];
{% endif %}
{% endfor %}
{%- endmacro %}

{# For each of a work-item's chunks in a step: the caller's text, given `outer` and `k` within the step. #}
{% macro each_chunk(copier) %}
{% set name, (spacing, k_spacing) = copier.name, copier.spacings %}
EACH(n, {{ tiles.k // k_spacing }}) EACH(i, {{ copier.size // spacing }}) {
    const uint outer = {{ name }}_outer + i * {{ spacing }}, k = {{ name }}_k + n * {{ k_spacing }};
    {{ caller() | trim | indent }}
}
{%- endmacro %}

{% macro source(copier, start) %}{{ copier.name }} + ({{ copier.name }}_starts[i] + (int){{ copier.name }}_k_place({{ start }} + k)){% endmacro %}

{% macro is_inside(copier, start) %}
{% set edges = ["%s + k < last_k" % start] * is_ragged + ["first_%s + outer < %sS" % (copier.outer, copier.outer | upper)] * copier.is_ragged %}
{{ edges | join(" && ") or "true" }}
{%- endmacro %}

{% macro copy(stage, start) %}
{% for copier in loaders %}
{% call each_chunk(copier) %}
start_copy({{ copier.name }}_chunk(outer, {{ stage }} * STEP + k), {{ source(copier, start) }}, {{ is_inside(copier, start) }});
{% endcall %}

{% endfor %}
{%- endmacro %}

{% macro fetch(start) %}
{% for copier in loaders %}
{% set inside, chunk = is_inside(copier, start), "*(__global const uint4*)(%s)" % source(copier, start) %}
{% call each_chunk(copier) %}
next_{{ copier.name }}[n][i] = {{ chunk if inside == "true" else "%s ? %s : (uint4)0" % (inside, chunk) }};
{% endcall %}

{% endfor %}
{%- endmacro %}

{% macro share() %}
{% for copier in loaders %}
{% set name, k = copier.name, "stage * STEP + k" %}
{% call each_chunk(copier) %}
{% if copier.layout == copier.tile_layout %}
*{{ name }}_chunk(outer, {{ k }}) = next_{{ name }}[n][i];
{% else %}
store_across({{ name }}_tile, {{ name | upper }}_LINES, {{ "outer, " ~ k if copier.tile_layout == "k_major" else k ~ ", outer" }}, next_{{ name }}[n][i]);
{% endif %}
{% endcall %}

{% endfor %}
{%- endmacro %}
