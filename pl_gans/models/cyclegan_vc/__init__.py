"""CycleGAN-VC2 and MaskCycleGAN-VC."""
