"""Data sets as bytes in memory, from named sets, image folders and arrays."""
