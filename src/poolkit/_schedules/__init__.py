"""The loops. A schedule's file says when it applies, and holds its parameters and its kernel."""
