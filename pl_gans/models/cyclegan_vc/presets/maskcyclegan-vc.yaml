# MaskCycleGAN-VC on mel spectrograms. The run ends where its learning rates do.
model:
  class_path: pl_gans.CycleGANVCModule
data:
  class_path: pl_gans.SpeechDataModule
trainer:
  max_steps: 400000
  check_val_every_n_epoch: null
  val_check_interval: 2000
grid:
  class_path: pl_gans.callbacks.SampleGrid
  init_args:
    count: 6
    every_n_steps: 2000
