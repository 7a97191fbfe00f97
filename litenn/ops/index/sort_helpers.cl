// Whether the key a, from position i, sorts before the key b from position j.
bool precedes(int a, int i, int b, int j) {
    return (a < b) | ((a == b) & (i < j));
}

// With the sign bit flipped, the bytes of negative keys sort before those of the others.
int byte_of(int key, int byte) {
    return ((key ^ INT_MIN) >> 8 * byte) & 255;
}

// Puts a key into the hole of a heap, in which each key sorts after its two children.
void sift_down(__global int* keys, __global int* origins, int size, int hole, int key, int origin) {
    while (hole < size / 2) {
        const int left = 2 * hole + 1, right = min(left + 1, size - 1);
        const int child = left + precedes(keys[left], origins[left], keys[right], origins[right]);
        if (precedes(keys[child], origins[child], key, origin)) break;
        keys[hole] = keys[child];
        origins[hole] = origins[child];
        hole = child;
    }
    keys[hole] = key;
    origins[hole] = origin;
}
