"""StarGAN: translation among many domains."""
