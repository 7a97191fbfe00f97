const int after = item % AFTER, chunk = item / AFTER % CHUNKS, before = item / AFTER / CHUNKS;
const int end = chunk * CHUNK + min(CHUNK, LENGTH - chunk * CHUNK);

{{ type }} state = 1;
{% if has_leaps %}
// One leap over each earlier chunk. Its factor is leap[0] * 2^leap[1].
for (int earlier = 0; earlier < chunk; earlier++) {
    __global const float* leap = leaps + ((before * CHUNKS + earlier) * AFTER + after) * {{ 2 + has_terms }};
{% if has_terms %}
    state = ldexp(product_or_zero(leap[0], state), (int)leap[1]) + leap[2];
{% else %}
    state = ldexp(leap[0] * state, (int)leap[1]);
{% endif %}
}
{% endif %}
for (int step = chunk * CHUNK; step < end; step++) {
{% if has_terms %}
    state = product_or_zero(factors_at(before, step, after), state) + terms_at(before, step, after);
{% else %}
    state *= factors_at(before, step, after);
{% endif %}
    states[(before * LENGTH + step) * AFTER + after] = state;
}
