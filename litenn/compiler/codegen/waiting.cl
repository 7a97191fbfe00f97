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
