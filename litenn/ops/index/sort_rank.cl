__global const int* row = keys + item * LENGTH;

// A key's rank is the number of keys that precede it. A vector of keys is ranked at a time.
for (int first = 0; first < LENGTH; first += 8) {
    const int8 own = first + (int8)(0, 1, 2, 3, 4, 5, 6, 7);
    int8 key = 0, rank = 0;
    for (int i = 0; i < 8; i++) ((int*)&key)[i] = row[min(first + i, LENGTH - 1)];
    for (int other = 0; other < LENGTH; other++) {
        const int8 is_before = (row[other] < key) | ((row[other] == key) & (other < own));
        rank += is_before & 1;  // in a vector, true is -1
    }
    for (int i = 0; i < min(8, LENGTH - first); i++) {
        const int place = item * LENGTH + ((int*)&rank)[i];
        sorted_keys[place] = row[first + i];
        sorted_origins[place] = first + i;
    }
}
