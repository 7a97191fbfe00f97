{# Walks through time on a GPU: see step.cl for the step, and layouts.py for the words. #}
{% import "ops/recurrent/gated/gpu_parts.cl" as parts with context %}
{% set is_team = layout.members > 1 %}
{% set shared = "volatile __global" if is_team else "__global" %}
#define message(t, b) (({{ shared }} uint4*)&{{ messages }}_at(t, b, d, 0, 0))
#define send(t, g, value) *({{ shared }} {{ load(messages).type }}*)&{{ messages }}_at(t, b, d, g, u) = encoded(value)
#define CARRIERS (GROUP_SIZE / BLOCK_ROWS)
#define product(g) products[g]
__local uint4 arrived[BLOCK_ROWS][PIECE_PITCH];
__local float partial_sums[SPLITS][SPLIT_PITCH];
const int id = get_local_id(0);
// Each *owner* has some of a slice's products. Its *lanes* share K, in chunks of 16 bytes.
const int owner = id / 4 % OWNERS, lane = id / (4 * OWNERS) * 4 + id % 4;
// Each row's message is brought in by its *carriers*.
const int carried_row = id / CARRIERS, first_chunk = id % CARRIERS;
{% macro walk() %}
{% set is_sliced = is_team or layout.is_relay %}
{% set first_slice, end_slice = ("first_slice", "end_slice") if is_sliced else ("0", "SLICES") %}
const int first_unit = {{ "first_slice * UNITS" if is_sliced else "0" }}, units = {{ "min(end_slice * UNITS, WIDTH) - first_unit" if is_sliced else "WIDTH" }};
for (int n = id; {{ "step < 0 && " if layout.is_relay }}n < (end_row - first_row) * units; n += GROUP_SIZE) {
    const int b = first_row + n / units, u = first_unit + n % units;
    {{ begin | indent(4) }}
}
{{ "if (step < 0) return;  // the first launch only sets the states" if layout.is_relay else "barrier(CLK_GLOBAL_MEM_FENCE);" }}

{% if layout.holds_weights %}
uint4 held[PIECES * LANE_CHUNKS][OWNED];
{% endif %}
{{ "for (int step = 0; step < STEPS; step++) " if not layout.is_relay }}{
    const int t = time_of(step);
    for (int slice = {{ first_slice }}; slice < {{ end_slice }}; slice++) {
{% if layout.holds_weights %}
        if (step == 0{{ " || is_alone" if is_team }}) {
            {{ parts.hold_weights() | indent(12) }}
        }
{% endif %}
        for (int block = first_row; block < end_row; block += BLOCK_ROWS) {
{% if not saves_registers %}
            {{ parts.prefetch() | indent(12) }}

{% endif %}
            {{ parts.multiply() | indent(12) }}
            barrier(CLK_LOCAL_MEM_FENCE);

            {{ parts.finish() | indent(12) }}
            barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        }
    }
}
{%- endmacro %}
{% if is_team %}
const int member = get_group_id(0) % MEMBERS;
volatile __local int patience;  // 0 once anyone in the group has waited in vain, after which nobody waits
__local int must_redo;

for (int job = get_group_id(0) / MEMBERS; job < JOBS; job += TEAMS) {
    const int d = job % DIRECTIONS, first_row = job / DIRECTIONS * OWN_ROWS, end_row = min(first_row + OWN_ROWS, ROWS);
    volatile __global int* tally = counters + 2 * job;

    // All messages start unwritten. So a reader sees by the values themselves whether they have come.
    for (int t = member; t < STEPS; t += MEMBERS) {
        for (int n = id; n < (end_row - first_row) * CHUNKS; n += GROUP_SIZE)
            message(t, first_row + n / CHUNKS)[n % CHUNKS] = (uint4)UINT_MAX;
    }
    {{ fence }}();
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (id == 0) {
        atomic_inc(tally);
        patience = reaches(tally, MEMBERS, MOST_LOOKS) ? MOST_LOOKS : 0;
        {{ fence }}();
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

    // Nothing promises that the members run at the same time. If one gives up waiting, the team's results
    // are wrong. Then the last to leave walks again, alone and through all slices, which gives the right bits.
    for (int is_alone = 0; is_alone < 2; is_alone++) {
        const int first_slice = is_alone ? 0 : member, end_slice = is_alone ? SLICES : member + 1;
        {{ walk() | indent(8) }}

        {{ fence }}();
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        if (id == 0) {
            must_redo = !is_alone && is_left_with_the_work(tally, MEMBERS, patience == 0);
            if (must_redo) atomic_inc(counters + TIME_OUTS);
            patience = 0;
            {{ fence }}();
        }
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        if (!must_redo) break;
    }
}
{% else %}
{% if layout.is_relay %}
const int step = (int)get_global_offset(0) - 1;  // the host counts its launches there
const int first_slice = get_group_id(0) % SLICES, end_slice = first_slice + 1;
{% endif %}
const int job = get_group_id(0){{ " / SLICES" if layout.is_relay }}, d = job % DIRECTIONS;
const int first_row = job / DIRECTIONS * BLOCK_ROWS, end_row = min(first_row + BLOCK_ROWS, ROWS);
{{ walk() }}
{% endif %}
