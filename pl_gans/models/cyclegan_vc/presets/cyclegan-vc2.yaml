# CycleGAN-VC2 on WORLD's mel-cepstra. The run ends where its learning rates do.
model:
  class_path: pl_gans.CycleGANVCModule
  init_args:
    masking: false
data:
  class_path: pl_gans.SpeechDataModule
  init_args:
    features: world
    frames: 128
trainer:
  max_steps: 400000
  check_val_every_n_epoch: null
  val_check_interval: 2000
grid:
  class_path: pl_gans.callbacks.SampleGrid
  init_args:
    count: 6
    every_n_steps: 2000
