# lightning.pytorch==2.6.6
seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: auto
  num_nodes: 1
  precision: 32-true
  logger: false
  callbacks: null
  fast_dev_run: false
  max_epochs: null
  min_epochs: null
  max_steps: 2
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: null
  log_every_n_steps: null
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: null
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: true
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: pl_gans.DCGANModule
  init_args:
    image_size: 32
    channels: 3
    width: 1
    latent_size: 8
    generator: null
    discriminator: null
    loss: wasserstein
    critic_steps: 2
    penalty: wgan-gp
    penalty_weight: 10.0
    penalty_every: 1
    average_decay: 0.999
    compiled: false
    micro_batches: 1
    seed: null
    optimization:
      generator:
        lr: 0.0001
        betas:
        - 0.0
        - 0.9
      discriminator:
        lr: 0.0001
        betas:
        - 0.0
        - 0.9
data:
  class_path: pl_gans.ImageFolderDataModule
  init_args:
    root: sets/photos
    batch_size: 4
    image_size: 32
    channels: 3
    skip_broken: false
    memory_budget: 1073741824
    cache_dir: null
    num_workers: 0
    load_size: null
    fit: crop
    background:
    - 255
    - 255
    - 255
    flip: false
    transform: null
preset: null
ckpt_path: null
finetune: null
resume: false
fid: null
grid: null
checkpoint: null
tf32: true
