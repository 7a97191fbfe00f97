const int row = item / {{ length }};
const int own = item % {{ length }};
const int block = own / {{ span }};
const int end = min((block + 1) * {{ span }}, {{ length }});
__global const int* row_keys = keys + row * {{ length }};
const int key = row_keys[own];

// A key's rank is the number of keys that precede it. Equal keys keep their order.
int rank = 0;
{% if run is none %}
#pragma unroll 16
for (int other = block * {{ span }}; other < end; other++) rank += precedes(row_keys[other], other, key, own);
{% else %}
for (int start = block * {{ span }}; start < end; start += {{ run }}) {
    int low = start, high = min(start + {{ run }}, end);
    while (low < high) {
        const int middle = low + (high - low) / 2;
        const bool is_before = precedes(row_keys[middle], middle, key, own);
        low = is_before ? middle + 1 : low;
        high = is_before ? high : middle;
    }
    rank += low - start;
}
{% endif %}
if (rank < {{ kept }}) {
    const int place = row * {{ merged_length }} + block * {{ kept }} + rank;
    merged_keys[place] = key;
    merged_origins[place] = {{ "own" if run is none else "origins[item]" }};
}
