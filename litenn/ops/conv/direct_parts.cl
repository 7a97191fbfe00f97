{# What both kernels of a direct convolution do. #}

{# `count` channels of one pixel, from the first of the item's pack on. #}
{% macro load(target, array, count, layer, row, column) %}
{% set pixel = ([layer] * is_volume + [row, column]) | join(", ") %}
{% if array.load_pack %}
{{ array.type }} stored[{{ count }}];
{{ array.load_pack }}(stored, &{{ array.name }}_at(n, pack * {{ count }}, {{ pixel }}));
{% endif %}
#pragma unroll
for (int c = 0; c < {{ count }}; c++) {
    {{ target }}[c] = {{ array.decoded("stored[c]" if array.load_pack else "%s_at(n, pack * %s + c, %s)" % (array.name, count, pixel)) }};
}
{%- endmacro %}

{# Where a tap falls along one axis. If that is on a zero, the loop around it goes on. #}
{% macro find(name, result, tap, size, is_spread) %}
{% set axis = result | upper %}
const int {{ name }} = {{ result }} * STRIDE_{{ axis }} + {{ tap }} * DILATION_{{ axis }} - BEFORE_{{ axis }};
{% if is_spread %}
if ({{ name }} < 0 || {{ name }} >= {{ size }} * SPREAD_{{ axis }} || {{ name }} % SPREAD_{{ axis }} != 0) continue;
{%- else %}
if ({{ name }} < 0 || {{ name }} >= {{ size }}) continue;
{%- endif %}
{% endmacro %}

{% macro load_column(image, is_spread) %}
{% if is_spread %}
// The image counts as spread out with zeros, and taps that fall on those are left out.
{% endif %}
{% if is_volume %}
{{ find("layer", "z", "i / TAPS_X", "DEPTH", is_spread) }}
{% endif %}
{{ find("column", "x", "i % TAPS_X" if is_volume else "i", "WIDTH", is_spread) }}
// The pixels under one column of taps, for the whole band. Neighbouring rows of results share most of them.
float pixels[SLOTS][PACK_IN] = { {0.0f} };
#pragma unroll
for (int at = 0; at < SLOTS; at++) {
    const int row = top * STRIDE_Y + row_in_band(at) - BEFORE_Y;
{% if is_spread %}
    if ((row_in_band(at) - BEFORE_Y) % SPREAD_Y != 0 || row < 0 || row >= HEIGHT * SPREAD_Y) continue;
    {{ load("pixels[at]", image, "PACK_IN", "(uint)layer / SPREAD_Z", "(uint)row / SPREAD_Y", "(uint)column / SPREAD_X") | indent }}
{% else %}
    if (row < 0 || row >= HEIGHT) continue;
    {{ load("pixels[at]", image, "PACK_IN", "layer", "row", "column") | indent }}
{% endif %}
}
{%- endmacro %}

{% macro each_weight(statement) %}
#pragma unroll
for (int w = 0; w < WEIGHTS; w++) {
    const int o = w / GROUP_IN, c = o / GROUP_OUT * GROUP_IN + w % GROUP_IN;
    {{ statement }}
}
{%- endmacro %}
