{% from "ops/signal/butterflies.cl" import butterfly, each_pass, untangle %}
{# The loop over a work-item's lines. Some `lanes` share each, so that no element takes a division. #}
{% macro each_line(is_across) %}
{% if is_across %}
// Neighbouring lines lie side by side, so neighbouring work-items take them.
for (int line = id % LINES_AT_ONCE, lane = id / LINES_AT_ONCE; line < own_lines; line += LINES_AT_ONCE) {
{% else %}
for (int line = id / LANES, lane = id % LANES; line < own_lines; line += LINES_AT_ONCE) {
{% endif %}
    {{ caller() | trim | indent }}
}
{%- endmacro %}
// The lines lie end to end. A gap after every 16 elements, and every 256, spreads a stride over the banks.
#define element(i) tile[(i) + ((i) >> 4) + ((i) >> 8)]
#define re(i) element(i).x
#define im(i) element(i).y
{% if x_parts == 2 %}
#define term_at(j) (float2)(x[start + (j) * X_STEP], X_SIGN * x[start + (j) * X_STEP + X_IMAGINARY])
{% else %}
#define term_at(j) (float2)(x[start + (j) * X_STEP], 0.0f)
{% endif %}
{% if y_parts == 2 %}
#define bin_at(k) *(__global float2*)(y + start + (k) * Y_STEP)
{% endif %}
{{ declare_tile }}
const int id = get_local_id(0), first_line = get_group_id(0) * LINES_IN_TILE;
const int own_lines = min(LINES_IN_TILE, LINES - first_line);

{% call each_line(reads_across) %}
{% set batch, end = (4, "<= LENGTH / 2") if real_side == "y" else (8, "< LENGTH") %}
const int start = x_start(first_line + line), base = line * LENGTH;
for (int first = lane; first {{ end }}; first += {{ batch }} * LANES) {
    // No branch guards these loads, so all are on their way before the first is needed.
    float2 lows[{{ batch }}]{{ ", highs[%d]" % batch if real_side == "y" }};
    #pragma unroll
    for (int i = 0; i < {{ batch }}; i++) {
        const int k = first + i * LANES;
        lows[i] = term_at(min(k, TERMS - 1));
        if (k >= TERMS) lows[i] = 0.0f;
{% if real_side == "y" %}
        highs[i] = term_at(clamp(LENGTH - k, 0, TERMS - 1));
        if (LENGTH - k >= TERMS) highs[i] = 0.0f;
{% endif %}
    }
    #pragma unroll
    for (int i = 0; i < {{ batch }}; i++) {
        const int k = first + i * LANES;
{% if real_side == "y" %}
        if (k {{ end }}) {
            float low_re = lows[i].x, low_im = lows[i].y, high_re = highs[i].x, high_im = highs[i].y;
            {{ untangle("float", real_side) | indent(12) }}
            element(base + k) = (float2)(low_re, low_im);
            if (k > 0) element(base + LENGTH - k) = (float2)(high_re, high_im);
        }
{% else %}
        if (k {{ end }}) element(base + k) = lows[i];
{% endif %}
    }
}
{% endcall +%}
barrier(CLK_LOCAL_MEM_FENCE);

{% call(radix) each_pass(radices, "barrier(CLK_LOCAL_MEM_FENCE);") %}
for (int task = id; task < own_lines * LENGTH / {{ radix }}; task += GROUP_SIZE) {
    const int offset = task {{ "% stride" if 3 in radices else "& (stride - 1)" }};
    const int first = (task - offset) * {{ radix }} + offset;
    {{ butterfly(radix, "float", roots_of) | indent }}
}
{% endcall +%}
{% call each_line(writes_across) %}
const int start = y_start(first_line + line), base = line * LENGTH;
{% if real_side == "x" %}
#pragma unroll 4
for (int k = lane; k <= LENGTH / 2; k += LANES) {
    const int low = base + places[k], high = base + places[k > 0 ? LENGTH - k : 0];  // a spectrum repeats
    float low_re = re(low), low_im = im(low), high_re = re(high), high_im = im(high);
    {{ untangle("float", real_side) | indent }}
    if (k < BINS) bin_at(k) = (float2)(low_re, Y_SIGN * low_im);
    if (LENGTH - k < BINS) bin_at(LENGTH - k) = (float2)(high_re, Y_SIGN * high_im);
}
{% else %}
#pragma unroll 4
for (int k = lane; k < BINS; k += LANES) {
    const int place = base + places[k];
{% if y_parts == 2 %}
    bin_at(k) = (float2)(re(place), Y_SIGN * im(place));
{% else %}
    y[start + k * Y_STEP] = re(place);
{% endif %}
}
{% endif %}
{% endcall +%}
