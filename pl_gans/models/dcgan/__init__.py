"""DCGAN and WGAN-GP: the classic baselines."""
