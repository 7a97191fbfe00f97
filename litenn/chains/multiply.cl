{# One helper function: see `Blocks.multiplier`. #}
{% set type, rows, panel = blocks.sum_type, range(blocks.rows), range(blocks.panel) %}
{% set a_space, b_space = a_space ~ " " * (a_space != ""), b_space ~ " " * (b_space != "") %}
{% macro a_at(i) %}a[{{ ("k * a_pitch" | plus(i)) if is_total else "%d * a_pitch + k" % i if i else "k" }}]{% endmacro %}
{% if is_cpu %}
// Sets the sums to {{ blocks.rows }} rows of {{ "aᵀ" if is_total else "a" }} @ b, which has so many `vectors` in a row. {{ blocks.panel }} of those are in registers at a time.
__attribute__((noinline{{ ", min_vector_width(512)" if blocks.vector == 16 }})) void {{ name }}(
    {{ type }}* sums, int vectors, {{ a_space }}const float* a, long a_pitch, {{ b_space }}const float* b, long b_pitch, int terms
) {
    for (int first = 0; first < vectors; first += {{ blocks.panel }}) {
{% for i in rows %}
        {{ type }} {% for j in panel %}sum{{ i }}{{ j }} = 0.0f{{ ";" if loop.last else ", " }}{% endfor +%}
{% endfor %}
        #pragma unroll 2
        for (long k = 0; k < terms; k++) {
            {{ b_space }}const {{ type }}* line = ({{ b_space }}const {{ type }}*)(b + k * b_pitch) + first;
{% for i in rows %}
           {% for j in panel %} sum{{ i }}{{ j }} += {{ a_at(i) }} * line[{{ j }}];{% endfor +%}
{% endfor %}
        }
{% for i in rows %}
       {% for j in panel %} sums[{{ ("%d * vectors + first" % i if i else "first") | plus(j) }}] = sum{{ i }}{{ j }};{% endfor +%}
{% endfor %}
    }
}
{% else %}
// Adds a block of {{ blocks.rows }} × {{ blocks.columns }} results of {{ "aᵀ" if is_total else "a" }} @ b to the sums.
__attribute__((always_inline)) void {{ name }}(
    {{ type }}* sums, {{ a_space }}const float* a, int a_pitch, {{ b_space }}const float* b, int b_pitch, int terms
) {
    #pragma unroll {{ 16 if blocks.sums <= 4 else 4 }}
    for (int k = 0; k < terms; k++) {
        {{ b_space }}const {{ type }}* line = ({{ b_space }}const {{ type }}*)(b + k * b_pitch);
{% for i in rows %}
       {% for j in panel %} sums[{{ i * blocks.panel + j }}] += {{ a_at(i) }} * line[{{ j }}];{% endfor +%}
{% endfor %}
    }
}
{% endif %}
