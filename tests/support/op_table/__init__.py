"""The op table: each module here lists the `CASES` of one family."""
