{# Walks through time on a GPU. `carried` and `loads` map names to code; the caller gives `step` and `end`. #}
const int id = get_global_id(0);
if (id >= {{ rows }} * WIDTH) return;
const int b = id / WIDTH, d = id % WIDTH;
const bool descends = {{ descends }};
{% for name, code in fixed.items() %}
const float {{ name }} = {{ code }};
{% endfor %}
{% for name, code in carried.items() %}
float {{ name }} = {{ code }};
{% endfor %}

for (int first_step = 0; first_step < {{ steps }}; first_step += AHEAD) {
    // No load depends on the step before, so several steps wait for memory together.
    float {{ loads | join("_ahead[AHEAD], ") }}_ahead[AHEAD];
    #pragma unroll
    for (int i = 0; i < AHEAD; i++) {
        const int t = time_of(min(first_step + i, {{ steps }} - 1));
{% for name, code in loads.items() %}
        {{ name }}_ahead[i] = {{ code }};
{% endfor %}
    }

    #pragma unroll
    for (int i = 0; i < AHEAD; i++) {
{% if is_ragged %}
        if (first_step + i >= {{ steps }}) break;
{% endif %}
        const int t = time_of(first_step + i);
{% for name in loads %}
        const float {{ name }} = {{ name }}_ahead[i];
{% endfor %}
        {{ step | indent(8) }}
    }
}
{{ end }}
