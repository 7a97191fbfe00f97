// Orders this work-item's accesses to global memory, as all other work-groups see them.
// OpenCL 1.2 promises that only within a work-group. On a CPU, its atomic functions do the rest.
void fence_device(void) {
    mem_fence(CLK_GLOBAL_MEM_FENCE);
}

// The same for NVIDIA's cards, where it also empties the compute unit's own cache.
void ptx_fence_device(void) {
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

// Waits until `counter` has reached `wanted`, but looks no more than `patience` times. Returns whether it has.
bool reaches(volatile __global int* counter, int wanted, int patience) {
    for (int look = 0; look < patience; look++) {
        if (*counter >= wanted) return true;
    }
    return false;
}

// Reads `counter`. The work-item's later reads see all that was stored before the fence of whoever counted.
int acquire(volatile __global int* counter) {
    const int seen = *counter;
    fence_device();
    return seen;
}

// The same for NVIDIA's cards, in one instruction.
int ptx_acquire(volatile __global int* counter) {
    int seen;
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
    return seen;
}
