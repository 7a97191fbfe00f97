const int first = item / {{ spacing }} * {{ length }} * {{ spacing }} + item % {{ spacing }};
{{ type }} total = 0;
for (int step = 0; step < {{ length }}; step++) {
    total += terms[first + step * {{ spacing }}];
    totals[first + step * {{ spacing }}] = total;
}
