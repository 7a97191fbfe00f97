// Rounds to the 10 bits of mantissa that tensor cores use. Left to themselves, they would cut the rest off.
uint to_tf32(float x) {
    uint bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return bits;
}

// The same for the four floats of a chunk.
uint4 to_tf32s(uint4 chunk) {
    const float4 x = as_float4(chunk);
    return (uint4)(to_tf32(x.x), to_tf32(x.y), to_tf32(x.z), to_tf32(x.w));
}

// Rounds two floats to bfloat16, and packs them.
uint ptx_to_bf16s(float low, float high) {
    uint bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

// Each lane names one chunk. The warp gets four blocks of eight chunks, spread as `mma` wants them.
uint4 load_blocks(__local const uint4* chunk) {
    uint x, y, z, w;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"((uint)(size_t)chunk) : "memory");
    return (uint4)(x, y, z, w);
}

// The warp adds (16, 8) @ (8, 8) to a block of sums.
__attribute__((always_inline)) void multiply_tf32(float* sums, uint4 a, uint2 b) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// The warp adds (16, 16) @ (16, 8) to a block of sums.
__attribute__((always_inline)) void multiply_bf16(float* sums, uint4 a, uint2 b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// Like `load_blocks`, but each block of 8 × 8 16-bit values is transposed.
uint4 load_transposed_blocks(__local const uint4* chunk) {
    uint x, y, z, w;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"((uint)(size_t)chunk) : "memory");
    return (uint4)(x, y, z, w);
}

// The warp adds (16, 16) @ (16, 8) to a block of sums.
__attribute__((always_inline)) void multiply_f16(float* sums, uint4 a, uint2 b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// Rounds two floats to float16, and packs them.
uint ptx_to_f16s(float low, float high) {
    uint bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

// Two packed float16 values as floats.
float2 ptx_from_f16s(uint bits) {
    float low, high;
    asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
        : "=f"(low), "=f"(high) : "r"(bits));
    return (float2)(low, high);
}

// 2^x in one instruction. It is good to 22 bits, and gives 0 in place of a subnormal.
float ptx_exp2(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

// Starts to copy 16 aligned bytes past the registers. What is not inside its array is not read, and gives zeros.
void ptx_copy_chunk(__local uint4* to, __global const void* from, bool is_inside) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
        :: "r"((uint)(size_t)to), "l"(from), "r"(is_inside ? 16 : 0) : "memory");
}

// Starts to copy 4 bytes past the registers. What is not inside its array is not read, and gives zero.
void ptx_copy_word(__local void* to, __global const void* from, bool is_inside) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
        :: "r"((uint)(size_t)to), "l"(from), "r"(is_inside ? 4 : 0) : "memory");
}

// Closes a batch of this work-item's copies. It may be empty.
void ptx_commit_copies(void) {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits until no more than the last `pending` batches of this work-item's copies are under way.
__attribute__((always_inline)) void ptx_wait_for_copies(uint pending) {
    if (pending == 0) asm volatile("cp.async.wait_group 0;" ::: "memory");
    else if (pending == 1) asm volatile("cp.async.wait_group 1;" ::: "memory");
    else if (pending == 2) asm volatile("cp.async.wait_group 2;" ::: "memory");
    else if (pending == 3) asm volatile("cp.async.wait_group 3;" ::: "memory");
    else asm volatile("cp.async.wait_group 4;" ::: "memory");
}
