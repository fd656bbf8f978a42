# HiFi-GAN V2, on any folder of speech. `--model.version v1` is the large one.
model:
  class_path: pl_gans.HiFiGANModule
data:
  class_path: pl_gans.WaveformDataModule
trainer:
  max_steps: 2500000
  check_val_every_n_epoch: null
  val_check_interval: 1000
grid:
  class_path: pl_gans.callbacks.SampleGrid
  init_args:
    count: 6
    every_n_steps: 5000
