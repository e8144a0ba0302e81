"""Where progress goes: terminal, tables, TensorBoard and video."""
