const int first = item * LENGTH;

// Count the keys that have each value of each byte. The counts of all lower values tell where those keys go.
int places[4][256] = { {0} };
for (int i = 0; i < LENGTH; i++) {
    #pragma unroll
    for (int byte = 0; byte < 4; byte++) places[byte][byte_of(keys[first + i], byte)]++;
}
for (int byte = 0; byte < 4; byte++) {
    for (int value = 0, place = first; value < 256; value++) {
        const int count = places[byte][value];
        places[byte][value] = place;
        place += count;
    }
}

// The lowest byte comes first. Each pass keeps the order of keys that it finds equal.
{% for source, target in [("", "spare_"), ("spare_", "sorted_"), ("sorted_", "spare_"), ("spare_", "sorted_")] %}
for (int i = 0; i < LENGTH; i++) {
    const int key = {{ source }}keys[first + i];
    const int place = places[{{ loop.index0 }}][byte_of(key, {{ loop.index0 }})]++;
    {{ target }}keys[place] = key;
    {{ target }}origins[place] = {{ "i" if loop.first else source ~ "origins[first + i]" }};
}
{% endfor %}
