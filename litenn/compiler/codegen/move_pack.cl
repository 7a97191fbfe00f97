{% set per_word, count = 32 // bits, size * bits // 32 %}
{% set vector = "uint%d" % count if count > 1 else "uint" %}
{% macro word(n) %}words{{ ".s%d" % n if count > 1 }}{% endmacro %}
// {{ way | capitalize }}s {{ size }} neighbours at once. Their place in memory must be a multiple of {{ size }}.
{% if way == "load" %}
__attribute__((always_inline)) void load_{{ size }}_{{ type }}s({{ type }}* pack, __global const {{ type }}* place) {
    const {{ vector }} words = *(__global const {{ vector }}*)place;
{% for n in range(count) %}
{% if per_word == 1 %}
    pack[{{ n }}] = as_{{ type }}({{ word(n) }});
{% else %}
    {%+ for i in range(per_word) %}pack[{{ n * per_word + i }}] = {{ word(n) }}{{ " >> %d" % (i * bits) if i }}{{ ";" if loop.last else ", " }}{% endfor +%}
{% endif %}
{% endfor %}
}
{% else %}
__attribute__((always_inline)) void store_{{ size }}_{{ type }}s(const {{ type }}* pack, __global {{ type }}* place) {
    {{ vector }} words;
{% for n in range(count) %}
{% if per_word == 1 %}
    {{ word(n) }} = as_uint(pack[{{ n }}]);
{% else %}
    {{ word(n) }} = pack[{{ n * per_word }}]{% for i in range(1, per_word) %} | (uint)pack[{{ n * per_word + i }}] << {{ i * bits }}{% endfor %};
{% endif %}
{% endfor %}
    *(__global {{ vector }}*)place = words;
}
{% endif %}
