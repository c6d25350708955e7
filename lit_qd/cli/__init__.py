"""The `lit-qd` command. It parses, then calls one library function; torch is imported after dispatch."""
