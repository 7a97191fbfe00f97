#define TEAMS (RADIX / 32)
#define STRETCH (TILE / TEAMS)
const int item = get_local_id(0), row = get_group_id(0) / TILES, tile = get_group_id(0) % TILES;
const int first = row * LENGTH + tile * TILE, count = min(TILE, LENGTH - tile * TILE);
{% for line in declare.values() %}
{{ line }}
{% endfor %}
#pragma unroll
for (int at = 0; at < TILE; at += RADIX) tile_keys[at + item] = keys[first + min(at + item, count - 1)];
for (int team = 0; team < TEAMS; team++) holders[team][item] = seen[team][item] = 0;
__global const int* digit_counts = running_counts + (row * RADIX + item) * TILES;
const uint in_row = digit_counts[TILES - 1], in_earlier_tiles = tile ? digit_counts[tile - 1] : 0;
barrier(CLK_LOCAL_MEM_FENCE);

// A team of 32 work-items goes through a stretch of the tile. Each sets its bit for the digit that it holds,
// and so learns its key's rank: how many earlier keys of the stretch have that digit.
const int own_team = item / 32, lane = item % 32;
for (int step = 0; step < STRETCH; step += 32) {
    const int at = own_team * STRETCH + step + lane, digit = digit_of(tile_keys[at], BIT, RADIX);
    if (at < count) atomic_or(&holders[own_team][digit], 1u << lane);
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint peers = holders[own_team][digit], earlier_peers = peers & ((1u << lane) - 1);
    ranks[at] = seen[own_team][digit] + popcount(earlier_peers);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (at < count && !earlier_peers) {
        seen[own_team][digit] += popcount(peers);
        holders[own_team][digit] = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Now a work-item owns a digit. It finds where its keys start in the sorted tile, and in the sorted row.
uint in_tile = 0;
for (int team = 0; team < TEAMS; team++) in_tile += seen[team][item];
const uint2 start = {{ sum_of_earlier_lanes }}((uint2)(in_tile, in_row), sums, item, RADIX);
for (int team = 0, place = start.x; team < TEAMS; team++) {
    const int in_stretch = seen[team][item];
    seen[team][item] = place;
    place += in_stretch;
}
sums[item].x = row * LENGTH + start.y + in_earlier_tiles - start.x;  // from the one place to the other
barrier(CLK_LOCAL_MEM_FENCE);

// The tile is put in order first, so that neighbouring work-items write neighbouring keys.
for (int at = item; at < count; at += RADIX) {
    order[seen[at / STRETCH][digit_of(tile_keys[at], BIT, RADIX)] + ranks[at]] = at;
}
barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 4
for (int place = item; place < count; place += RADIX) {
    const int at = order[place], key = tile_keys[at], target = sums[digit_of(key, BIT, RADIX)].x + place;
    sorted_keys[target] = key;
    sorted_origins[target] = {{ "origins[first + at]" if has_origins else "tile * TILE + at" }};
}
