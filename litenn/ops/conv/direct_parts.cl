{# What both kernels of a direct convolution do. #}

{# `count` channels of one pixel, from the first of the item's pack on. #}
{% macro load(target, array, count, row, column) %}
{% if array.load_pack %}
{{ array.type }} stored[{{ count }}];
{{ array.load_pack }}(stored, &{{ array.name }}_at(n, pack * {{ count }}, {{ row }}, {{ column }}));
{% endif %}
#pragma unroll
for (int c = 0; c < {{ count }}; c++) {
    {{ target }}[c] = {{ array.decoded("stored[c]" if array.load_pack else "%s_at(n, pack * %s + c, %s, %s)" % (array.name, count, row, column)) }};
}
{%- endmacro %}

{% macro load_column(image, is_spread) %}
// The pixels under one column of taps, for the whole band. Neighbouring rows of results share most of them.
float pixels[SLOTS][PACK_IN] = { {0.0f} };
#pragma unroll
for (int at = 0; at < SLOTS; at++) {
    const int row = top * STRIDE_Y + row_in_band(at) - BEFORE_Y;
{% if is_spread %}
    if ((row_in_band(at) - BEFORE_Y) % SPREAD_Y != 0 || row < 0 || row >= HEIGHT * SPREAD_Y) continue;
    {{ load("pixels[at]", image, "PACK_IN", "(uint)row / SPREAD_Y", "(uint)column / SPREAD_X") | indent }}
{% else %}
    if (row < 0 || row >= HEIGHT) continue;
    {{ load("pixels[at]", image, "PACK_IN", "row", "column") | indent }}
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
