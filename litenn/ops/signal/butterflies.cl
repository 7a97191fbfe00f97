{# One butterfly on the elements at `first + j * stride` of the tile. `real` is a float or a vector of them. #}
{% macro butterfly(radix, real) %}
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
// The fourth roots of unity are 1, -i, -1 and i, which take no products.
const {{ real }} even_sum_re = x_re[0] + x_re[2], even_sum_im = x_im[0] + x_im[2];
const {{ real }} even_gap_re = x_re[0] - x_re[2], even_gap_im = x_im[0] - x_im[2];
const {{ real }} odd_sum_re = x_re[1] + x_re[3], odd_sum_im = x_im[1] + x_im[3];
const {{ real }} odd_gap_re = x_re[1] - x_re[3], odd_gap_im = x_im[1] - x_im[3];
y_re[0] = even_sum_re + odd_sum_re, y_im[0] = even_sum_im + odd_sum_im;
y_re[1] = even_gap_re + odd_gap_im, y_im[1] = even_gap_im - odd_gap_re;
y_re[2] = even_sum_re - odd_sum_re, y_im[2] = even_sum_im - odd_sum_im;
y_re[3] = even_gap_re - odd_gap_im, y_im[3] = even_gap_im + odd_gap_re;
{% else %}
// Terms j and {{ radix }} - j have the same cosine and opposite sines. So have bins k and {{ radix }} - k.
y_re[0] = {% for j in range(radix) %}x_re[{{ j }}]{{ ";" if loop.last else " + " }}{% endfor +%}
y_im[0] = {% for j in range(radix) %}x_im[{{ j }}]{{ ";" if loop.last else " + " }}{% endfor +%}
#pragma unroll
for (int k = 1; k <= {{ radix // 2 }}; k++) {
    {{ real }} cosines_re = x_re[0], cosines_im = x_im[0], sines_re = 0.0f, sines_im = 0.0f;
    #pragma unroll
    for (int j = 1; j <= {{ radix // 2 }}; j++) {
        __global const float* root = roots + 2 * (j * k % {{ radix }}) * (LENGTH / {{ radix }});
        cosines_re += root[0] * (x_re[j] + x_re[{{ radix }} - j]);
        cosines_im += root[0] * (x_im[j] + x_im[{{ radix }} - j]);
        sines_re += root[1] * (x_re[j] - x_re[{{ radix }} - j]);
        sines_im += root[1] * (x_im[j] - x_im[{{ radix }} - j]);
    }
    y_re[k] = cosines_re - sines_im, y_im[k] = cosines_im + sines_re;
    y_re[{{ radix }} - k] = cosines_re + sines_im, y_im[{{ radix }} - k] = cosines_im - sines_re;
}
{% endif %}
re(first) = y_re[0];
im(first) = y_im[0];
#pragma unroll
for (int k = 1; k < {{ radix }}; k++) {
    __global const float* twiddle = roots + 2 * k * offset * spans;
    re(first + k * stride) = y_re[k] * twiddle[0] - y_im[k] * twiddle[1];
    im(first + k * stride) = y_re[k] * twiddle[1] + y_im[k] * twiddle[0];
}
{%- endmacro %}

{# The loop over all passes. The caller gives the loop over one pass's butterflies. #}
{% macro each_pass(radices, ending="") %}
// A pass of radix r cuts each span into r shorter ones, in place. The transform of the k-th of those gives the
// span's bins k, k + r, k + 2r and so on. A butterfly takes r elements that lie a stride apart.
for (int span = LENGTH, stride = 1; span > 1; span = stride) {
    const int spans = LENGTH / span;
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
