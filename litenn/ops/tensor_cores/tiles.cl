// Where a *chunk* of eight 16-bit values lies in a tile, which is made of blocks of `lines` × 8 chunks.
// Each of eight lines has its chunks in another order, so that a column of chunks touches every bank.
uint chunk_place(uint line, uint chunk, uint lines) {
    return (chunk / 8 * lines + line) * 8 + (chunk % 8 ^ line % 8);
}

// Starts to copy 16 aligned bytes past the registers. What is not inside its array is not read, and gives zeros.
void start_copy(__local uint4* to, __global const void* from, bool is_inside) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
        :: "r"((uint)(size_t)to), "l"(from), "r"(is_inside ? 16 : 0) : "memory");
}

// Starts to copy 4 bytes past the registers. What is not inside its array is not read, and gives zero.
void start_word_copy(__local void* to, __global const void* from, bool is_inside) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
        :: "r"((uint)(size_t)to), "l"(from), "r"(is_inside ? 4 : 0) : "memory");
}

// Closes a batch of this work-item's copies. It may be empty.
void commit_copies(void) {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits until no more than the last `pending` batches of this work-item's copies are under way.
__attribute__((always_inline)) void wait_for_copies(uint pending) {
    if (pending == 0) asm volatile("cp.async.wait_group 0;" ::: "memory");
    else if (pending == 1) asm volatile("cp.async.wait_group 1;" ::: "memory");
    else if (pending == 2) asm volatile("cp.async.wait_group 2;" ::: "memory");
    else if (pending == 3) asm volatile("cp.async.wait_group 3;" ::: "memory");
    else asm volatile("cp.async.wait_group 4;" ::: "memory");
}
