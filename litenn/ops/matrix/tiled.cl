{# What gpu.cl and pipelined.cl share. See tiled.py for the loaders. #}
{% macro find_part(tile) %}
const int batch = {{ tile }} / (ROW_TILES * COLUMN_TILES) % BATCHES;  // signed, as its stride may be
const uint split = {{ tile }} / (ROW_TILES * COLUMN_TILES * BATCHES);
const uint first_k = split * SPLIT_K, last_k = min(first_k + SPLIT_K, (uint)K);
{%- endmacro %}

{% macro start_loaders(a, b, loaders) %}
__global const {{ a.type }}* a = {{ a.buffer }}{{ a.plus_start }};
__global const {{ b.type }}* b = {{ b.buffer }}{{ b.plus_start }};

// What this work-item fetches in each step. Its neighbours fetch the neighbouring elements.
{% for loader in loaders %}
{% set name, far = loader.operand.name, "id" | over(loader.neighbours) %}
{% set near = ("id %% %d" % loader.neighbours) | times(loader.width) if loader.neighbours > 1 else "0" %}
{% if loader.operand.along_k %}
const uint {{ name }}_k = {{ near }}, {{ name }}_outer = {{ far }} % {{ loader.outer_size }};
{% else %}
const uint {{ name }}_outer = {{ near }}, {{ name }}_k = {{ far | times(loader.reads) }} % STEP;
{% endif %}
{{ (a if name == "a" else b).type }}{{ "4" if loader.width == 4 }} next_{{ name }}[{{ loader.reads }}];
{% endfor %}
{%- endmacro %}

{# The row or column, and the k, of a work-item's read number `i` within the tile. #}
{% macro outer_of(loader, tiles) %}
{{ loader.operand.name }}_outer{{ " + " ~ "i" | times(tiles.group_size // loader.neighbours) if loader.operand.along_k }}
{%- endmacro %}
{% macro k_of(loader) %}
{{ loader.operand.name }}_k{{ " + i" if not loader.operand.along_k }}
{%- endmacro %}

{% macro fetch(a, b, loaders, tiles, start, is_ragged) %}
{% for loader in loaders %}
{% set name, outer, regular = loader.operand.name, loader.operand.outer, loader.regular %}
{% set own = "first_%s + %s" % (outer, outer_of(loader, tiles)) %}
{% set type = (a if name == "a" else b).type %}
{% set value = "*(__global const %s4*)source" % type if loader.width == 4 else "*source" %}
#pragma unroll
for (uint i = 0; i < {{ loader.reads }}; i++) {
{% if loader.is_ragged %}
    const uint {{ outer }} = min({{ own }}, (uint){{ outer | upper }}S - {{ 1 if loader.operand.along_k else loader.width }});  // sums past the edge are not stored
{% else %}
    const uint {{ outer }} = {{ own }};
{% endif %}
    const uint k = {{ start }} + {{ name }}_k;
    __global const {{ type }}* source = {{ name }} + (int){{ name }}_{{ outer }}({{ outer }})
{%- if loader.operand.along_k %} + (int){{ name }}_k_place(k);
{% elif regular == 1 %} + (int){{ name }}_k_place(k + i);
{% else %} + (int){{ name }}_k_place(k + i / {{ regular }} * {{ regular }}) + (int){{ name }}_k_place(i % {{ regular }});
{% endif %}
    next_{{ name }}[i] = {{ "k%s < last_k ? %s : (%s)0" % ("" if loader.operand.along_k else " + i", value, type) if is_ragged else value }};
}
{% endfor %}
{%- endmacro %}
