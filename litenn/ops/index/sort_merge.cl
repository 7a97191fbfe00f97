const int own = item % LENGTH, row_start = item - own, key = keys[item];

// How many keys of each block precede this one. The searches take turns, so that their loads overlap.
int before[WAYS] = {0};
for (int step = BLOCK; step > 0; step /= 2) {
    #pragma unroll
    for (int way = 0; way < WAYS; way++) {
        const bool fits = before[way] + step <= min(BLOCK, LENGTH - way * BLOCK);
        const int other = fits ? way * BLOCK + before[way] + step - 1 : own;
        before[way] += precedes(keys[row_start + other], other, key, own) ? step : 0;
    }
}

int place = row_start;
#pragma unroll
for (int way = 0; way < WAYS; way++) place += before[way];
merged_keys[place] = key;
merged_origins[place] = origins[item];
