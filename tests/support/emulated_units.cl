// `slots` is where lanes trade values. It has rows of 256 chunks, one chunk for each work-item. The first row
// says whose turn it is of two sets of rows. As those alternate, one barrier is enough for a trade.
__attribute__((noinline)) void offer(__local uint4* slots, uint id, uint chunks, uint16 words) {
    __local uint4* const own = slots + 256 * (1 + (slots[id].x ^= 1)) + id;
    own[0] = words.lo.lo;
    if (chunks > 1) own[512] = words.lo.hi;
    if (chunks > 2) own[1024] = words.hi.lo, own[1536] = words.hi.hi;
}

// Every work-item of the group must come here. Returns its id.
__attribute__((always_inline)) uint trade(__local uint4* slots, uint chunks, uint16 words) {
    offer(slots, get_local_id(0), chunks, words);
    barrier(CLK_LOCAL_MEM_FENCE);
    return get_local_id(0);
}

// A chunk of what a lane of this work-item's `width` neighbours has offered.
__local const uint4* offered(__local uint4* slots, uint id, uint width, uint lane, uint chunk) {
    return slots + 256 * (1 + slots[id].x) + 512 * chunk + id / width * width + lane;
}

// One word of that.
uint offered_word(__local uint4* slots, uint id, uint width, uint lane, uint word) {
    return ((__local const uint*)offered(slots, id, width, lane, word / 4))[word % 4];
}

// Two chunks of that.
uint8 offered_words(__local uint4* slots, uint id, uint width, uint lane, uint first_chunk) {
    __local const uint4* const first = offered(slots, id, width, lane, first_chunk);
    return (uint8)(first[0], first[512]);
}

// Like `vload8`, for which PoCL would have to read its long header.
uint8 as_vector(const uint* x) {
    return (uint8)(x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]);
}

// The values in the upper bits of each word. `type` is 'b' for bfloat16, 'h' for float16 or 't' for tf32.
float8 upper_values(char type, uint8 words) {
    if (type != 'h') return as_float8(words & (type == 't' ? 0xffffe000u : 0xffff0000u));
    const uint8 size = words >> 3 & 0x0fffe000u, finite = as_uint8(as_float8(size) * 0x1p112f);
    return as_float8((size < 0x0f800000u ? finite : size | 0x7f800000u) | (words & 0x80000000u));
}

// The dot product of a row and a column.
__attribute__((noinline)) float dot_of_words(char type, uint8 row, uint8 column) {
    float8 terms = upper_values(type, row) * upper_values(type, column);
    if (type != 't') terms += upper_values(type, row << 16) * upper_values(type, column << 16);
    const float4 four = terms.lo + terms.hi;
    return four.x + four.y + four.z + four.w;
}

// To the nearest bfloat16, and a tie to even.
uint cvt_bf16(float x) {
    const uint kept = as_uint(x) >> 16, rest = as_uint(x) & 0xffff;
    return x != x ? 0x7fff : kept + (rest + kept % 2 > 0x8000);
}

// To the nearest float16, and a tie to even.
__attribute__((noinline)) uint cvt_f16(float x) {
    ushort bits;
    vstore_half_rte(x, 0, (half*)&bits);
    return bits;
}

// To the nearest tf32, and a tie away from zero.
uint cvt_tf32(float x) {
    return x != x ? 0x7fffffff : as_uint(x) + 0x1000 & 0xffffe000u;
}

// A subnormal power becomes zero.
__attribute__((noinline)) float ex2_ftz(float x) {
    return x < -126.0f ? 0.0f : exp2(x);
}

// Copies `present` of the bytes, and zeros for the rest. Where a card would fault, this gives NaN.
__attribute__((noinline)) void cp_async(__local uint4* window, uint to, __global const void* from, uint bytes, uint present) {
    const bool is_aligned = (to | (present ? (size_t)from : 0)) % bytes == 0;
    #pragma nounroll
    for (uint n = 0; n < bytes / 4; n++)
        ((__local uint*)window)[to / 4 + n] = !is_aligned ? ~0u : 4 * n < present ? ((__global const uint*)from)[n] : 0;
}

// The word of a lane among 32.
__attribute__((noinline)) uint word_of_lane(__local uint4* slots, uint id, uint lane) {
    return offered_word(slots, id, 32, lane % 32, 0);
}

// The lane is named by its place in bytes.
__attribute__((always_inline)) int ds_bpermute(__local uint4* slots, int place, int word) {
    return word_of_lane(slots, trade(slots, 1, (uint16)(word)), place / 4);
}

// Lanes 8j to 8j + 7 have offered the rows of matrix j. Four lanes share a row of it, or else a column.
__attribute__((noinline)) uint4 ldmatrix_result(__local uint4* slots, uint id, bool transposes) {
    const uint four = id % 32 / 4, place = id % 4;
    uint x[4];
    #pragma nounroll
    for (uint j = 0; j < 4; j++) {
        __local const ushort* const rows = (__local const ushort*)offered(slots, id, 32, 8 * j, 0);
        const uint first = transposes ? 16 * place + four : 8 * four + 2 * place;
        x[j] = rows[first] | (uint)rows[first + (transposes ? 8 : 1)] << 16;
    }
    return (uint4)(x[0], x[1], x[2], x[3]);
}

// The row is read before the trade, whose barrier must not make up for one that the kernel lacks.
__attribute__((always_inline)) uint4 ldmatrix(__local uint4* slots, __local uint4* window, uint address, bool transposes) {
    const uint4 row = address % 16 ? (uint4)(~0u) : window[address / 16];
    return ldmatrix_result(slots, trade(slots, 1, (uint16)(row, row, row, row)), transposes);
}

// Lanes 4n to 4n + 3 hold a row or a column: its first half in one register, and its second in another.
__attribute__((noinline)) uint8 held_by_four(__local uint4* slots, uint id, uint n, uint first, uint second) {
    uint x[8];
    #pragma nounroll
    for (uint i = 0; i < 8; i++) x[i] = offered_word(slots, id, 32, 4 * n + i % 4, i < 4 ? first : second);
    return as_vector(x);
}

// a's registers 0 and 2 have rows 0 to 7, and 1 and 3 the others. A lane gets two columns of two rows.
__attribute__((noinline)) float4 mma_result(__local uint4* slots, uint id, char type) {
    const uint8 upper = held_by_four(slots, id, id % 32 / 4, 0, 2), lower = held_by_four(slots, id, id % 32 / 4, 1, 3);
    const uint8 left = held_by_four(slots, id, id % 4 * 2, 4, 5), right = held_by_four(slots, id, id % 4 * 2 + 1, 4, 5);
    return (float4)(dot_of_words(type, upper, left), dot_of_words(type, upper, right),
        dot_of_words(type, lower, left), dot_of_words(type, lower, right));
}

// A row of a, or a column of b, by its descriptor. Any mode but the swizzle of 128 bytes gives NaN.
__attribute__((noinline)) uint8 described(__local uint4* window, ulong descriptor, bool is_transposed, uint n) {
    if (descriptor & ~0x3fff3fff3ffful ^ 1ul << 62) return (uint8)(~0u);
    const uint start = (descriptor & 0x3fff) * 16, leading = (descriptor >> 16 & 0x3fff) * 16, stride = (descriptor >> 32 & 0x3fff) * 16;
    uint x[8] = {0};
    #pragma nounroll
    for (uint k = 0; k < 16; k++) {
        const uint plain = start + (is_transposed
            ? n / 64 * leading + k / 8 * stride + k % 8 * 128 + n % 64 * 2
            : n / 8 * stride + n % 8 * 128 + k * 2);
        x[k / 2] |= (uint)((__local const ushort*)window)[(plain ^ (plain >> 7 & 7) << 4) / 2] << k % 2 * 16;
    }
    return as_vector(x);
}

// Each of four warps has 16 rows, and for each 8 columns the sums of an `mma`. With no descriptor, a was traded.
__attribute__((noinline)) void wgmma(
    __local uint4* slots, __local uint4* window, uint id, char type, uint columns,
    float* sums, ulong a, ulong b, bool adds, bool a_is_transposed, bool b_is_transposed
) {
    const uint four = id % 32 / 4, row = id % 128 / 32 * 16 + four;
    const uint8 upper = a ? described(window, a, a_is_transposed, row) : held_by_four(slots, id, four, 0, 2);
    const uint8 lower = a ? described(window, a, a_is_transposed, row + 8) : held_by_four(slots, id, four, 1, 3);
    #pragma nounroll
    for (uint n = 0; n < columns / 4; n++) {
        const uint8 column = described(window, b, b_is_transposed, n / 2 * 8 + id % 4 * 2 + n % 2);
        float* const sum = sums + n / 2 * 4 + n % 2;
        sum[0] = (adds ? sum[0] : 0.0f) + dot_of_words(type, upper, column);
        sum[2] = (adds ? sum[2] : 0.0f) + dot_of_words(type, lower, column);
    }
}

// Lanes n and n + 16 must both hold row n of a and column n of b. They get that column's even and odd rows.
__attribute__((noinline)) float8 rdna3_result(__local uint4* slots, uint id, char type) {
    const uint lane = id % 32;
    uint8 differences = 0;
    #pragma nounroll
    for (uint n = 0; n < 32; n++)
        differences |= offered_words(slots, id, 32, n / 2, n % 2 * 2) ^ offered_words(slots, id, 32, n / 2 + 16, n % 2 * 2);
    const uint4 four = differences.lo | differences.hi;
    float x[8];
    #pragma nounroll
    for (uint i = 0; i < 8; i++)
        x[i] = dot_of_words(type, offered_words(slots, id, 32, 2 * i + lane / 16, 0), offered_words(slots, id, 32, lane, 2));
    return four.x | four.y | four.z | four.w ? (float8)(as_float(~0u)) : vload8(0, x);
}

// Lanes n and n + 16 hold a row of a, or a column of b. They take turns, with four values each.
uint8 held_by_two(__local uint4* slots, uint id, uint n, uint chunk) {
    const uint4 first = *offered(slots, id, 32, n, chunk), second = *offered(slots, id, 32, n + 16, chunk);
    return (uint8)(first.lo, second.lo, first.hi, second.hi);
}

// Lane n gets the first eight rows of column n, and lane n + 16 the others.
__attribute__((noinline)) float8 rdna4_result(__local uint4* slots, uint id, char type) {
    float x[8];
    #pragma nounroll
    for (uint i = 0; i < 8; i++)
        x[i] = dot_of_words(type, held_by_two(slots, id, id % 32 / 16 * 8 + i, 0), held_by_two(slots, id, id % 16, 1));
    return vload8(0, x);
}

// A lane has a column of b and of the result. Its element i of a is its share of row i: two values, or one.
__attribute__((noinline)) float8 xmx_result(__local uint4* slots, uint id, char type, uint lanes) {
    float x[8];
    #pragma nounroll
    for (uint i = 0; i < 8; i++) {
        uint row[8];
        #pragma nounroll
        for (uint n = 0; n < 8; n++)
            row[n] = lanes == 8 ? offered_word(slots, id, 8, n, i)
                : offered_word(slots, id, 16, 2 * n, i) & 0xffff | offered_word(slots, id, 16, 2 * n + 1, i) << 16;
        x[i] = dot_of_words(type, as_vector(row), offered_words(slots, id, lanes, id % lanes, 2));
    }
    return vload8(0, x);
}
