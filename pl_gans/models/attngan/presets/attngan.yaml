# AttnGAN as published for birds. It needs --model.encoders, from the damsm preset.
model:
  class_path: pl_gans.AttnGANModule
data:
  class_path: pl_gans.CaptionedImageDataModule
trainer:
  max_epochs: 600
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
