# Luise et al. (2020), Figure 6: three Gaussians of variance 0.05 on a line.
# Add `--particles null` for the fixed latent. docs/paper.md lists what the paper leaves open.
data:
  class_path: lgan.data.MixtureDataModule
  init_args:
    size: 1000
    standardize: false
    layout: line
    spread: 0.05
    spread_is: variance
model:
  class_path: lgan.SinkhornGAN
  init_args:
    objective: sinkhorn
    eps: 0.005
    latent_dim: 1
    widths: [64, 128, 128, 64]
    activations: [relu, tanh, relu, tanh]
    lr: 1.0e-3
    batch_size: 100
    validation_fraction: 0.0
    settle: false
particles:
  start: random
  count: 1000
  noise: 0.02
  lr: 1.0e-2
trainer:
  max_steps: 1500
