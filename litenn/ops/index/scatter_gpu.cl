const int row = item / LANES % ROWS;
const int first = item / LANES / ROWS * COUNT;
{% if is_sorted %}
const int start = first + count_below(ids + first, COUNT, row);
const int end = first + count_below(ids + first, COUNT, row + 1);
{% endif %}
for (int feature = item % LANES; feature < FEATURES; feature += LANES) {
    {{ type }} total = {{ identity }};
{% if is_sorted %}
{% if is_careful %}
    float lost = 0.0f;
{% endif %}
    #pragma unroll 8
    for (int i = start; i < end; i++) {
        const {{ type }} term = values[(first + origins[i]) * FEATURES + feature]{{ " + lost" if is_careful }};
{% if is_careful %}
        lost = lost_in_adding(total, term);
{% endif %}
        total = {{ combine("total", "term") }};
    }
{% else %}
    for (int i = first; i < first + COUNT; i++) {
        if (ids[i] != row) continue;
        const {{ type }} term = values[i * FEATURES + feature];
        total = {{ combine("total", "term") }};
    }
{% endif %}
    table[item / LANES * FEATURES + feature] = total;
}
