const int batch = item / STRIPS;
const int first = item % STRIPS * STRIP;
const int width = min(STRIP, FEATURES - first);
const int corner = batch * ROWS * FEATURES + first;
for (int row = 0; row < ROWS; row++) {
    for (int i = 0; i < width; i++) table[corner + row * FEATURES + i] = {{ identity }};
}
{% macro each_id() %}
for (int source = batch * COUNT; source < (batch + 1) * COUNT; source++) {
    const int row = ids[source];
    if (row < 0 || row >= ROWS) continue;
    const int start = corner + row * FEATURES;
    {{ caller() | trim | indent }}
}
{% endmacro %}
{% if is_careful %}
{% call each_id() %}
for (int i = 0; i < width; i++) table_lost[start + i] = 0.0f;  // most rows of a large table are never touched
{% endcall %}
{% endif %}
{% call each_id() %}
__global const {{ type }}* terms = values + source * FEATURES + first;
{% if is_careful %}
for (int i = 0; i < width; i++) {
    const float wanted = terms[i] + table_lost[start + i], before = table[start + i];
    table[start + i] = before + wanted;
    table_lost[start + i] = lost_in_adding(before, wanted);
}
{% else %}
for (int i = 0; i < width; i++) table[start + i] = {{ combine("table[start + i]", "terms[i]") }};
{% endif %}
{% endcall %}
