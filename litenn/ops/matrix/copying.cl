{# The loader for operands that are stored in 16 bits. See copiers.py. #}
{% set arrays = {"a": a, "b": b} %}
{% macro start() %}
// Each work-item copies chunks, and its neighbours those beside them. It keeps where its rows and columns start.
{% for copier in loaders %}
{% set name, count, together = copier.name, copier.size // copier.spacings[0], copier.neighbours * copier.lines %}
{% set line = "id / %d" % copier.neighbours ~ (" %% %d" % copier.lines if together < tiles.group_size else "") %}
{% set place = "id %% %d * 8" % copier.neighbours ~ (" + id / %d * %d" % (together, 8 * copier.neighbours) if together < tiles.group_size else "") %}
{% if copier.neighbours == 4 %}
{% set line = "id / 32 * 8 + id / 4 % 2 * 4 + id / 8 % 4" %}
{% endif %}
const uint {{ name }}_outer = {{ line if copier.layout == "k_major" else place }}, {{ name }}_k = {{ place if copier.layout == "k_major" else line }};
{{- "  // lines that are 4 apart fill all banks" if copier.neighbours == 4 }}
int {{ name }}_starts[{{ count }}]{% for letter in copier.borders %}, {{ name }}_{{ letter }}s[{{ count }}]{% endfor %}{{ ", %ss_left" % copier.outer if copier.is_ragged }};
{% if tiles.k % 64 == 0 %}
__local uint4* const {{ name }}_own = {{ name }}_chunk({{ name }}_outer, {{ name }}_k);
{% endif %}
{% if not tiles.units.copies_async %}
uint4 next_{{ name }}[{{ tiles.k // copier.spacings[1] }}][{{ count }}];
{% endif %}
{% endfor %}
{%- endmacro %}

{# Turns to the tile at `first_row` and `first_column`. #}
{% macro aim() %}
{% for copier in loaders %}
{% set name, outer = copier.name, copier.outer %}
{% if copier.is_ragged %}
{{ outer }}s_left = {{ outer | upper }}S - first_{{ outer }} - {{ name }}_outer;
{% endif %}
EACH(i, {{ copier.size // copier.spacings[0] }}) {
    const uint {{ outer }} = first_{{ outer }} + {{ name }}_outer + i * {{ copier.spacings[0] }};
    {{ name }}_starts[i] = {{ name }}_{{ outer }}({{ outer }}){{ arrays[name].plus_start }};
{% for letter in copier.borders %}
    {{ name }}_{{ letter }}s[i] = {{ name | upper }}_FIRST_{{ letter | upper }} + {{ name }}_{{ outer }}_{{ letter }}({{ outer }});
{% endfor %}
}
{% endfor %}
{%- endmacro %}

{# The caller's text for each of a work-item's chunks of the step at `start`, with its `source`. #}
{% macro each_source(copier, start) %}
{% set name, (spacing, k_spacing) = copier.name, copier.spacings %}
{% set conditions %}
{% if is_ragged %} && k < K{% endif %}
{% if copier.is_ragged %} && (int)i * {{ spacing }} < {{ copier.outer }}s_left{% endif %}
{% for letter in copier.borders %} && (uint)({{ name }}_{{ letter }}s[i] + {{ name }}_k_{{ letter }}(k)) < {{ name | upper }}_END_{{ letter | upper }}{% endfor %}
{% endset %}
EACH(n, {{ tiles.k // k_spacing }}) EACH(i, {{ copier.size // spacing }}) {
    const uint k = {{ start }} + {{ name }}_k + n * {{ k_spacing }};
    __global const ushort* const source = {{ arrays[name].buffer }} + (int){{ name }}_k_place(k) + {{ name }}_starts[i];
{% if conditions %}
    const bool is_inside = {{ conditions.removeprefix(" && ") }};  // or else it gives zeros
{% endif %}
    {{ caller("is_inside" if conditions else "true") | trim }}
}
{%- endmacro %}

{# Where that chunk goes. #}
{% macro outer_of(copier) %}{{ copier.name }}_outer + i * {{ copier.spacings[0] }}{% endmacro %}
{% macro k_of(copier, stage) %}{{ stage }} * STEP + {{ copier.name }}_k + n * {{ copier.spacings[1] }}{% endmacro %}

{% macro copy(stage, start) %}
{% for copier in loaders %}
{% set name = copier.name %}
{% call(is_inside) each_source(copier, start) %}
{% if tiles.k % 64 %}
start_copy({{ name }}_chunk({{ outer_of(copier) }}, {{ k_of(copier, stage) }}), source, {{ is_inside }});
{% else %}
{# Whole blocks of chunks lie at fixed distances, which spares a step the work of `chunk_at`. #}
start_copy({{ name }}_own + ({{ name }}_chunk(i * {{ copier.spacings[0] }}, n * {{ copier.spacings[1] }}) - {{ name }}_tile) + {{ stage }} * {{ tiles.k * (copier.size if copier.layout == "k_major" else 64) // 8 }}, source, {{ is_inside }});
{% endif %}
{% endcall %}

{% endfor %}
{%- endmacro %}

{% macro fetch(start) %}
{% for copier in loaders %}
{% call(is_inside) each_source(copier, start) %}
next_{{ copier.name }}[n][i] = {{ "*(__global const uint4*)source" if is_inside == "true" else "is_inside ? *(__global const uint4*)source : (uint4)0" }};
{% endcall %}

{% endfor %}
{%- endmacro %}

{% macro share() %}
{% for copier in loaders %}
{% set name, outer, k = copier.name, outer_of(copier), k_of(copier, "stage") %}
EACH(n, {{ tiles.k // copier.spacings[1] }}) EACH(i, {{ copier.size // copier.spacings[0] }})
{% if copier.layout == copier.tile_layout %}
    *{{ name }}_chunk({{ outer }}, {{ k }}) = next_{{ name }}[n][i];
{% else %}
    store_across({{ name }}_tile, {{ name | upper }}_LINES, {{ outer ~ ", " ~ k if copier.tile_layout == "k_major" else k ~ ", " ~ outer }}, next_{{ name }}[n][i]);
{% endif %}
{% endfor %}
{%- endmacro %}
