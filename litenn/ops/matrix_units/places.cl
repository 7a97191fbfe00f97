{# A lane has sums in a few rows i and columns j of a strip. Where are those, and which of its sums is that? #}
{% set run, own = row.run, row.lane_rows %}
#define lane_row(lane, i) ({{ row.lane_row | replace("lane", "(lane)") }}{{ " + (i) * 8" if own > 1 }})
#define lane_column(lane, j) ({{ "j" if row.sharers == 1 else "%s + (j) / %d * %d + (j) %% %d" % (row.lane_column | replace("lane", "(lane)"), run, run * row.sharers, run) }})
#define at(i, j) ({{ "j" if own == 1 else "(j) / %d * %d + (i) * %d + (j) %% %d" % (run, run * own, run, run) }})
