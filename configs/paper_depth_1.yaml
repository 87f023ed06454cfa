# Luise et al. (2020), Figure 1: four Gaussians, with 1 linear layer.
# Add `--particles null` for the fixed latent. docs/paper.md lists what the paper leaves open.
data:
  class_path: lgan.data.MixtureDataModule
  init_args:
    size: 1000
    standardize: false
    layout: four
    spacing: 2.0
    spread: 0.15
model:
  class_path: lgan.SinkhornGAN
  init_args:
    objective: sinkhorn
    eps: 0.05
    latent_dim: 2
    widths: []
    activations: []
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
