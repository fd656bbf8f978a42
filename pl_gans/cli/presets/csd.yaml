# Contrastive self-distillation of EDSR into a student of a quarter of its width.
model:
  class_path: pl_gans.CSDModule
data:
  class_path: pl_gans.SuperResolutionDataModule
  init_args:
    image_size: 192
trainer:
  max_steps: 400000
grid:
  class_path: pl_gans.callbacks.SampleGrid
  init_args:
    count: 8
