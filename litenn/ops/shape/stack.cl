__global const {{ type }}* const parts[] = {
{% for some in starts | batch(4) %}
    {{ some | join(", ") }},
{% endfor %}
};
const int part = {{ "item" | over(lanes) }} % PART_COUNT, row = {{ "item" | over(lanes) }} / PART_COUNT;
const int width = min(PART_WIDTH, TOTAL_WIDTH - part * PART_WIDTH);
for (int i = {{ "item" | modulo(lanes) }}; i < width; i += {{ lanes }}) {
    stacked[row * TOTAL_WIDTH + part * PART_WIDTH + i] = parts[part][row * width + i];
}
