# DCGAN at 64 px. The paper's 25 epochs were of millions of images, so this counts steps.
model:
  class_path: pl_gans.DCGANModule
data:
  class_path: pl_gans.ImageFolderDataModule
  init_args:
    batch_size: 64
    image_size: 64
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
