{% macro each_key() %}
for (uint at = get_local_id(0); at < TILE; at += GROUP_SIZE) {
    const int block = first_block + at / BLOCK, in_block = at % BLOCK;
    const int row = block / BLOCKS, position = block % BLOCKS * BLOCK + in_block;
    const bool is_real = row < ROWS && position < LENGTH;
    {{ caller() | trim | indent }}
}
{%- endmacro %}
const int first_block = get_group_id(0) * (TILE / BLOCK);

// Keys and their positions. What fills up a row's last block sorts after all of its keys.
{{ declare_tile }}
{% call each_key() %}
tile[at] = (int2)(is_real ? keys[row * LENGTH + position] : INT_MAX, position);
{% endcall +%}
barrier(CLK_LOCAL_MEM_FENCE);

// Two sorted runs become one. First each key meets its mirror image in the other run, which leaves the smaller
// half of the keys in the first. Then each half is sorted by pairs that lie ever closer together.
// Only the first WANTED keys of a run can be among the first of its block, so the others drop out.
for (int run = 1; run < BLOCK; run *= 2) {
    const int width = min(run, WANTED);
    for (int distance = width; distance > 0; distance /= 2) {
        const int pairs = run < WANTED || distance == width ? width : width / 2;  // in two runs
        const int spacing = popcount(2 * run - 1) - popcount(pairs - 1);  // log2(2 * run / pairs)
        for (int pair = get_local_id(0); pair < TILE >> spacing; pair += GROUP_SIZE) {
            const int own = pair & (pairs - 1), start = (pair - own) << spacing;
            const int low = start + 2 * own - (own & (distance - 1));
            const int high = distance == width ? start + run + width - 1 - own : low + distance;
            const int2 a = tile[low], b = tile[high];
            if (precedes(b.x, b.y, a.x, a.y)) {
                tile[low] = b;
                tile[high] = a;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

{% call each_key() %}
if (is_real && in_block < KEPT) {
    const int place = row * SORTED_LENGTH + block % BLOCKS * KEPT + in_block;
    sorted_keys[place] = tile[at].x;
    sorted_origins[place] = {{ "origins[row * LENGTH + tile[at].y]" if has_origins else "tile[at].y" }};
}
{% endcall +%}
