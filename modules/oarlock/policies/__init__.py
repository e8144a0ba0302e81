"""Saved models: finding them, acting with them and exporting them."""
