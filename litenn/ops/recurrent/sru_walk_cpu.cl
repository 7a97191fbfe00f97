{# Walks through time on a CPU, with the same variables as walk_gpu.cl. #}
const int id = get_global_id(0);
const int b = id / (DIRECTIONS * RUNS), direction = id / RUNS % DIRECTIONS, start = id % RUNS * RUN;
const int first = direction * FEATURES + start, count = min(RUN, FEATURES - start);
const bool descends = {{ descends }};
float {{ carried | join("_of[RUN], ") }}_of[RUN];
for (int i = 0; i < count; i++) {
    const int d = first + i;
{% for name, code in carried.items() %}
    {{ name }}_of[i] = {{ code }};
{% endfor %}
}

for (int step = 0; step < {{ steps }}; step++) {
    const int t = time_of(step);
    // Time must pass in order, but features are independent: the vectors lie across them.
    #pragma clang loop vectorize(assume_safety)
    for (int i = 0; i < count; i++) {
        const int d = first + i;
{% for name, code in (fixed | items | list) + (loads | items | list) %}
        const float {{ name }} = {{ code }};
{% endfor %}
{% for name in carried %}
        float {{ name }} = {{ name }}_of[i];
{% endfor %}
        {{ step | indent(8) }}
{% for name in carried %}
        {{ name }}_of[i] = {{ name }};
{% endfor %}
    }
}

for (int i = 0; i < count; i++) {
    const int d = first + i;
{% for name in carried %}
    const float {{ name }} = {{ name }}_of[i];
{% endfor %}
    {{ end | indent(4) }}
}
