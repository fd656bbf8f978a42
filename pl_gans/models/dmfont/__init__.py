"""DM-Font: a whole font from a few glyphs."""
