// The {{ reducer.name }} of `value` over the lanes of a row, whose local ids lie `spacing` apart.
// Each round halves the lanes that are still at work. Every lane gets the result.
// Without `volatile`, PoCL 7 keeps a stale value across the barriers.
{{ type }} {{ name }}({{ type }} value, volatile __local {{ type }}* shared, int lane, int lanes, int spacing) {
{% macro through_local_memory(left, own_part) %}
volatile __local {{ type }}* mine = shared + get_local_id(0);
*mine = value;
barrier(CLK_LOCAL_MEM_FENCE);
for (int active = lanes / 2; active {{ left }}; active /= 2) {
    if (lane < active) *mine = {{ reducer.code.format("*mine", "mine[active * spacing]") }};
    barrier(CLK_LOCAL_MEM_FENCE);
}
value = mine[{{ own_part }} * spacing];
barrier(CLK_LOCAL_MEM_FENCE);  // before anyone uses `shared` again
{%- endmacro %}
{% if shuffle %}
    // The last rounds are among lanes that share a sub-group, which need neither memory nor barriers.
    const int near = clamp({{ sub_group_size }} / spacing, 1, lanes);
    if (near < lanes) {
        {{ through_local_memory(">= near", "(lane % near - lane)") | indent(8) }}
    }
    for (int active = near / 2; active > 0; active /= 2) {
        {{ type }} other;
{% for part in parts %}
        other{{ part }} = as_{{ scalar }}({{ shuffle }}_shuffle(as_uint(value{{ part }}), active * spacing));
{% endfor %}
        value = {{ reducer.code.format("value", "other") }};
    }
{% else %}
    {{ through_local_memory("> 0", "-lane") | indent }}
{% endif %}
    return value;
}
