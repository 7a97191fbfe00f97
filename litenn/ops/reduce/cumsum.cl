const int first = item / STRIDE * LENGTH * STRIDE + item % STRIDE;
{{ type }} total = 0;
for (int step = 0; step < LENGTH; step++) {
    total += terms[first + step * STRIDE];
    totals[first + step * STRIDE] = total;
}
