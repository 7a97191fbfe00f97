// A bfloat16 is the upper half of a float.
float from_bfloat16(ushort bits) {
    return as_float((uint)bits << 16);
}

// Adding just under half of the last place rounds to the nearest, and adding the last bit sends a tie to even.
ushort to_bfloat16(float x) {
    const uint bits = as_uint(x);
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Rounds to the nearest bfloat16. The instruction for a pair is quicker than that for one.
ushort ptx_to_bfloat16(float x) {
    uint pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(x));
    return pair;
}

// Every device can convert a float16, even one that cannot compute with it.
float from_float16(ushort bits) {
    return vload_half(0, (const half*)&bits);
}

// Rounds to the nearest float16, and a tie to even.
ushort to_float16(float x) {
    ushort bits;
    vstore_half_rte(x, 0, (half*)&bits);
    return bits;
}

// A float16's value, without calls or branches, so that a CPU converts a whole vector at once.
// Its exponent has 5 bits and a bias of 15, where a float's has 8 and 127.
float vector_from_float16(ushort bits) {
    const int size = bits & 0x7fff;
    const int rebased = (size << 13) + (size < 0x7c00 ? 127 - 15 : 255 - 31) * (1 << 23);
    return as_float((size < 0x400 ? as_int(size * 0x1p-24f) : rebased) | (uint)(bits & 0x8000) << 16);
}

// Rounds to the nearest float16, in the manner of vector_from_float16 and to_bfloat16.
ushort vector_to_float16(float x) {
    const uint size = as_uint(fabs(x));
    const uint normal = (size - ((127 - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    const uint subnormal = as_uint(fabs(x) + 0.5f) - as_uint(0.5f);  // the last place of 0.5f is 2^-24
    const uint bits = x != x ? 0x7e00 : fabs(x) < 0x1p-14f ? subnormal : min(normal, 0x7c00u);
    return bits | (as_uint(x) >> 16 & 0x8000);
}
