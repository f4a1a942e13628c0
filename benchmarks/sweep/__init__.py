"""Seeded random cases, to find the shapes, dtypes and layouts on which poolkit is slow."""
