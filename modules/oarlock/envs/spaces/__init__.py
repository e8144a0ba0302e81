"""Gymnasium's spaces, and the arrays that policies read and write in their place."""
