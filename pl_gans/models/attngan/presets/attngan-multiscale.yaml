# All sizes from 4 px up, for one discriminator. It needs --model.encoders, from the damsm preset.
model:
  class_path: pl_gans.AttnGANModule
  init_args:
    variant: multiscale
data:
  class_path: pl_gans.CaptionedImageDataModule
  init_args:
    batch_size: 24
trainer:
  max_epochs: 710
  check_val_every_n_epoch: null
  val_check_interval: 2000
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
