# Algorithm 1 of Luise et al. (2020), and nothing else: random particles, independent draws, the
# whole data set in each Sinkhorn solve, and plain gradient descent with two constant step sizes.
# Add `--particles null` for the fixed latent, with the same loss.
data:
  class_path: lgan.data.SpiralDataModule
  init_args:
    size: 1000
    standardize: false
model:
  class_path: lgan.SinkhornGAN
  init_args:
    objective: sinkhorn
    eps: 0.005 # epsilon
    latent_dim: 2 # k
    batch_size: 256 # l
    stratified: false
    optimizer:
      class_path: torch.optim.SGD
      init_args:
        lr: 0.05 # alpha_1 times l, as the loss is a mean
    validation_fraction: 0.0
    settle: false
particles:
  start: random
  count: 500 # m
  noise: 0.02 # The square root of delta.
  lr: 50.0 # alpha_2 times l
  radius: .inf
trainer:
  max_steps: 2000
