{% from "ops/signal/butterflies.cl" import butterfly, each_pass %}
{% macro each_element(index, count, is_across) %}
for (int task = get_local_id(0); task < own_lines * {{ count }}; task += GROUP_SIZE) {
{% if is_across %}
    const int line = task % own_lines, {{ index }} = task / own_lines;  // neighbouring lines lie side by side
{% else %}
    const int line = task / {{ count }}, {{ index }} = task % {{ count }};
{% endif %}
    {{ caller() | trim | indent }}
}
{%- endmacro %}
// The lines lie end to end. A gap after every 32 floats spreads a long stride over the banks.
#define re(i) tile[0][(i) + ((i) >> 5)]
#define im(i) tile[1][(i) + ((i) >> 5)]
{{ declare_tile }}
const int first_line = get_group_id(0) * LINES_IN_TILE;
const int own_lines = min(LINES_IN_TILE, LINES - first_line);

{% call each_element("term", "LENGTH", reads_across) %}
const int start = x_start(first_line + line);
re(line * LENGTH + term) = term < TERMS ? x[start + term * X_STEP] : 0.0f;
im(line * LENGTH + term) = {{ "term < TERMS ? SIGN * x[start + term * X_STEP + X_IMAGINARY] : " if x_parts == 2 }}0.0f;
{% endcall +%}
barrier(CLK_LOCAL_MEM_FENCE);

{% call(radix) each_pass(radices, "barrier(CLK_LOCAL_MEM_FENCE);") %}
for (int task = get_local_id(0); task < own_lines * spans * stride; task += GROUP_SIZE) {
    const int offset = task % stride, first = task / stride * span + offset;
    {{ butterfly(radix, "float") | indent }}
}
{% endcall +%}
{% call each_element("bin", "BINS", writes_across) %}
const int target = y_start(first_line + line) + bin * Y_STEP, place = line * LENGTH + places[bin];
y[target] = re(place);
{% if y_parts == 2 %}
y[target + 1] = SIGN * im(place);
{% endif %}
{% endcall +%}
