// Whether any float of a chunk has all its bits set. That is a NaN, but none that the card computes.
bool has_unwritten_float(uint4 chunk) {
    return max(max(chunk.x, chunk.y), max(chunk.z, chunk.w)) == UINT_MAX;
}

// The same for bfloat16. Adding 1 to a half clears its top bit only if all its bits were set.
bool has_unwritten_bfloat16(uint4 chunk) {
    const uint4 cleared = chunk & ~(chunk + 0x00010001u);
    return (cleared.x | cleared.y | cleared.z | cleared.w) & 0x80008000u;
}

// A work-group's last words to its team, whose `tally` counts those that came, left and gave up.
// Returns whether it is the last to leave, and must redo the work of all. The last one resets the tally.
bool is_left_with_the_work(volatile __global int* tally, int members, bool has_given_up) {
    const int own = has_given_up ? 0x10001 : 1, all = atomic_add(tally + 1, own) + own;
    if ((all & 0xffff) < members) return false;
    tally[0] = tally[1] = 0;
    return all > 0xffff;
}
