# SRGAN as published: a million steps on the pixel loss, then 200,000 adversarial ones.
model:
  class_path: pl_gans.SRGANModule
data:
  class_path: pl_gans.SuperResolutionDataModule
trainer:
  max_steps: 1200000
grid:
  class_path: pl_gans.callbacks.SampleGrid
  init_args:
    count: 8
