"""Formulas, as functions of arrays."""
