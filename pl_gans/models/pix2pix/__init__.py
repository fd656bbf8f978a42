"""pix2pix: paired image translation."""
