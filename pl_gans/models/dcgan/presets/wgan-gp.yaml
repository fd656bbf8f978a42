# WGAN-GP on DCGAN's networks: 200,000 generator updates, each after five of the critic.
model:
  class_path: pl_gans.DCGANModule
  init_args:
    loss: wasserstein
    penalty: wgan-gp
    critic_steps: 5
    optimization:
      generator: {lr: 1.0e-4, betas: [0.0, 0.9]}
      discriminator: {lr: 1.0e-4, betas: [0.0, 0.9]}
data:
  class_path: pl_gans.ImageFolderDataModule
  init_args:
    batch_size: 64
    image_size: 64
trainer:
  max_steps: 1000000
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
