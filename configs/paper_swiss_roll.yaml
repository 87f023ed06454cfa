# Luise et al. (2020), Figure 3: the swiss roll.
# Add `--particles null` for the fixed latent. docs/paper.md lists what the paper leaves open.
data:
  class_path: lgan.data.SwissRollDataModule
  init_args:
    size: 1000
    standardize: false
model:
  class_path: lgan.SinkhornGAN
  init_args:
    objective: sinkhorn
    latent_dim: 2
    latent_mean: 0.5
    widths: [256, 1024, 256, 256]
    activations: [relu, relu, tanh, identity]
    lr: 5.0e-5
    batch_size: 100
    validation_fraction: 0.0
    settle: false
particles:
  start: random
  count: 1000
  noise: 0.02
  lr: 1.0e-4
  alternate: [50, 20]
trainer:
  max_steps: 5600
  callbacks:
    - class_path: lgan.EpsSchedule
      init_args: {start: 2.0, factor: 0.9, every: 50, floor: 1.0e-3}
