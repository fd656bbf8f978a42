"""MX-Font: a whole font from a few glyphs, by several local experts."""
