{# Walks through time on a CPU: see step.cl. #}
{% set vector = "float%d" % width %}
#define products_of(b) (products + (d * ROWS + (b)) * (PANELS * COLUMNS))
#define product(g) products_of(b)[(g) * WIDTH + u]
#define encoded(value) (value)
#define send(t, g, value) {{ messages }}_at(t, b, d, g, u) = (value)
const int d = get_group_id(0) % DIRECTIONS;
const int first_row = get_group_id(0) / DIRECTIONS * OWN_ROWS, end_row = min(first_row + OWN_ROWS, ROWS);
for (int b = first_row; b < end_row; b++) {
    for (int u = 0; u < WIDTH; u++) {
        {{ begin | indent(8) }}
    }
}

for (int step = 0; step < STEPS; step++) {
    const int t = time_of(step);
{% if not is_forward %}
    const int sent_at = time_of(max(step - 1, 0)), terms = step > 0 ? K : 0;  // the first step gets no message
{% endif %}

    // A panel of weights stays in the cache while the rows pass it, with their sums in registers.
    for (int p = 0; p < PANELS; p++) {
        __global const {{ vector }}* panel = (__global const {{ vector }}*)weight + (d * PANELS + p) * K * VECTORS;
        for (int b = first_row; b < end_row; b += {{ block | length }}) {
{% for r in block %}
            const int b{{ r }} = {{ "min(b + %d, end_row - 1)" % r if r else "b" }};
{% endfor %}
{% for r in block %}
            __global const float* message{{ r }} = &{{ messages }}_at({{ "t" if is_forward else "sent_at" }}, b{{ r }}, d, 0, 0);
{% endfor %}
{% for r in block %}
            {{ vector }} {% for v in vectors %}sum{{ r }}{{ v }} = 0.0f{{ ";" if loop.last else ", " }}{% endfor +%}
{% endfor %}
            #pragma unroll 2
            for (int k = 0; k < {{ "K" if is_forward else "terms" }}; k++) {
                const {{ vector }} {% for v in vectors %}w{{ v }} = panel[{{ "k * VECTORS" | plus(v) }}]{{ ";" if loop.last else ", " }}{% endfor +%}
{% for r in block %}
               {% for v in vectors %} sum{{ r }}{{ v }} += message{{ r }}[k] * w{{ v }};{% endfor +%}
{% endfor %}
            }
{% for r in block %}
            __global {{ vector }}* to{{ r }} = (__global {{ vector }}*)products_of(b{{ r }}) + p * VECTORS;
           {% for v in vectors %} to{{ r }}[{{ v }}] = sum{{ r }}{{ v }};{% endfor +%}
{% endfor %}
        }
    }

    for (int b = first_row; b < end_row; b++) {
        #pragma clang loop vectorize(assume_safety)
        for (int u = 0; u < WIDTH; u++) {
{% for name, load in loads.items() %}
            const {{ "int" if name == "length" else "float" }} {{ name }} = {{ load.value }};
{% endfor %}
            {{ step | indent(12) }}
        }
    }
}
