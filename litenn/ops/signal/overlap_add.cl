const int row = item / RUNS, start = item % RUNS * RUN, end = start + min(RUN, SIZE - start);
__global float* sums = signal + row * SIZE;
for (int at = start; at < end; at++) sums[at] = 0.0f;

const int first = start < TAPS ? 0 : (start - TAPS) / HOP + 1, last = min((end - 1) / HOP, FRAME_COUNT - 1);
for (int frame = first; frame <= last; frame++) {
    __global const float* taps = frames + (row * FRAME_COUNT + frame) * TAPS;
    const int shift = frame * HOP;
    for (int at = max(start, shift); at < min(end, shift + TAPS); at++) sums[at] += taps[at - shift];
}
