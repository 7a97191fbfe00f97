const int after = item % AFTER, chunk = item / AFTER % CHUNKS, before = item / AFTER / CHUNKS;
const int end = chunk * CHUNK + min(CHUNK, LENGTH - chunk * CHUNK);

// The product may lie outside a float's range though no state does. So its power of two is kept apart.
float mantissa = 1.0f{{ ", term = 0.0f" if has_terms }};
int power = 0;
for (int step = chunk * CHUNK; step < end; step++) {
    const float factor = factors_at(before, step, after);
{% if has_terms %}
    const float product = product_or_zero(factor, mantissa);
    term = product_or_zero(factor, term) + terms_at(before, step, after);
{% else %}
    const float product = factor * mantissa;
{% endif %}
    const int gained = (as_int(product) >> 23 & 0xff) - 126;  // from the bits of its exponent
    mantissa = ldexp(product, -gained);
    power += gained;
}

__global float* leap = leaps + item * {{ 2 + has_terms }};
leap[0] = mantissa;
leap[1] = power;
{% if has_terms %}
leap[2] = term;
{% endif %}
