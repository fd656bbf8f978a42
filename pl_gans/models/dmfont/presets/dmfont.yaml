# DM-Font as published for Korean.
model:
  class_path: pl_gans.DMFontModule
data:
  class_path: pl_gans.FontDataModule
trainer:
  max_steps: 200000
grid:
  class_path: pl_gans.callbacks.SampleGrid
  init_args:
    count: 24
