# SinGAN as published. The run ends with its finest level.
model:
  class_path: pl_gans.SinGANModule
  init_args:
    sifid: true
data:
  class_path: pl_gans.SingleImageDataModule
grid:
  class_path: pl_gans.callbacks.SampleGrid
  init_args:
    count: 9
