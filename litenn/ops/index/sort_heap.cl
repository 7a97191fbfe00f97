__global const int* row = keys + item * LENGTH;
__global int* heap = sorted_keys + item * KEPT;
__global int* origins = sorted_origins + item * KEPT;

// The heap holds the smallest keys so far, with the largest of them on top.
for (int i = KEPT - 1; i >= 0; i--) sift_down(heap, origins, KEPT, i, row[i], i);

// Soon few keys get in. So whole chunks are ruled out by their minimum, which takes vectors and no branch.
for (int start = KEPT, end; start < LENGTH; start = end) {
    end = start + min(64, LENGTH - start);
    int least = INT_MAX;
    for (int i = start; i < end; i++) least = row[i] < least ? row[i] : least;
    if (least >= heap[0]) continue;
    for (int i = start; i < end; i++) {
        if (row[i] < heap[0]) sift_down(heap, origins, KEPT, 0, row[i], i);
    }
}

// Taking off the top again and again leaves the keys in order.
for (int last = KEPT - 1; last > 0; last--) {
    const int key = heap[last], origin = origins[last];
    heap[last] = heap[0];
    origins[last] = origins[0];
    sift_down(heap, origins, last, 0, key, origin);
}
