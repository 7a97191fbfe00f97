// Whether the key a, from position i, sorts before the key b from position j.
bool precedes(int a, int i, int b, int j) {
    return (a < b) | ((a == b) & (i < j));
}

// A key's digit that begins at this bit. With the sign bit flipped, negative keys sort before the others.
int digit_of(int key, int bit, int radix) {
    return (uint)(key ^ INT_MIN) >> bit & (radix - 1);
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
