"""LF-Font: a whole font from a few glyphs, by factorised component styles."""
