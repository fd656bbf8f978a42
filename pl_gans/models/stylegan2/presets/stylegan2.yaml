# StyleGAN2 with ADA, at 256 px. The steps come to 5 million images.
model:
  class_path: pl_gans.StyleGAN2Module
data:
  class_path: pl_gans.ImageFolderDataModule
  init_args:
    batch_size: 16
trainer:
  max_steps: 312500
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
