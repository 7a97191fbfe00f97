{% import "ops/linalg/panels.cl" as panels with context %}
{% set in_registers = lanes > 1 and not pivots %}
{% macro swap(part, place, other) %}
const {{ part }} displaced = {{ place }};
{{ place }} = {{ other }};
{{ other }} = displaced;
{%- endmacro %}
{% macro load() %}
{% if pivots %}
{{ panels.load("max(row, column) < SIZE", "a_at(matrix, row, column)") }}
if (own == 0) {
    {{ panels.each("row", 0, "SIZE") }} order[matrix * SIZE + row] = row;
}
{%- else %}
{{ panels.load_symmetric() }}
{%- endif %}
{% endmacro %}
{% macro factor() %}
for (int k = 0; k < min(WIDTH, SIZE - own * WIDTH); k++) {
    const int pivot_row = own * WIDTH + k;
{% if pivots %}
    // The largest element becomes the pivot. The bits of a size sort as it does, with NaN on top.
    int2 largest = (int2)(-1, pivot_row);
    {{ panels.each("row", "pivot_row", "SIZE") }} {
        const int bits = as_int(fabs(element(row, k)));
        if (bits > largest.x) largest = (int2)(bits, row);
    }
{% if lanes > 1 %}
    largest = {{ of_lanes(largest, "int", 2) }}(largest, candidates, lane, LANES, 1);
    {{ panels.sync() }}
{% endif %}
    {{ "if (lane == 0) " if lanes > 1 }}{
        swaps[matrix * SIZE + pivot_row] = largest.y;
        {{ swap(vector, "panel[pivot_row]", "panel[largest.y]") | indent(8) }}
        const int source = order[matrix * SIZE + pivot_row];
        order[matrix * SIZE + pivot_row] = order[matrix * SIZE + largest.y];
        order[matrix * SIZE + largest.y] = source;
    }
    {{ panels.sync() }}
    // Below a pivot of 0 all is 0 already.
    const float divisor = element(pivot_row, k) == 0.0f ? 1.0f : element(pivot_row, k);
    const {{ vector }} right = columns > k ? panel[pivot_row] : 0.0f;
{% else %}
    // The diagonal keeps its square, which shows whether the matrix is positive definite.
    const float divisor = sqrt(element(pivot_row, k));
    const {{ vector }} right = columns > k ? panel[pivot_row] / divisor : 0.0f;
{% if in_registers %}
    if (lane == 0) upper[k] = columns == k ? divisor : right;
{% endif %}
{% endif %}
    {{ panels.each("row", "pivot_row + 1", "min((own + 1) * WIDTH, SIZE)" if in_registers else "SIZE") }} {
{% if refines %}
        // A GPU's quotient may be a little off. Then equal rows would not cancel, and seem not to be singular.
        const float rough = element(row, k) / divisor;
        const float multiple = rough + (element(row, k) - rough * divisor) / divisor;
{% else %}
        const float multiple = element(row, k) / divisor;
{% endif %}
        panel[row] = columns == k ? multiple : panel[row] - multiple * right;
    }
{% if lanes > 1 %}
    {{ panels.sync() }}
{% endif %}
}
{% if in_registers %}
// Below that square no row needs another, so each takes all its steps in registers.
{{ panels.each("row", "(own + 1) * WIDTH", "SIZE") }} {
    {{ vector }} rest = panel[row];
    #pragma unroll
    for (int k = 0; k < WIDTH; k++) {
        const float multiple = ((float*)&rest)[k] / ((__local float*)&upper[k])[k];
        rest = columns > k ? rest - multiple * upper[k] : columns == k ? multiple : rest;
    }
    panel[row] = rest;
}
{% endif %}
{%- endmacro %}
#define element(row, k) factors[(item * ROWS + (row)) * WIDTH + (k)]
const int matrix = item / PANELS, own = item % PANELS;
const int{{ width }} columns = {{ panels.columns() }};
__global {{ vector }}* panel = (__global {{ vector }}*)factors + item * ROWS;
{% if lanes > 1 and pivots %}
{{ local_array("int2", "candidates", lanes) }}
{% endif %}
{% if not is_blocked %}

{{ load() | trim }}

{{ factor() | trim }}
{% else %}
{{ panels.declare_upper() }}

// The host counts its launches in the offset. The one before this has factored the columns from `top` on.
const int step = get_global_offset(0), top = (step - 1) * WIDTH;
#define left(row, k) factors[((matrix * PANELS + step - 1) * ROWS + (row)) * WIDTH + (k)]
if (step == 0) {
    {{ load() | trim | indent }}
{% if pivots %}
} else if (own != step - 1) {
{% set swaps_and_substitution %}
{% call(part) panels.by_columns() %}
for (int row = top; row < min(top + WIDTH, SIZE); row++) {
    const int other = swaps[matrix * SIZE + row];
    {{ swap(part, "own_part(row)", "own_part(other)") | indent }}
}
if (own >= step) {
    {{ panels.substitute(part, true) | indent }}
}
{% endcall %}
{% endset %}
    {{ swaps_and_substitution | trim | indent }}
{% else %}
} else if (own >= step) {
    // The upper factor is the transpose of the lower one.
    {{ panels.each("row", 0, "WIDTH") }} {
        for (int k = 0; k < DEPTH; k++) (({{ "__local " if lanes > 1 }}float*)&upper[k])[row] = left(own * WIDTH + row, k);
    }
{% endif %}
}
{{ panels.sync() }}
if (step > 0 && own >= step) {
    {{ panels.eliminate("step * WIDTH" if pivots else "own * WIDTH") | indent }}
}
{{ panels.sync() }}
if (own == step) {
    {{ factor() | trim | indent }}
}
{% endif %}
