{# On a CPU, each lane of a vector has its own pole or root. #}
#define at(array, i) array[problem * ROOM + (i)]
#define own(array) ((__global {{ vector }}*)array)[item]
// Two poles may be equal. So each counts as lying 2^-40 higher for every pole below it.
#define apart(pole, rank, other, other_rank) ((pole) - (other) + ((rank) - (other_rank)) * 0x1p-40f)
const int problem = item / (ROOM / EACH), first = item % (ROOM / EACH) * EACH;
const int matrix = problem / PROBLEMS, own_problem = problem % PROBLEMS;
const int count = clamp(SIZE - own_problem * 2 * HALF_SIZE, 0, 2 * HALF_SIZE);  // the rest is padding
const {{ vector }} rank = (float)first{{ " + (%s)(%s)" % (vector, range(each) | join(", ")) if each > 1 }};
const int pass = get_global_offset(0);  // the host counts its launches there

if (pass == 0) {
    // Sort the halves' eigenvalues. They are the poles, and the coupling gives each a weight.
    for (int j = first; j < first + EACH; j++) {
        float pole = 0.0f, entry = 0.0f;
        int place = j;
        if (j < count) {
            pole = values_at(matrix, own_problem, j / HALF_SIZE, j % HALF_SIZE);
            entry = j < HALF_SIZE ? vectors_at(matrix, own_problem, 0, HALF_SIZE - 1, j) : vectors_at(matrix, own_problem, 1, 0, j - HALF_SIZE);
            place = 0;
            for (int side = 0; side < 2; side++) {
                for (int i = side * HALF_SIZE; i < min(side * HALF_SIZE + HALF_SIZE, count); i++) {
                    const int key = sort_key(values_at(matrix, own_problem, side, i - side * HALF_SIZE));
                    place += i < j ? key <= sort_key(pole) : key < sort_key(pole);  // equal ones keep their order
                }
            }
        }
        const float coupling = couplings_at(matrix, own_problem), weight = fabs(coupling) * entry * entry;
        at(sources, place) = j;
        at(poles, place) = at(next_poles, (place + ROOM - 1) % ROOM) = pole;
        at(weights, place) = weight < 0x1p-64f ? 0x1p-64f : weight;  // so that no root is a pole
        at(entries, place) = j < HALF_SIZE ? entry : coupling * entry;  // only its sign is kept
    }
} else if (pass == 1) {
    // The eigenvalues are the roots of 1 + Σ weight / (pole - x), and one lies above each pole.
    // Each is kept as an offset from the nearer pole, which is found by halving the range of its bits.
    float all_weights = 0.0f;
    for (int i = 0; i < count; i++) all_weights += at(weights, i);
    const {{ mask }} is_last = rank >= count - 1.0f;
    const {{ vector }} gap = apart(own(next_poles), rank + 1.0f, own(poles), rank);
    {{ vector }} origin = own(poles), origin_rank = rank, direction = 1.0f;
    {{ mask }} low = as_int(FLT_MIN), high = as_{{ mask }}(is_last ? 2.0f * all_weights : 0.5f * gap), middle = high;
    for (int trial = 0; trial < 32; trial++) {
        const {{ vector }} offset = direction * as_{{ vector }}(middle);
        {{ vector }} sum = 0.0f;
        for (int i = 0; i < count; i++) {
            sum += at(weights, i) / (apart(at(poles, i), (float)i, origin, origin_rank) - offset);
        }
        const {{ mask }} is_beyond = direction * (1.0f + sum) < 0.0f;
        if (trial == 0) {  // it has tried halfway between the two poles
            origin = is_beyond ? own(next_poles) : origin;
            origin_rank = is_beyond ? rank + 1.0f : rank;
            direction = is_beyond ? -direction : direction;
        } else {
            low = is_beyond ? middle : low;
            high = is_beyond ? high : middle;
        }
        middle = (low >> 1) + (high >> 1) + (low & high & 1);
    }
    own(origins) = origin;
    own(origin_ranks) = origin_rank;
    own(offsets) = direction * as_{{ vector }}(high);
    const {{ vector }} root = origin + own(offsets), below_next = !is_last && root > own(next_poles) ? own(next_poles) : root;
    own(merged) = below_next < own(poles) ? own(poles) : below_next;
} else if (pass == 2) {
    // Find the weights for which the rounded roots are exact. Those give orthogonal vectors, however
    // close the roots are (Gu and Eisenstat 1994). Each ratio lies between 0 and 1.
    {{ vector }} weight = 1.0f;
    for (int k = 0; k < count; k++) {
        const {{ mask }} is_below = (float)k < rank;
        const {{ vector }} to_pole = is_below
            ? apart(at(poles, k), (float)k, own(poles), rank)
            : apart(at(next_poles, k), k + 1.0f, own(poles), rank);
        const {{ vector }} to_origin = apart(at(origins, k), at(origin_ranks, k), own(poles), rank);
        weight *= (to_origin + at(offsets, k)) / (k + 1 < count ? to_pole : 1.0f);
    }
    for (int i = 0; i < EACH; i++) {
        at(entries, first + i) = copysign(sqrt(((float*)&weight)[i]), at(entries, first + i));
    }
} else {
    // Each root's eigenvector, in the basis of the halves' own. Scaled by the offset, no square overflows.
    const {{ vector }} origin = own(origins), origin_rank = own(origin_ranks), offset = own(offsets);
    #define component(i) \
        (at(entries, i) * (offset / (apart(at(poles, i), (float)i, origin, origin_rank) - offset)))
    {{ vector }} norm = 0.0f, lost = 0.0f;
    for (int i = 0; i < count; i++) {  // Kahan's sum, or the many tiny squares would not count
        const {{ vector }} term = component(i) * component(i) + lost, sum = norm + term;
        lost = term - (sum - norm);
        norm = sum;
    }
    for (int i = 0; i < EACH; i++) ((float*)&norm)[i] = sqrt(((float*)&norm)[i]);
    for (int i = 0; i < 2 * HALF_SIZE; i++) {
        const {{ vector }} unit = i < count ? component(i) / norm : 0.0f;
        // Negligible ones would lead to subnormal products, which are slow.
        const {{ mask }} is_zero = rank >= (float)count || (unit < 0x1p-40f && unit > -0x1p-40f);
        ((__global {{ vector }}*)rotation)[((problem * 2 * HALF_SIZE + at(sources, i)) * ROOM + first) / EACH] =
            is_zero ? 0.0f : unit;
    }
}
