"""SRGAN: super-resolution with realistic texture."""
