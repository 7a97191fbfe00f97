{# The loader for float32 operands, which it rounds on their way into the tiles. #}
{% import "ops/matrix/tiled.cl" as tiled %}
{% macro start() %}{{ tiled.start_loaders(a, b, loaders) }}{% endmacro %}

{% macro fetch(start) %}{{ tiled.fetch(a, b, loaders, tiles, start, is_ragged) }}{% endmacro %}

{% macro share() %}
{% for loader in loaders %}
{% set name, k, is_tf32 = loader.operand.name, tiled.k_of(loader), tiles.units.type == "tf32" %}
{% set gathers, next = not loader.operand.along_k, "next_" ~ name %}
#pragma unroll
for (uint i = 0; i < {{ loader.reads }}; i += {{ 4 if gathers else 1 }}) {
{% set place = "2 * (stage * STEP + %s)" % k if is_tf32 else "stage * STEP + " ~ k %}
{% if gathers %}
    __local uint4* const chunk = {{ name }}_chunk({{ name }}_outer, {{ place }});
{% else %}
    const uint below = {{ "i" | times(tiles.group_size // loader.neighbours) }};  // lines that are 8 apart have their chunks in the same order
    __local uint4* const chunk = {{ name }}_chunk({{ name }}_outer + below % 8, {{ place }}) + below / 8 * 64;
{% endif %}
{% if gathers or loader.width == 4 %}
    const float4 four = {{ "(float4)(%s[i], %s[i + 1], %s[i + 2], %s[i + 3])" % ((next,) * 4) if gathers else next ~ "[i]" }};
{% if is_tf32 %}
    *chunk = to_tf32s(as_uint4(four));
{% else %}
    ((__local uint2*)chunk)[({{ k }}) / 4 % 2] = (uint2)(pack(four.x, four.y), pack(four.z, four.w));
{% endif %}
{% elif is_tf32 %}
    ((__local uint*)chunk)[{{ k }} % 4] = to_tf32({{ next }}[i]);
{% else %}
    ((__local ushort*)chunk)[{{ k }} % 8] = pack({{ next }}[i], 0.0f);
{% endif %}
}
{% endfor %}
{%- endmacro %}
