{% macro each_id() %}
for (int source = item * COUNT; source < (item + 1) * COUNT; source++) {
    const int row = ids[source];
    if (row < 0 || row >= ROWS) continue;
    for (int feature = 0; feature < FEATURES; feature++) {
        const int place = (item * ROWS + row) * FEATURES + feature;
        {{ caller() | trim | indent(8) }}
    }
}
{% endmacro %}
for (int i = 0; i < ROWS * FEATURES; i++) table[item * ROWS * FEATURES + i] = {{ identity }};
{% if is_careful %}
{% call each_id() %}
table_lost[place] = 0.0f;  // most rows of a large table are never touched
{% endcall %}
{% call each_id() %}
// Kahan's sum carries what rounding has lost over into the next term.
const float term = values[source * FEATURES + feature] + table_lost[place], before = table[place];
const float sum = table[place] = before + term;
table_lost[place] = fabs(sum) < INFINITY ? term - (sum - before) : 0.0f;
{% endcall %}
{% else %}
{% call each_id() %}
table[place] = {{ combine("table[place]", "values[source * FEATURES + feature]") }};
{% endcall %}
{% endif %}
