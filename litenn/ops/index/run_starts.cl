__global const int* sorted = keys + item / RUNS * COUNT;
int low = 0, high = COUNT;
while (low < high) {
    const int middle = low + (high - low) / 2;
    if (sorted[middle] < item % RUNS) low = middle + 1;
    else high = middle;
}
starts[item] = low;
