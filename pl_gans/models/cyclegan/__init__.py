"""CycleGAN: unpaired image translation."""
