# Contrastive self-distillation of EDSR into a student of a quarter of its width.
model:
  class_path: pl_gans.CSDModule
  init_args:
    pretraining_steps: null  # The teacher trains first, for three sevenths of the run.
data:
  class_path: pl_gans.SuperResolutionDataModule
  init_args:
    image_size: 192
trainer:
  max_steps: 700000
grid:
  class_path: pl_gans.callbacks.SampleGrid
  init_args:
    count: 8
