"""The closed set of operations: their rules, stated once for every framework, and their evaluation."""
