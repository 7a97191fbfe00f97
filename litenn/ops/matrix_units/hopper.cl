// Lets `wgmma` see what this work-item has put into local memory, once a barrier has followed.
void wgmma_publish(void) {
    asm volatile("{{ sm_90a }}fence.proxy.async.shared::cta;" ::: "memory");
}

// Lets the products that follow see what the warp group has put into their registers.
void wgmma_begin(void) {
    asm volatile("{{ sm_90a }}wgmma.fence.sync.aligned;" ::: "memory");
}

// Closes a batch of products. They run while the warp group goes on.
void wgmma_commit(void) {
    asm volatile("{{ sm_90a }}wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until no more than the last `pending` batches of products are under way.
__attribute__((always_inline)) void wgmma_wait(uint pending) {
    if (pending == 0) asm volatile("{{ sm_90a }}wgmma.wait_group.sync.aligned 0;" ::: "memory");
    else if (pending == 1) asm volatile("{{ sm_90a }}wgmma.wait_group.sync.aligned 1;" ::: "memory");
    else asm volatile("{{ sm_90a }}wgmma.wait_group.sync.aligned 2;" ::: "memory");
}

// The compiler takes a product for done once it has started. This stops it from moving a use of the sums past here.
__attribute__((always_inline)) void wgmma_pin(float* sums, uint count) {
    #pragma unroll
    for (uint n = 0; n < count; n++) asm volatile("" : "+f"(sums[n]) :: "memory");
}

// Tells `wgmma` where an operand is, in chunks: its start, the way to the next block, and to the next 8 lines.
// The top bits name the order of `chunk_at`.
ulong wgmma_operand(__local const uint4* tile, uint lines, uint line, uint place) {
    const uint start = ((uint)(size_t)tile >> 4) + (place / 64 * lines + line) * 8 + place / 8 % 8;
    return upsample(1u << 30 | 64u, (8 * lines << 16) + start);
}
