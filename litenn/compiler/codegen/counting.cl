{# How the work-groups of one launch go from round to round. Only a group's first work-item touches the counters. #}
// Waits until `wanted` shares are done, and returns whether the next round may start.
// A work-item that runs out of patience stops the launch: it notes the count of that moment in the high bits.
// All go by that count from then on, so a round is done either by all its work-groups or by none.
static bool wait_for_shares(volatile __global int* done, int wanted) {
    for (int look = 0;; look++) {
        const int seen = {{ acquire }}(done);
        if (seen >> 16 != 0) return (seen >> 16) - 1 >= wanted;
        if (seen >= wanted) return true;
        if (look >= {{ patience }}) atomic_cmpxchg(done, seen, (seen + 1) << 16);
    }
}

// The same for a whole work-group. One that has taken over a stopped launch does the rounds that nobody has.
static bool may_start(int wanted, int stopped_at, volatile __global int* counters, volatile __local int* told) {
    if (stopped_at >= 0) return wanted > stopped_at;
    if (get_local_id(0) == 0) *told = wait_for_shares(counters, wanted);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    return *told;
}

// Counts a work-group's share of a round as done. It must have passed a barrier since its last store.
static void count_share(volatile __global int* counters) {
    if (get_local_id(0) == 0) {
        {{ fence }}();
        atomic_inc(counters);
    }
}

// Gives -1, except to the last work-group to leave a stopped launch, which gets the count at the stop.
// The very last to leave sets the counters back to zero.
static int leave(int groups, int stopped_at, volatile __global int* counters, volatile __local int* told) {
    volatile __global int* left = counters + 32;  // on a cache line of its own
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        {{ fence }}();
        const bool is_last = atomic_inc(left) >= groups - 1;
        if (is_last) {{ fence }}();
        *told = is_last && stopped_at < 0 ? (*counters >> 16) - 1 : -1;
        if (*told >= 0) counters[{{ time_outs }}]++;  // for the host, which then goes back to plain launches
        else if (is_last) *counters = *left = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    return *told;
}
