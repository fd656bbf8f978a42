# pix2pix as published. Held-out LPIPS picks the best checkpoint.
model:
  class_path: pl_gans.Pix2PixModule
  init_args:
    lpips: true
data:
  class_path: pl_gans.PairedImageDataModule
trainer:
  max_epochs: 200
  check_val_every_n_epoch: null
  val_check_interval: 2000
grid:
  class_path: pl_gans.callbacks.SampleGrid
  init_args:
    count: 8
