# FastGAN as published, but with mean squared error for the decoders.
model:
  class_path: pl_gans.FastGANModule
data:
  class_path: pl_gans.ImageFolderDataModule
trainer:
  max_steps: 50000
grid:
  class_path: pl_gans.callbacks.SampleGrid
fid:
  class_path: pl_gans.callbacks.FID
  init_args:
    extractor: dinov2
    every_n_steps: 500
    count: 500
    real_count: 2000
    time_share: 0.05
