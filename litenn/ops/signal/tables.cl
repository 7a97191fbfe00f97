roots[2 * item] = root_of_unity(item, LENGTH, 0);
roots[2 * item + 1] = root_of_unity(item, LENGTH, 1);

// Each pass sorts the bins by one more digit, from the lowest up. So a bin's place has its digits in reverse.
int digits = item, span = LENGTH, place = 0;
{% for radix in radices %}
for (; span % {{ radix }} == 0; digits /= {{ radix }}) {
    span /= {{ radix }};
    place += digits % {{ radix }} * span;
}
{% endfor %}
places[item] = place;
