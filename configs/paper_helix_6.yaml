# Luise et al. (2020), Figure 5: the helix, with 6 hidden layers.
# Add `--particles null` for the fixed latent. docs/paper.md lists what the paper leaves open.
data:
  class_path: lgan.data.HelixDataModule
  init_args:
    size: 1000
    standardize: false
model:
  class_path: lgan.SinkhornGAN
  init_args:
    objective: sinkhorn
    eps: 0.005
    latent_dim: 2
    widths: [512, 512, 512, 512, 512, 512]
    activations: [relu, relu, relu, relu, relu, relu]
    lr: 1.0e-4
    batch_size: 100
    validation_fraction: 0.0
    settle: false
particles:
  start: random
  count: 1000
  noise: 0.02
  lr: 1.0e-2
trainer:
  max_steps: 3000
