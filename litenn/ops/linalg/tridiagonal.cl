{% import "ops/linalg/panels.cl" as panels with context %}
{% macro over_lanes(value) %}
{{ "%s(%s, partial_sums, lane, LANES, 1)" % (of_lanes(sum, "float", width), value) if lanes > 1 else value }}
{%- endmacro %}
{% macro load() %}
for (int own = owner; own < PANELS; own += OWNERS) {
    __global {{ vector }}* panel = panel_of(own);
    {{ panels.load_symmetric() | indent }}
    {{ "if (lane == 0) " if lanes > 1 }}reflector(0)[own] = product(0)[own] = 0.0f;
}
{%- endmacro %}
{% macro step() %}
// The stored matrix still lacks the last reflection, I - u uᵀ. On both sides, that subtracts u wᵀ + w uᵀ.
__global const {{ vector }} *u = reflector(k), *a_times_u = product(k);
{{ vector }} terms = 0.0f;
{{ panels.each("part", "k / WIDTH", "PANELS") }} terms += u[part] * a_times_u[part];
const float overlap = 0.5f * {{ total(width) }}({{ over_lanes("terms") }});
const float u_k = at(u, k), w_k = at(a_times_u, k) - overlap * u_k;

// Row k needs it first. The next reflection clears what lies two or more places right of its diagonal.
terms = 0.0f;
{{ panels.each("part", "k / WIDTH", "PANELS") }} {
    w[part] = a_times_u[part] - overlap * u[part];
    next[part] = panel_of(part)[k] - (u_k * w[part] + w_k * u[part]);
    terms += part * WIDTH + columns > k + 1 ? next[part] * next[part] : 0.0f;
}
const float to_clear = {{ total(width) }}({{ over_lanes("terms") }});
{{ panels.sync() }}
const float on_diagonal = at(next, k), beside = k + 1 < SIZE ? at(next, k + 1) : 0.0f;
const bool is_clear = to_clear < 0x1p-100f;  // smaller squares would lack digits
const float norm = copysign(sqrt(beside * beside + to_clear), beside);
const float scale = is_clear ? 0.0f : 1.0f / sqrt(norm * (norm + beside));
{{ panels.sync() }}
if (owner == 0{{ " && lane == 0" if lanes > 1 }}) {
    diagonal[matrix * SIZE + k] = on_diagonal;
    couplings[matrix * SIZE + k] = is_clear ? beside : -norm;
}
{{ panels.each("part", 0, "PANELS") }} {
    const int{{ width }} places = part * WIDTH + columns;
    const {{ vector }} row = part < k / WIDTH ? 0.0f : next[part];
    next[part] = scale * (places > k + 1 ? row : places == k + 1 ? row + norm : 0.0f);
    if (owner == 0 && k + 1 < SIZE) reflector(k + 1)[part] = next[part];
}
{{ panels.sync() }}
// One pass reflects the rows below, and multiplies them by the next reflector.
for (int own = PANELS - 1 - (PANELS - 1 - owner) % OWNERS; (own + 1) * WIDTH > k + 1; own -= OWNERS) {
    __global {{ vector }}* panel = panel_of(own);
    const {{ vector }} own_u = u[own], own_w = w[own];
    {{ vector }} sums = 0.0f;
    {{ panels.each("row", "k + 1", "SIZE", "STRETCH") }} {
        {{ vector }} stretch = 0.0f;  // a sum in two stages loses fewer digits
        for (int i = row; i < min(row + STRETCH, SIZE); i++) {
            const {{ vector }} reflected = panel[i] - at(u, i) * own_w - at(w, i) * own_u;
            panel[i] = reflected;
            stretch += at(next, i) * reflected;
        }
        sums += stretch;
    }
{% if lanes > 1 %}
    sums = {{ over_lanes("sums") }};
{% endif %}
    {{ "if (lane == 0) " if lanes > 1 }}product(k + 1)[own] = sums;
}
{%- endmacro %}
#define at(parts, i) ((__global const float*)(parts))[i]
#define panel_of(own) ((__global {{ vector }}*)reduced + (matrix * PANELS + (own)) * ROWS)
#define reflector(k) ((__global {{ vector }}*)reflectors + (matrix * SIZE + (k)) * PANELS)
#define product(k) ((__global {{ vector }}*)products + (matrix * 2 + (k) % 2) * PANELS)
const int matrix = item / OWNERS, owner = item % OWNERS;
const int{{ width }} columns = {{ panels.columns() }};
__global {{ vector }} *w = (__global {{ vector }}*)scratch + item * 2 * PANELS, *next = w + PANELS;
{% if lanes > 1 %}
{{ local_array(vector, "partial_sums", lanes) }}
{% endif %}

{% if is_relay %}
const int k = (int)get_global_offset(0) - 1;  // the host counts its launches there
if (k < 0) {
    {{ load() | indent }}
} else {
    {{ step() | indent }}
}
{% else %}
{{ load() }}
for (int k = 0; k < SIZE; k++) {
    {{ panels.sync() }}
    {{ step() | indent }}
}
{% endif %}
