"""Text to image: the DAMSM matching model, and the AttnGAN that builds on it."""
