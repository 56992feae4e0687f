"""Ways to write a parse out: for programs, spreadsheets, terminals, Graphviz and browsers."""
