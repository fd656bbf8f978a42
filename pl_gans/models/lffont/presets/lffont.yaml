# LF-Font as published for Chinese.
model:
  class_path: pl_gans.LFFontModule
data:
  class_path: pl_gans.FontDataModule
  init_args:
    batch_size: 8
trainer:
  max_steps: 850000
grid:
  class_path: pl_gans.callbacks.SampleGrid
  init_args:
    count: 24
