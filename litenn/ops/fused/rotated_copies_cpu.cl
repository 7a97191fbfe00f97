const int row = get_global_id(0) / RUNS, first = get_global_id(0) % RUNS * RUN;
const int last = min(first + RUN, CHANNELS);
{% if spreads %}
{% for copy in range(4) %}
for (int c = first; c < last; c++)
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++)
            copies_at({{ copy }}, row, c, y, x) = maps_at(row, c, {{ rotated(turns[copy], "SIDE") | join(", ") }});
{% endfor %}
{% else %}
for (int c = first; c < last; c++)
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++)
            maps_at(row, c, y, x) =
{% for copy in range(4) %}
                copies_at({{ copy }}, row, c, {{ rotated(-turns[copy], "SIDE") | join(", ") }}){{ ";" if loop.last else " +" }}
{% endfor %}
{% endif %}
