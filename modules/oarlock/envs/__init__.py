"""Gymnasium environments behind one interface."""
