"""Real-ESRGAN: super-resolution of real, damaged photos."""
