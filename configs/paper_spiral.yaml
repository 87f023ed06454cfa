# Luise et al. (2020), Figure 2: the spiral.
# Add `--particles null` for the fixed latent. docs/paper.md lists what the paper leaves open.
data:
  class_path: lgan.data.SpiralDataModule
  init_args:
    size: 1000
    standardize: false
model:
  class_path: lgan.SinkhornGAN
  init_args:
    objective: sinkhorn
    eps: 0.005
    latent_dim: 1
    latent_mean: 0.5
    widths: [256, 1024, 256, 256]
    activations: [relu, relu, tanh, identity]
    lr: 1.0e-4
    batch_size: 100
    validation_fraction: 0.0
    settle: false
particles:
  start: random
  count: 1000
  noise: 0.02
  lr: 1.0e-3
trainer:
  max_steps: 3000
