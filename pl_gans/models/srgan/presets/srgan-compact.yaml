# The small SRGAN in wide use: five blocks, and all loss terms from the first step.
model:
  class_path: pl_gans.SRGANModule
  init_args:
    recipe: compact
    image_size: 88
data:
  class_path: pl_gans.SuperResolutionDataModule
  init_args:
    batch_size: 64
    image_size: 88
trainer:
  max_steps: 26000
grid:
  class_path: pl_gans.callbacks.SampleGrid
  init_args:
    count: 8
