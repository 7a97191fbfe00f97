// The *chunk* of eight 16-bit values that starts at `place` in a line. A tile is made of blocks of `lines` × 8 chunks.
// Each of eight lines has its chunks in another order, so that a column of chunks touches every bank.
__attribute__((always_inline)) __local uint4* chunk_at(__local const uint4* tile, uint lines, uint line, uint place) {
    return (__local uint4*)tile + (place / 64 * lines + line) * 8 + (place / 8 % 8 ^ line % 8);
}

// Copies 16 aligned bytes. What is not inside its array is not read, and gives zeros.
void copy_chunk(__local uint4* to, __global const void* from, bool is_inside) {
    *to = is_inside ? *(__global const uint4*)from : (uint4)0;
}

// Copies 4 bytes. What is not inside its array is not read, and gives zero.
void copy_word(__local void* to, __global const void* from, bool is_inside) {
    *(__local uint*)to = is_inside ? *(__global const uint*)from : 0;
}

// Stores a chunk's values at the same place in eight lines, which transposes them.
__attribute__((always_inline)) void store_across(__local uint4* tile, uint lines, uint first_line, uint place, uint4 chunk) {
    const uint pairs[4] = {chunk.x, chunk.y, chunk.z, chunk.w};
    #pragma unroll
    for (uint i = 0; i < 8; i++) ((__local ushort*)chunk_at(tile, lines, first_line + i, place))[place % 8] = pairs[i / 2] >> i % 2 * 16;
}

// A chunk in the block of lines from `first_line`. Added last, that start is no part of what compilers keep in registers.
__attribute__((always_inline)) uint4 eight_along(__local const uint4* tile, uint lines, uint first_line, uint line, uint place) {
    return *chunk_at(tile + 8 * first_line, lines, line, place);
}

// Two neighbouring chunks.
__attribute__((always_inline)) uint8 sixteen_along(__local const uint4* tile, uint lines, uint first_line, uint line, uint place) {
    return (uint8)(eight_along(tile, lines, first_line, line, place), eight_along(tile, lines, first_line, line, place + 8));
}

// One of the 16 values from `first_place`. Their two chunks lie side by side, swapped in odd lines. So a lane needs just two offsets.
__attribute__((always_inline)) __local ushort* value_at(__local const uint4* tile, uint lines, uint line, uint first_place, uint offset) {
    return (__local ushort*)chunk_at(tile, lines, line, first_place + line % 2 * 8) + (offset ^ line % 2 * 8);
}

// The value at the same place in each of eight lines, packed in pairs.
__attribute__((always_inline)) uint4 eight_across(__local const uint4* tile, uint lines, uint first_line, uint first_place, uint offset) {
    uint x[8];
    #pragma unroll
    for (uint i = 0; i < 8; i++) x[i] = *value_at(tile + 8 * first_line, lines, i, first_place, offset);
    return (uint4)(x[0], x[2], x[4], x[6]) | (uint4)(x[1], x[3], x[5], x[7]) << 16;
}

// The value at the same place in each of sixteen lines, packed in pairs.
__attribute__((always_inline)) uint8 sixteen_across(__local const uint4* tile, uint lines, uint first_line, uint first_place, uint offset) {
    return (uint8)(eight_across(tile, lines, first_line, first_place, offset), eight_across(tile, lines, first_line + 8, first_place, offset));
}

// The pair of values at the same even place in each of eight lines.
__attribute__((always_inline)) uint8 pairs_across(__local const uint4* tile, uint lines, uint first_line, uint first_place, uint offset) {
    uint x[8];
    #pragma unroll
    for (uint i = 0; i < 8; i++) x[i] = *(__local uint*)value_at(tile + 8 * first_line, lines, i, first_place, offset);
    return (uint8)(x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]);
}

// Pairs each value of one chunk with that of another.
uint8 paired(uint4 low, uint4 high) {
    const uint4 even = (low & 0xffffu) | high << 16, odd = low >> 16 | (high & 0xffff0000u);
    return (uint8)(even.x, odd.x, even.y, odd.y, even.z, odd.z, even.w, odd.w);
}

// The chunks of a lane in the first half of AMD's wave, and of the same lane in the second.
__attribute__((always_inline)) uint8 with_other_half(uint4 own) {
    const uint4 other = (uint4)(amdgcn_shuffle(own.x, 16), amdgcn_shuffle(own.y, 16), amdgcn_shuffle(own.z, 16), amdgcn_shuffle(own.w, 16));
    return get_local_id(0) % 32 < 16 ? (uint8)(own, other) : (uint8)(other, own);
}

// Rounds two floats to bfloat16, and packs them.
uint to_bf16s(float low, float high) {
    return to_bfloat16(low) | (uint)to_bfloat16(high) << 16;
}

// Rounds two floats to float16, and packs them.
uint to_f16s(float low, float high) {
    return to_float16(low) | (uint)to_float16(high) << 16;
}

// Two packed bfloat16 values as floats.
float2 from_bf16s(uint bits) {
    return (float2)(as_float(bits << 16), as_float(bits & 0xffff0000u));
}

// Two packed float16 values as floats.
float2 from_f16s(uint bits) {
    return (float2)(from_float16(bits), from_float16(bits >> 16));
}
