{# What a work-group does for one slice of units and one block of rows. #}
{% set is_team, is_float = layout.members > 1, layout.operand == "float" %}

{# Chunk `j` of this lane, for product `o` of its owner. Past the end of K, the message is zero. #}
{% macro load_weights(target, j) %}
const int n = o * OWNERS + owner, row = (d * RECEIVED + n / UNITS) * WIDTH + min(slice * UNITS + n % UNITS, WIDTH - 1);
{{ target }} = {{ "to_tf32s(" if layout.operand == "tf32" }}((__global const uint4*)weight)[row * CHUNKS + min({{ j }} * LANES + lane, CHUNKS - 1)]{{ ")" if layout.operand == "tf32" }};
{%- endmacro %}

{% macro hold_weights() %}
#pragma unroll
for (int j = 0; j < PIECES * LANE_CHUNKS; j++) {
    #pragma unroll
    for (int o = 0; o < OWNED; o++) {
        {{ load_weights("held[j][o]", "j") | indent(8) }}
    }
}
{%- endmacro %}

{% macro each_cell() %}
#pragma unroll{{ " 1" if saves_registers }}
for (int i = 0; i < CELLS; i++) {
    const int row = (i * GROUP_SIZE + id) / UNITS, unit = (i * GROUP_SIZE + id) % UNITS;
    const int b = block + row, u = slice * UNITS + unit;
    if (row >= BLOCK_ROWS || b >= end_row || u >= WIDTH) continue;
{{ caller() }}}
{%- endmacro %}

{% macro prefetch() %}
// A *cell* is one unit of one row. What it needs besides its products is fetched while those are computed.
{% for type, own in loads.items() | groupby("1.type") %}
{{ type }} {{ own | map("first") | join("_of[CELLS], ") }}_of[CELLS];
{% endfor %}
{% call each_cell() %}
{% for name, load in loads.items() %}
    {{ name }}_of[i] = {{ load.element }};
{% endfor %}
{% endcall %}
{%- endmacro %}

{% macro fetch() %}
#pragma unroll
for (int i = 0; i < FETCHES; i++) {
    const int at = piece * PIECE_CHUNKS + first_chunk + i * CARRIERS;
    fetched[i] = is_sent && at < min((piece + 1) * PIECE_CHUNKS, CHUNKS) ? incoming[at] : (uint4)0;
}
{%- endmacro %}

{% macro share_messages() %}
uint4 fetched[FETCHES];
{% if is_team %}
for (int look = 1; ; look++) {
    {{ fetch() | indent(4) }}
    bool is_late = false;
    #pragma unroll
    for (int i = 0; i < FETCHES; i++) is_late |= has_unwritten_{{ "bfloat16" if layout.operand == "bf16" else "float" }}(fetched[i]);
    if (!is_late) break;
    if (look >= patience) {
        patience = 0;
        break;
    }
}
{% else %}
{{ fetch() }}
{% endif %}
{% if layout.pieces > 1 %}
if (piece > 0) barrier(CLK_LOCAL_MEM_FENCE);
{% endif %}
#pragma unroll
for (int i = 0; i < FETCHES; i++) {
    const int at = first_chunk + i * CARRIERS;
    if (at < PIECE_CHUNKS) arrived[carried_row][at] = {{ "to_tf32s(fetched[i])" if layout.operand == "tf32" else "fetched[i]" }};
}
barrier(CLK_LOCAL_MEM_FENCE);
{%- endmacro %}

{% macro multiply() %}
const bool is_sent = {{ "step > 0 && " if not is_forward }}block + carried_row < end_row;
const {{ "volatile " if is_team }}__global uint4* incoming = message({{ "t" if is_forward else "time_of(step - 1)" }}, block + carried_row);
{% if is_float %}
float sums[BLOCK_ROWS][OWNED] = {{ "{{0.0f}}" }};
{% else %}
float sums[OWNED][4] = {{ "{{0.0f}}" }};  // two for each pair of products, so that neither waits for the other
{% endif %}
{% if layout.holds_weights %}
#pragma unroll
{% endif %}
for (int piece = 0; piece < PIECES; piece++) {
    // Copy a part of the block's messages to local memory{{ ", once the team has written it" if is_team }}.
    {{ share_messages() | indent(4) }}

    #pragma unroll{{ (" 1" if saves_registers else " 2") if not layout.holds_weights }}
    for (int j = 0; j < LANE_CHUNKS; j++) {
{% if layout.holds_weights %}
        const uint4* w = held[piece * LANE_CHUNKS + j];
{% else %}
        uint4 w[OWNED];
        #pragma unroll
        for (int o = 0; o < OWNED; o++) {
            {{ load_weights("w[o]", "(piece * LANE_CHUNKS + j)") | indent(12) }}
        }
{% endif %}
{% if is_float %}
        #pragma unroll
        for (int row = 0; row < BLOCK_ROWS; row++) {
            const float4 x = as_float4(arrived[row][j * LANES + lane]);
            #pragma unroll
            for (int o = 0; o < OWNED; o++) {
                const float4 y = as_float4(w[o]);
                sums[row][o] = sums[row][o] + x.x * y.x + x.y * y.y + x.z * y.z + x.w * y.w;
            }
        }
{% else %}
        // A warp's eight owners bring 16 rows of weights, and one row of the block each.
        const uint4 x = arrived[owner % 8][j * LANES + lane];
        #pragma unroll
        for (int o = 0; o < OWNED; o += 2) {
            multiply_{{ layout.operand }}(sums[o], (uint4)(w[o].x, w[o + 1].x, w[o].y, w[o + 1].y), x.lo);
            multiply_{{ layout.operand }}(sums[o + 1], (uint4)(w[o].z, w[o + 1].z, w[o].w, w[o + 1].w), x.hi);
        }
{% endif %}
    }
}
#pragma unroll
{% if is_float %}
for (int n = 0; n < BLOCK_ROWS * OWNED; n++)
    partial_sums[lane][n / OWNED * ROW_PITCH + n % OWNED * OWNERS + owner] = sums[n / OWNED][n % OWNED];
{%- else %}
for (int n = 0; n < 2 * OWNED; n++) {
    const int row = lane % 4 * 2 + n % 2, o = n / 2, pair = n / 4 * 2;
    partial_sums[lane / 4][row * ROW_PITCH + o * OWNERS + owner] = sums[pair][n % 4] + sums[pair + 1][n % 4];
}
{%- endif %}
{% endmacro %}

{% macro finish() %}
{% if saves_registers %}
// A *cell* is one unit of one row. Its values are read only now, as the sums needed the registers.
{% endif %}
{% call each_cell() %}
    float products[RECEIVED] = {0.0f};
    #pragma unroll
    for (int n = 0; n < SPLITS * RECEIVED; n++)
        products[n % RECEIVED] += partial_sums[n / RECEIVED][row * ROW_PITCH + n % RECEIVED * UNITS + unit];
{% for name, load in loads.items() %}
    const {{ "int" if name == "length" else "float" }} {{ name }} = {{ load.decoder.format(load.element if saves_registers else name ~ "_of[i]") }};
{% endfor %}
    {{ step | indent(4) }}
{% endcall %}
{%- endmacro %}
