// Each pass sorts the bins by one more digit, from the lowest up. So a bin's place has its digits in reverse.
// A pass finds its twiddles at k * stride + offset, so that neighbouring butterflies read neighbouring ones.
int digits = item, span = LENGTH, place = 0, step = 0;
{% for radix in radices %}
for (; span % {{ radix }} == 0; span /= {{ radix }}, digits /= {{ radix }}) {
    const int stride = span / {{ radix }};
    place += digits % {{ radix }} * stride;
    if (stride <= item && item < span) step = item / stride * (item % stride) * (LENGTH / span);
}
{% endfor %}
places[item] = item < LENGTH ? place : LENGTH;
twiddles[2 * item] = root_of_unity(step, LENGTH, 0);
twiddles[2 * item + 1] = root_of_unity(step, LENGTH, 1);

// The share that two bins of a real line trade is (1 - i w) / 2, for a root w of twice the length.
if (item <= LENGTH / 2) {
    shares[2 * item] = 0.5f + 0.5f * root_of_unity(item, 2 * LENGTH, 1);
    shares[2 * item + 1] = -0.5f * root_of_unity(item, 2 * LENGTH, 0);
}
