# AdaIN-VC on the 80-bin features that a released HiFi-GAN can be bridged to.
model:
  class_path: pl_gans.AdaINVCModule
data:
  class_path: pl_gans.SpeechDataModule
  init_args:
    batch_size: 128
    features: mel
    frames: 128
    trim: 15
trainer:
  max_steps: 200000
  check_val_every_n_epoch: null
  val_check_interval: 2000
grid:
  class_path: pl_gans.callbacks.SampleGrid
  init_args:
    count: 6
    every_n_steps: 2000
