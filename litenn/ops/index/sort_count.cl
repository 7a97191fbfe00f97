const int item = get_local_id(0), row = get_group_id(0) / TILES, tile = get_group_id(0) % TILES;
const int first = row * LENGTH + tile * TILE, count = min(TILE, LENGTH - tile * TILE);
{{ declare.tally }}
tally[item] = 0;
barrier(CLK_LOCAL_MEM_FENCE);

// Integers add up to the same in any order.
#pragma unroll
for (int at = 0; at < TILE; at += RADIX) {
    const int key = keys[first + min(at + item, count - 1)];
    if (at + item < count) atomic_inc(&tally[digit_of(key, BIT, RADIX)]);
}
barrier(CLK_LOCAL_MEM_FENCE);
counts[(row * RADIX + item) * TILES + tile] = tally[item];
