{% from "ops/signal/butterflies.cl" import butterfly, each_pass, untangle %}
{% set vector = "float" ~ lanes %}
{% macro untangle_tile(low, high) %}
for (int k = 0; k <= LENGTH / 2; k++) {
    const int low = {{ low }}, high = {{ high }};
    {{ vector }} low_re = re(low), low_im = im(low), high_re = re(high), high_im = im(high);
    {{ untangle(vector, real_side) | indent }}
    re(low) = low_re, im(low) = low_im, re(high) = high_re, im(high) = high_im;
}
{% endmacro %}
{% macro load_terms(start, of_lane, imaginary) %}
for (; term < TERMS; term++) {
    __global const float* source = x + {{ start }};
    {{ vector }} real = 0.0f, imaginary = 0.0f;
    #pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
        ((float*)&real)[lane] = source[{{ of_lane }}];
{% if x_parts == 2 %}
        ((float*)&imaginary)[lane] = source[{{ of_lane }} + {{ imaginary }}];
{% endif %}
    }
    re(term) = real;
    im(term) = X_SIGN * imaginary;
}
{%- endmacro %}
{% macro store_bins(start, of_lane) %}
for (; bin < BINS; bin++) {
    __global float* target = y + {{ start }};
    const {{ vector }} real = re(places[bin]){{ ", imaginary = Y_SIGN * im(places[bin])" if y_parts == 2 }};
    #pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
        target[{{ of_lane }}] = ((const float*)&real)[lane];
{% if y_parts == 2 %}
        target[{{ of_lane }} + 1] = ((const float*)&imaginary)[lane];
{% endif %}
    }
}
{%- endmacro %}
// Each lane of a vector belongs to another line. Past the last line, the last one is transformed again.
{{ vector }} tile[{{ room }}][2];
int x_starts[LANES], y_starts[LANES];
for (int lane = 0; lane < LANES; lane++) {
    const int line = min(item * LANES + lane, LINES - 1);
    x_starts[lane] = x_start(line);
    y_starts[lane] = y_start(line);
}

// Where the floats of a line lie side by side, a square of them is loaded along the lines, and transposed.
int term = 0;
if (X_STEP == {{ x_parts }}{{ " && X_IMAGINARY == 1" if x_parts == 2 }}) {
    for (; term + {{ lanes // x_parts }} <= TERMS; term += {{ lanes // x_parts }}) {
        {{ vector }} square[LANES];
        #pragma unroll
        for (int lane = 0; lane < LANES; lane++) square[lane] = vload{{ lanes }}(0, x + x_starts[lane] + term * X_STEP);
        transpose{{ lanes }}(square);
        #pragma unroll
        for (int i = 0; i < {{ lanes // x_parts }}; i++) {
            re(term + i) = square[{{ "2 * i" if x_parts == 2 else "i" }}];
            im(term + i) = {{ "X_SIGN * square[2 * i + 1]" if x_parts == 2 else "0.0f" }};
        }
    }
}
// Where neighbouring lines lie side by side, the compiler can load whole vectors too.
const bool is_one_run = item * LANES % INNER + LANES <= INNER;
if (is_one_run && X_INNER == {{ x_parts }}{{ " && X_IMAGINARY == 1" if x_parts == 2 }}) {
    {{ load_terms("x_starts[0] + term * X_STEP", "lane" | times(x_parts), 1) | indent }}
}
{{ load_terms("term * X_STEP", "x_starts[lane]", "X_IMAGINARY") }}
for (; term <= LENGTH; term++) re(term) = im(term) = 0.0f;

{% if real_side == "y" %}
{{ untangle_tile("k", "LENGTH - k") }}
{% endif %}
{% call(radix) each_pass(radices) %}
for (int start = 0; start < LENGTH; start += span) {
    for (int offset = 0; offset < stride; offset++) {
        const int first = start + offset;
        {{ butterfly(radix, vector, roots_of) | indent(8) }}
    }
}
{% endcall +%}
{% if real_side == "x" %}
re(LENGTH) = re(0), im(LENGTH) = im(0);  // a spectrum repeats
{{ untangle_tile("places[k]", "places[LENGTH - k]") }}
{% endif %}
// The bins are stored in the same three ways.
int bin = 0;
if (Y_STEP == {{ y_parts }}) {
    for (; bin + {{ lanes // y_parts }} <= BINS; bin += {{ lanes // y_parts }}) {
        {{ vector }} square[LANES];
        #pragma unroll
        for (int i = 0; i < {{ lanes // y_parts }}; i++) {
            square[{{ "2 * i" if y_parts == 2 else "i" }}] = re(places[bin + i]);
{% if y_parts == 2 %}
            square[2 * i + 1] = Y_SIGN * im(places[bin + i]);
{% endif %}
        }
        transpose{{ lanes }}(square);
        #pragma unroll
        for (int lane = 0; lane < LANES; lane++) {
            __global float* target = y + y_starts[lane] + bin * Y_STEP;
            #pragma unroll
            for (int i = 0; i < LANES; i++) target[i] = ((float*)&square[lane])[i];
        }
    }
}
if (is_one_run && Y_INNER == {{ y_parts }}) {
    {{ store_bins("y_starts[0] + bin * Y_STEP", "lane" | times(y_parts)) | indent }}
}
{{ store_bins("bin * Y_STEP", "y_starts[lane]") }}
