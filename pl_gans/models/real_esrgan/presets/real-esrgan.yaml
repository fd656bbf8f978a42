# Real-ESRGAN with its compact generator: a million steps on the pixel loss, then 400,000 as a GAN.
model:
  class_path: pl_gans.RealESRGANModule
data:
  class_path: pl_gans.SuperResolutionDataModule
  init_args:
    batch_size: 12
    image_size: 256
    degradation: second-order
trainer:
  max_steps: 1400000
grid:
  class_path: pl_gans.callbacks.SampleGrid
  init_args:
    count: 8
