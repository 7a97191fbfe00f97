const int first = item * LENGTH;

// Count the keys that have each value of each byte. The counts of all lower values tell where those keys go.
int places[{{ bytes }}][256] = { {0} };
for (int i = 0; i < LENGTH; i++) {
    #pragma unroll
    for (int byte = 0; byte < {{ bytes }}; byte++) places[byte][digit_of(keys[first + i], 8 * byte, 256)]++;
}
for (int byte = 0; byte < {{ bytes }}; byte++) {
    for (int value = 0, place = first; value < 256; value++) {
        const int count = places[byte][value];
        places[byte][value] = place;
        place += count;
    }
}

// The lowest byte comes first. Each pass keeps the order of keys that it finds equal.
{% for byte in range(bytes) %}
{% set target, source = ("sorted_", "spare_") if loop.revindex % 2 else ("spare_", "sorted_") %}
for (int i = 0; i < LENGTH; i++) {
    const int key = {{ source if byte }}keys[first + i];
    const int place = places[{{ byte }}][digit_of(key, {{ 8 * byte }}, 256)]++;
    {{ target }}keys[place] = key;
    {{ target }}origins[place] = {{ source ~ "origins[first + i]" if byte else "i" }};
}
{% endfor %}
