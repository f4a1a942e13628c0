"""The loops. A schedule's file says when it applies, and holds its parameters and its kernel.

Schedules are imported by the first plan that needs them, since they are a third of poolkit's time to import.
"""
