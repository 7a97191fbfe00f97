const int feature = item % {{ features }};
const int row = item / {{ features }} % {{ rows }};
const int first = item / {{ features }} / {{ rows }} * {{ count }};
{{ type }} total = {{ identity }};
{% if is_sorted %}
const int start = first + count_below(ids + first, {{ count }}, row);
const int end = first + count_below(ids + first, {{ count }}, row + 1);
{% if is_careful %}
float lost = 0.0f;
{% endif %}
#pragma unroll 8
for (int i = start; i < end; i++) {
    const {{ type }} term = values[(first + origins[i]) * {{ features }} + feature]{{ " + lost" if is_careful }};
{% if is_careful %}
    lost = lost_in_adding(total, term);
{% endif %}
    total = {{ combine("total", "term") }};
}
{% else %}
for (int i = first; i < first + {{ count }}; i++) {
    if (ids[i] != row) continue;
    const {{ type }} term = values[i * {{ features }} + feature];
    total = {{ combine("total", "term") }};
}
{% endif %}
table[item] = total;
