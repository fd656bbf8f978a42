# FastGAN with five critic steps to each generator step, and the WGAN-GP penalty.
model:
  class_path: pl_gans.FastGANModule
  init_args:
    critic_steps: 5
    penalty: wgan-gp
data:
  class_path: pl_gans.ImageFolderDataModule
trainer:
  max_steps: 250000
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
