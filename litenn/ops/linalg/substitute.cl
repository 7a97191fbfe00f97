{% import "ops/linalg/panels.cl" as panels with context %}
#define left(row, k) a_at(matrix, min(row, SIZE - 1), top + (k))
const int matrix = item / PANELS, own = item % PANELS;
__global {{ vector }}* panel = (__global {{ vector }}*)x + item * ROWS;
{{ panels.declare_upper() }}
{{ panels.load("row < SIZE && column < COLUMNS", "b_at(matrix, row, column)") }}
for (int top = 0; top < SIZE; top += DEPTH) {
{% if by_rows %}
    // A lone column fills no vector. So the vectors run along the matrix's rows, over all that is known.
    for (int row = top; row < min(top + DEPTH, SIZE); row++) {
        float16 sums = 0.0f;
        for (int first = 0; first < top; first += 16) {
            float16 terms;
            #pragma unroll
            for (int i = 0; i < 16; i++) ((float*)&terms)[i] = a_at(matrix, row, first + i);
            sums += terms * vload16(0, panel + first);
        }
        panel[row] -= {{ total(16) }}(sums);
    }
{% endif %}
    {{ panels.sync() }}
{% set substitution %}
{% call(part) panels.by_columns() %}{{ panels.substitute(part, is_unit) }}{% endcall %}
{% endset %}
    {{ substitution | trim | indent }}
{% if is_blocked and not by_rows %}
    {{ panels.sync() }}
    {{ panels.eliminate("top + DEPTH") | indent }}
{% endif %}
}
