"""FastGAN (Liu et al., ICLR 2021, arXiv 2101.04775)."""
