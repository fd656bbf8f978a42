"""HiFi-GAN, a vocoder."""
