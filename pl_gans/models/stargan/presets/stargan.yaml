# StarGAN as published. The mean distance over the labels picks the best checkpoint.
model:
  class_path: pl_gans.StarGANModule
data:
  class_path: pl_gans.LabelledImageDataModule
trainer:
  max_steps: 200000
  check_val_every_n_epoch: null
  val_check_interval: 2000
grid:
  class_path: pl_gans.callbacks.SampleGrid
  init_args:
    count: 8
fid:
  class_path: pl_gans.callbacks.FID
  init_args:
    extractor: dinov2
    every_n_steps: 500
    count: 500
    real_count: 2000
    time_share: 0.05
