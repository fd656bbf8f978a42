"""SinGAN: a generative model of one image."""
