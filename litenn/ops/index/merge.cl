const int row = item / LENGTH;
const int own = item % LENGTH;
const int block = own / SPAN;
const int end = min((block + 1) * SPAN, LENGTH);
__global const int* row_keys = keys + row * LENGTH;
const int key = row_keys[own];

// A key's rank is the number of keys that precede it. Equal keys keep their order.
int rank = 0;
{% if run is none %}
#pragma unroll 16
for (int other = block * SPAN; other < end; other++) rank += precedes(row_keys[other], other, key, own);
{% else %}
for (int start = block * SPAN; start < end; start += SORTED_RUN) {
    int low = start, high = min(start + SORTED_RUN, end);
    while (low < high) {
        const int middle = low + (high - low) / 2;
        const bool is_before = precedes(row_keys[middle], middle, key, own);
        low = is_before ? middle + 1 : low;
        high = is_before ? high : middle;
    }
    rank += low - start;
}
{% endif %}
if (rank < KEPT) {
    const int place = row * MERGED_LENGTH + block * KEPT + rank;
    merged_keys[place] = key;
    merged_origins[place] = {{ "own" if run is none else "origins[item]" }};
}
