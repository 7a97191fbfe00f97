const int after = item % AFTER, chunk = item / AFTER % CHUNKS, before = item / AFTER / CHUNKS;
const int end = chunk * CHUNK + min(CHUNK, LENGTH - chunk * CHUNK);

// Each stretch starts from 0, which loses fewer digits than one long chain of additions.
{{ type }} earlier = 0;
for (int first = chunk * CHUNK; first < end; first += 32) {
    {{ type }} total = 0;
    for (int step = first; step < min(first + 32, end); step++) {
        total += terms_at(before, step, after);
        totals[(before * LENGTH + step) * AFTER + after] = earlier + total;
    }
    earlier += total;
}
