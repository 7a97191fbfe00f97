const int batch = item / {{ strips }};
const int first = item % {{ strips }} * {{ strip }};
const int width = min({{ strip }}, {{ features }} - first);
__global {{ type }}* columns = table + batch * {{ rows }} * {{ features }} + first;
for (int row = 0; row < {{ rows }}; row++) {
    for (int i = 0; i < width; i++) columns[row * {{ features }} + i] = {{ identity }};
}
for (int source = batch * {{ count }}; source < (batch + 1) * {{ count }}; source++) {
    const int row = ids[source];
    if (row < 0 || row >= {{ rows }}) continue;
    __global {{ type }}* totals = columns + row * {{ features }};
    __global const {{ type }}* terms = values + source * {{ features }} + first;
    for (int i = 0; i < width; i++) totals[i] = {{ combine("totals[i]", "terms[i]") }};
}
