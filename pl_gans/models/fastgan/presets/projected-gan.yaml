# FastGAN's generator against heads on a frozen ResNet, tuned for the time to a good picture.
model:
  class_path: pl_gans.FastGANModule
  init_args:
    backbone: resnet18.tv_in1k
    head_width: 96
    patch_weight: 6.0
    latent_size: 32
    augment: [translation]
    optimization:
      generator: {lr: 1.0e-3}
      discriminator: {lr: 1.0e-3}
data:
  class_path: pl_gans.ImageFolderDataModule
  init_args:
    batch_size: 4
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
