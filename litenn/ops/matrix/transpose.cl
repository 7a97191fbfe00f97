{# `.even` and `.odd` compile to the same, but crash Oclgrind's check for unset values. #}
{% macro every_other(first) %}
(float{{ width }})({% for vector in "ab" %}{% for lane in range(first, width, 2) %}{{ vector }}.s{{ "%x" % lane }}{{ ", " if vector == "a" or not loop.last }}{% endfor %}{% endfor %})
{%- endmacro %}
// Transposes a square of vectors. Sorting the floats into even and odd ones rotates the bits of each
// float's place by one, so after {{ width.bit_length() - 1 }} rounds its row and its column have traded places.
__attribute__((always_inline)) void transpose{{ width }}(float{{ width }}* square) {
    #pragma unroll
    for (int round = 1; round < {{ width }}; round *= 2) {
        float{{ width }} before[{{ width }}];
        #pragma unroll
        for (int i = 0; i < {{ width }}; i++) before[i] = square[i];
        #pragma unroll
        for (int i = 0; i < {{ width // 2 }}; i++) {
            const float{{ width }} a = before[2 * i], b = before[2 * i + 1];
            square[i] = {{ every_other(0) }};
            square[i + {{ width // 2 }}] = {{ every_other(1) }};
        }
    }
}
