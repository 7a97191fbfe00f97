const int row_start = get_group_id(0) / TILES * LENGTH;
__global const int* row = keys + row_start;
const int first = get_group_id(0) % TILES * GROUP_SIZE;
const int last = first + min(GROUP_SIZE, LENGTH - first) - 1;
const int first_run = first / RUN / WAYS * WAYS;

// The work-group's keys are neighbours in one run. So in each other run, all of them belong between the places
// of the first and of the last. That leaves each key a short search, however long the runs are.
{{ declare_bounds }}
for (int task = get_local_id(0); task < 2 * WAYS; task += GROUP_SIZE) {
    const int way = task % WAYS, end = task < WAYS ? first : last, key = row[end];
    const int start = min((long)(first_run + way) * RUN, (long)LENGTH);
    int low = start, high = start + min(RUN, LENGTH - start);
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (precedes(row[middle], middle, key, end)) low = middle + 1;
        else high = middle;
    }
    bounds[task / WAYS][way] = low - start;
}
barrier(CLK_LOCAL_MEM_FENCE);

// How many keys of each run precede this one. The searches take turns, so that their loads overlap.
const int own = min(first + (int)get_local_id(0), last), key = row[own];
int before[WAYS], widest = 0;
#pragma unroll
for (int way = 0; way < WAYS; way++) {
    before[way] = bounds[0][way];
    widest = max(widest, bounds[1][way] - bounds[0][way]);
}
int step = 1;
while (step <= widest / 2) step *= 2;
for (; step > 0; step /= 2) {
    #pragma unroll
    for (int way = 0; way < WAYS; way++) {
        const bool fits = step <= bounds[1][way] - before[way];
        const int other = fits ? (first_run + way) * RUN + before[way] + step - 1 : own;
        before[way] += precedes(row[other], other, key, own) ? step : 0;
    }
}

int place = row_start + first_run * RUN;
#pragma unroll
for (int way = 0; way < WAYS; way++) place += before[way];
if (first + get_local_id(0) <= last) {
    merged_keys[place] = key;
    merged_origins[place] = origins[row_start + own];
}
