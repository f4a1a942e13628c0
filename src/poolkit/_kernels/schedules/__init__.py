"""The loops. Each schedule is a frozen description that a target traces and compiles."""
