{# The transform of terms 4 * `part` and the next three. It gives every `step`-th bin, from `part` on. #}
{% macro four_terms(real, part, step) %}
{% set a, b, c, d = range(4 * part, 4 * part + 4) %}
// The fourth roots of unity are 1, -i, -1 and i, which take no products.
const {{ real }} even_sum_re = x_re[{{ a }}] + x_re[{{ c }}], even_sum_im = x_im[{{ a }}] + x_im[{{ c }}];
const {{ real }} even_gap_re = x_re[{{ a }}] - x_re[{{ c }}], even_gap_im = x_im[{{ a }}] - x_im[{{ c }}];
const {{ real }} odd_sum_re = x_re[{{ b }}] + x_re[{{ d }}], odd_sum_im = x_im[{{ b }}] + x_im[{{ d }}];
const {{ real }} odd_gap_re = x_re[{{ b }}] - x_re[{{ d }}], odd_gap_im = x_im[{{ b }}] - x_im[{{ d }}];
{% set a, b, c, d = range(part, 4 * step, step) %}
{% set scale = " * M_SQRT1_2_F" if part else "" %}
y_re[{{ a }}] = even_sum_re + odd_sum_re{{ scale }}, y_im[{{ a }}] = even_sum_im + odd_sum_im{{ scale }};
y_re[{{ b }}] = even_gap_re + odd_gap_im{{ scale }}, y_im[{{ b }}] = even_gap_im - odd_gap_re{{ scale }};
y_re[{{ c }}] = even_sum_re - odd_sum_re{{ scale }}, y_im[{{ c }}] = even_sum_im - odd_sum_im{{ scale }};
y_re[{{ d }}] = even_gap_re - odd_gap_im{{ scale }}, y_im[{{ d }}] = even_gap_im + odd_gap_re{{ scale }};
{%- endmacro %}

{# One butterfly on the tile's elements at `first + j * stride`. `real` is a float or a vector of them. #}
{% macro butterfly(radix, real, roots_of) %}
{{ real }} x_re[{{ radix }}], x_im[{{ radix }}], y_re[{{ radix }}], y_im[{{ radix }}];
#pragma unroll
for (int j = 0; j < {{ radix }}; j++) {
    x_re[j] = re(first + j * stride);
    x_im[j] = im(first + j * stride);
}
{% if radix == 2 %}
y_re[0] = x_re[0] + x_re[1], y_im[0] = x_im[0] + x_im[1];
y_re[1] = x_re[0] - x_re[1], y_im[1] = x_im[0] - x_im[1];
{% elif radix == 4 %}
{{ four_terms(real, 0, 1) }}
{% elif radix == 8 %}
// The sums of terms j and j + 4 give the even bins. Their gaps, turned by j eighths, give the odd ones.
// An odd eighth's factor of sqrt(1/2) comes last, where a multiply-add spares it a rounding.
#pragma unroll
for (int j = 0; j < 4; j++) {
    const {{ real }} gap_re = x_re[j] - x_re[j + 4], gap_im = x_im[j] - x_im[j + 4];
    const {{ real }} turned_re = j % 2 ? gap_re + gap_im : gap_re;
    const {{ real }} turned_im = j % 2 ? gap_im - gap_re : gap_im;
    x_re[j] += x_re[j + 4], x_re[j + 4] = j < 2 ? turned_re : turned_im;
    x_im[j] += x_im[j + 4], x_im[j + 4] = j < 2 ? turned_im : -turned_re;
}
{% for parity in range(2) %}
{
    {{ four_terms(real, parity, 2) | indent }}
}
{% endfor %}
{% else %}
// Terms j and {{ radix }} - j have the same cosine and opposite sines. So have bins k and {{ radix }} - k.
const float2 roots[] = { {{- roots_of(radix) -}} };
y_re[0] = {% for j in range(radix) %}x_re[{{ j }}]{{ ";" if loop.last else " + " }}{% endfor +%}
y_im[0] = {% for j in range(radix) %}x_im[{{ j }}]{{ ";" if loop.last else " + " }}{% endfor +%}
#pragma unroll
for (int k = 1; k <= {{ radix // 2 }}; k++) {
    {{ real }} cosines_re = x_re[0], cosines_im = x_im[0], sines_re = 0.0f, sines_im = 0.0f;
    #pragma unroll
    for (int j = 1; j <= {{ radix // 2 }}; j++) {
        const float2 root = roots[j * k % {{ radix }}];
        cosines_re += root.x * (x_re[j] + x_re[{{ radix }} - j]);
        cosines_im += root.x * (x_im[j] + x_im[{{ radix }} - j]);
        sines_re += root.y * (x_re[j] - x_re[{{ radix }} - j]);
        sines_im += root.y * (x_im[j] - x_im[{{ radix }} - j]);
    }
    y_re[k] = cosines_re - sines_im, y_im[k] = cosines_im + sines_re;
    y_re[{{ radix }} - k] = cosines_re + sines_im, y_im[{{ radix }} - k] = cosines_im - sines_re;
}
{% endif %}
if (stride > 1) {  // the last pass has only twiddles of 1
    #pragma unroll
    for (int k = 1; k < {{ radix }}; k++) {
        const float2 twiddle = ((__global const float2*)twiddles)[k * stride + offset];
        const {{ real }} turned_re = y_re[k] * twiddle.x - y_im[k] * twiddle.y;
        y_im[k] = y_re[k] * twiddle.y + y_im[k] * twiddle.x, y_re[k] = turned_re;
    }
}
#pragma unroll
for (int k = 0; k < {{ radix }}; k++) re(first + k * stride) = y_re[k], im(first + k * stride) = y_im[k];
{%- endmacro %}

{# Rewrites `low` and `high`, which stand at k and LENGTH - k in a spectrum. `real_side` is "x" or "y". #}
{% macro untangle(real, real_side) %}
{% if real_side == "x" %}
// The even samples went in as real parts, and the odd ones as imaginary parts. To part their spectra and
// join them by a butterfly, bin k and the conjugate of bin LENGTH - k trade a share of their gap.
{% else %}
// Term k and the conjugate of term LENGTH - k trade a share of their gap. Then the even samples come out as
// real parts, and the odd ones as imaginary parts. The first and the last term are their own mirror images.
if (k == 0) low_re *= 2.0f, high_re *= 2.0f, low_im = high_im = 0.0f;
{% endif %}
const float2 share = ((__global const float2*)shares)[k];
const {{ real }} gap_re = low_re - high_re, gap_im = low_im + high_im;
const {{ real }} moved_re = share.x * gap_re - share.y * gap_im;
const {{ real }} moved_im = share.x * gap_im + share.y * gap_re;
{% if real_side == "x" %}
const {{ real }} new_re = high_re + moved_re, new_im = moved_im - high_im;
high_re = low_re - moved_re, high_im = moved_im - low_im, low_re = new_re, low_im = new_im;
{%- else %}
low_re -= moved_re, low_im -= moved_im, high_re += moved_re, high_im -= moved_im;
{%- endif %}
{%- endmacro %}

{# The loop over all passes. The caller gives the loop over one pass's butterflies. #}
{% macro each_pass(radices, ending="") %}
// A pass of radix r cuts each span into r shorter ones, in place. The transform of the k-th of those gives
// the span's bins k, k + r, k + 2r and so on. A butterfly takes r elements that lie a stride apart.
for (int span = LENGTH, stride = 1; span > 1; span = stride) {
{% for radix in radices %}
    {{ "} else " if not loop.first }}{{ "if (span %% %d == 0) " % radix if not loop.last }}{
        stride = span / {{ radix }};
        {{ caller(radix) | trim | indent(8) }}
{% endfor %}
    }
{% if ending %}
    {{ ending }}
{% endif %}
}
{% endmacro %}
